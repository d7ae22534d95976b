package gve_test

import (
	"testing"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/net/gve"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/gvnicsim"
)

func newModel(t testing.TB, config gvnicsim.Config) *gvnicsim.Model {
	if !barrier.HasMMIO {
		t.Skip("this architecture cannot drive PCI devices")
	}
	model, err := gvnicsim.New(config)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, model.Err()) })
	return model
}

func inBothFormats(t *testing.T, test func(t *testing.T, config gvnicsim.Config)) {
	t.Run("GQI", func(t *testing.T) { test(t, gvnicsim.Config{}) })
	t.Run("DQO", func(t *testing.T) { test(t, gvnicsim.Config{DQO: true}) })
}

func TestConformance(t *testing.T) {
	inBothFormats(t, func(t *testing.T, c gvnicsim.Config) {
		var addresses [2]string
		ethdevtest.Run(t, ethdevtest.Harness{
			Queues: 3,
			Configure: func(t testing.TB, config *eal.Config) {
				host, models := sim.New(sim.Config{}), [2]*gvnicsim.Model{newModel(t, c), newModel(t, c)}
				t.Cleanup(func() { testenv.Must(t, host.Close()) })
				models[0].Join(models[1])
				for i, model := range models {
					device, err := host.Attach(model, sim.Slot{})
					testenv.Must(t, err)
					addresses[i] = device.Address()
				}
				config.Host = host
			},
			Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
				a, errA := gve.Open(rt, gve.Options{Address: addresses[0]}, config)
				b, errB := gve.Open(rt, gve.Options{Address: addresses[1]}, config)
				testenv.Must(t, errA, errB)
				return a, b
			},
		})
	})
}
