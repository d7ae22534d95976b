package lifecycle

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/guest"
)

func TestOnlyTheWorkerRunsOnAnIsolatedCPU(t *testing.T) {
	if !guest.Inside() {
		guest.Test(t, guest.Config{CPUs: 2, KernelArgs: []string{"isolcpus=1"}}, "")
		return
	}
	expectOnly := func(who string, thread, cpu int) {
		var set unix.CPUSet
		if err := unix.SchedGetaffinity(thread, &set); err != nil || set.Count() != 1 || !set.IsSet(cpu) {
			t.Errorf("%s may run on %#x (%v), want CPU %d alone", who, set[0], err, cpu)
		}
	}
	rt, err := eal.Init(eal.Config{CPUs: []int{1}})
	if err != nil {
		t.Fatal(err)
	}
	defer rt.Close()
	err = rt.Run(t.Context(), func(*eal.Worker) error {
		expectOnly("the worker", 0, 1)
		expectOnly("the process", os.Getpid(), 0)
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}
