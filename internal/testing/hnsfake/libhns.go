package hnsfake

import (
	"bytes"
	_ "embed"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gopmd/gopmd/rdma"
)

//go:embed testdata/libhns.c
var source []byte

// Libhns is a directory with a program that runs rdma-core's provider on the same
// device. It needs gcc, libibverbs-dev and ibverbs-providers.
type Libhns string

// Build compiles the program, and makes the sysfs tree that it sees.
func (dir Libhns) Build() error {
	const modalias = "pci:v000019E5d0000A228sv00000000sd00000000bc02sc00i00"
	for name, text := range map[string]string{
		"infiniband_verbs/abi_version": "6", "infiniband_verbs/uverbs0/ibdev": "hns_0", "infiniband_verbs/uverbs0/dev": "1:5",
		"infiniband_verbs/uverbs0/abi_version": "1", "infiniband_verbs/uverbs0/device/modalias": modalias,
		"infiniband/hns_0/node_type": "1: CA", "infiniband/hns_0/device/modalias": modalias,
	} {
		name = filepath.Join(string(dir), "class", name)
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(name, []byte(text+"\n"), 0o600); err != nil {
			return err
		}
	}
	cc := exec.Command("gcc", "-O2", "-U_FORTIFY_SOURCE", "-rdynamic", "-o", string(dir)+"/libhns", "-xc", "-", "-libverbs")
	cc.Stdin = bytes.NewReader(source)
	if output, err := cc.CombinedOutput(); err != nil {
		return fmt.Errorf("gcc: %w\n%s", err, output)
	}
	return nil
}

// Run runs the program, whose source describes its input, further arguments and output.
func (dir Libhns) Run(c Config, input io.Reader, more ...int) ([]byte, error) {
	ud := 0
	if c.Transport == rdma.UD {
		ud = 1
	}
	numbers := append([]int{int(c.Version), int(c.Flags), ud, c.SGEs, c.Inline, c.Depth}, more...)
	program := exec.Command(string(dir)+"/libhns", strings.Fields(strings.Trim(fmt.Sprint(numbers), "[]"))...)
	var complaints bytes.Buffer
	program.Env, program.Stdin, program.Stderr = []string{"SYSFS_PATH=" + string(dir)}, input, &complaints
	output, err := program.Output()
	if err != nil {
		return nil, fmt.Errorf("libhns: %w\n%s", err, &complaints)
	}
	return output, nil
}
