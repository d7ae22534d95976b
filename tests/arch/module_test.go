package arch

import (
	"runtime"
	"slices"
	"testing"
)

func TestArraysCopyToAndFromBuffers(t *testing.T) {
	forEach(t, all, func(t *testing.T, goarch string) { goTool(t, goarch, "build", "./tests/arch/testdata/arraycopy") })
}

func TestCorePackagesPass(t *testing.T) {
	foreign := slices.DeleteFunc(slices.Clone(all), func(goarch string) bool { return goarch == runtime.GOARCH })
	forEach(t, foreign, func(t *testing.T, goarch string) {
		// Vetting would type-check every dependency again.
		args := []string{"test", "-short", "-vet=off", "-timeout=3m"}
		if emulator := launcher(t, goarch); emulator != nil {
			args = append(args, "-exec", emulator[0])
		}
		t.Log(goTool(t, goarch, append(args, "./barrier", "./ring", "./mbuf")...))
	})
}
