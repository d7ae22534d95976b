package testprog

import (
	"fmt"
	"os/exec"
	"strings"
)

// CompileWithDPDK builds a C program with the DPDK that pkg-config finds.
func CompileWithDPDK(source, program string) error {
	flags, err := exec.Command("pkg-config", "--cflags", "--libs", "libdpdk").Output()
	if err != nil {
		return fmt.Errorf("finding DPDK, which needs the packages pkgconf and libdpdk-dev: %w", err)
	}
	args := append([]string{"-O3", "-o", program, source}, strings.Fields(string(flags))...)
	args = append(args, "-lnuma", "-lm") // which a build that is not installed leaves out
	if output, err := exec.Command("cc", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("compiling %s: %w\n%s", source, err, output)
	}
	return nil
}
