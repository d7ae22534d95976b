package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/testing/testprog"
)

func TestMain(m *testing.M) { testprog.Main(m) }

func TestNoUpdateIsLost(t *testing.T) {
	if !barrier.HasMMIO64 {
		t.Skip("this architecture cannot drive RDMA devices")
	}
	program := testprog.Build(t, "examples/atomics")
	for model, kind := range map[string]string{"hns": "emulated", "mlx5,profile=cx6dx": "native"} {
		output, err := exec.Command(program, "--no-huge", "--sim", model, "--", "--clients", "5", "--rounds", "10").CombinedOutput()
		if want := kind + "\ncounters: 20 10 10 10\ntotal under the lock: 50\n"; err != nil || !strings.HasSuffix(string(output), want) {
			t.Errorf("%s: %v\n%s", model, err, output)
		}
	}
}
