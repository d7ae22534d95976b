package null_test

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
)

func TestConformance(t *testing.T) {
	for _, device := range []string{"net_null0", "net_null0,copy=1,size=200", "net_null0,no-rx=1"} {
		t.Run(device, func(t *testing.T) {
			ethdevtest.Run(t, ethdevtest.Harness{Queues: 2, Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
				port, err := ethdev.Open(rt, device, config)
				if err != nil {
					t.Fatal(err)
				}
				return port, nil
			}})
		})
	}
}
