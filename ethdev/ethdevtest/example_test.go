package ethdevtest_test

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
)

// The whole conformance test of a driver whose ports come in pairs.
func ExampleRun() {
	var t *testing.T // as passed to a test function
	ethdevtest.Run(t, ethdevtest.Harness{
		Queues: 2,
		Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
			a, b, err := ringnet.OpenPair(rt, ringnet.Options{}, ringnet.Options{}, config)
			if err != nil {
				t.Fatal(err)
			}
			return a, b
		},
	})
}
