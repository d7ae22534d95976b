package rdmatest_test

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	_ "github.com/gopmd/gopmd/pmd/hns"
	"github.com/gopmd/gopmd/rdma"
	"github.com/gopmd/gopmd/rdma/rdmatest"
	_ "github.com/gopmd/gopmd/sim/hnssim"
)

// The whole conformance test of a driver, on a model that talks to itself.
func ExampleRun() {
	var t *testing.T // as passed to a test function
	rdmatest.Run(t, rdmatest.Harness{
		Configure: func(_ testing.TB, config *eal.Config) { config.Sim = []string{"hns"} },
		Open: func(t testing.TB, rt *eal.Runtime) (a, b *rdma.Device) {
			device, err := rdma.Open(rt, "hns_0", rdma.Config{Loopback: rdma.LoopbackOn})
			if err != nil {
				t.Fatal(err)
			}
			return device, device
		},
	})
}
