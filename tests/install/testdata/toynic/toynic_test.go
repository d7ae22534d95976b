package toynic

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
)

func TestConformance(t *testing.T) {
	ethdevtest.Run(t, ethdevtest.Harness{
		Configure: func(_ testing.TB, config *eal.Config) { config.Sim = []string{"toy,speed=1000"} },
		Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
			port, err := ethdev.Open(rt, rt.Config().Devices[0], config)
			if err != nil {
				t.Fatal(err)
			}
			return port, port // it is its own peer
		},
	})
}
