package mlx5_test

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/net/mlx5net"
	"github.com/gopmd/gopmd/sim"
)

func TestNetConformance(t *testing.T) {
	type end struct {
		model   mlx5model.Config
		options mlx5net.Options
	}
	for name, ends := range map[string][]end{
		"Loopback":    {{model: mlx5model.Config{Profile: "ro-only", Loopback: true}}},
		"MultiPacket": {{mlx5model.Config{Loopback: true}, mlx5net.Options{MultiPacketReceive: true, MultiPacketQueues: 1}}},
		"Joined": {
			{mlx5model.Config{Profile: "cx6dx"}, mlx5net.Options{InlineQueues: 1, StripVLAN: true}},
			{model: mlx5model.Config{Profile: "cx5", Adjust: likeConnectX4}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var addresses []string
			// The window is half the entries of a receive ring for jumbo frames.
			h := ethdevtest.Harness{Queues: 3, Window: 32, Pads: true}
			h.Configure = func(t testing.TB, config *eal.Config) {
				host := sim.New(sim.Config{})
				t.Cleanup(func() { testenv.Must(t, host.Close()) })
				config.Host, addresses = host, nil
				var models []*mlx5model.Model
				for _, e := range ends {
					m, err := mlx5model.New(e.model)
					testenv.Must(t, err)
					slot, err := host.Attach(m, sim.Slot{})
					testenv.Must(t, err)
					models, addresses = append(models, m), append(addresses, slot.Address())
					t.Cleanup(func() {
						if errs, left := m.Errors(), m.Abandoned(); len(errs)+len(left) > 0 {
							t.Errorf("the model objects to %q, and was left with %v", errs, left)
						}
					})
				}
				if len(models) == 2 {
					mlx5model.Join(models[0], models[1])
				}
			}
			h.Open = func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
				var ports []*ethdev.Port
				for i, e := range ends {
					e.options.Address = addresses[i]
					port, err := mlx5net.Open(rt, e.options, config)
					testenv.Must(t, err)
					ports = append(ports, port)
				}
				return ports[0], ports[len(ports)-1]
			}
			ethdevtest.Run(t, h)
		})
	}
}
