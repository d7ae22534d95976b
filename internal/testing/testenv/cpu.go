package testenv

import (
	"testing"

	"golang.org/x/sys/unix"
)

// FirstCPU returns the lowest CPU that the test may use.
func FirstCPU(t testing.TB) (cpu int) {
	var allowed unix.CPUSet
	Must(t, unix.SchedGetaffinity(0, &allowed))
	for !allowed.IsSet(cpu) {
		cpu++
	}
	return cpu
}
