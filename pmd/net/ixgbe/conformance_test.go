package ixgbe_test

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	_ "github.com/gopmd/gopmd/pmd/net/ixgbe"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/ixgbesim"
)

func newModel(t testing.TB, config ixgbesim.Config) *ixgbesim.Model {
	m, err := ixgbesim.New(config)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, m.Err()) })
	return m
}

func TestConformance(t *testing.T) {
	for name, config := range map[string]ixgbesim.Config{"Physical": {}, "Virtual": {Virtual: true, Unfiltered: true, Jumbo: true}} {
		t.Run(name, func(t *testing.T) {
			var devices [2]*sim.Device
			ethdevtest.Run(t, ethdevtest.Harness{Queues: 4, Pads: true,
				Configure: func(t testing.TB, c *eal.Config) {
					host := sim.New(sim.Config{})
					t.Cleanup(func() { testenv.Must(t, host.Close()) })
					models := [2]*ixgbesim.Model{newModel(t, config), newModel(t, config)}
					models[0].Join(models[1])
					for i, model := range models {
						var err error
						devices[i], err = host.Attach(model, sim.Slot{})
						testenv.Must(t, err)
					}
					c.Host = host
				},
				Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
					a, err := ethdev.Open(rt, devices[0].Address(), config)
					testenv.Must(t, err)
					b, err = ethdev.Open(rt, devices[1].Address(), config)
					testenv.Must(t, err)
					return a, b
				},
			})
		})
	}
}
