package virtio_test

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/net/vhost"
	"github.com/gopmd/gopmd/pmd/net/virtio"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/virtionet"
)

// Each port has its own kind of ring, and the suite sends both ways.
func TestConformanceOnModel(t *testing.T) {
	for name, c := range map[string]struct {
		model virtionet.Config
		rings [2]virtio.Rings
	}{
		"InOrder":   {rings: [2]virtio.Rings{{}, {Packed: true}}},
		"Unordered": {virtionet.Config{NoInOrder: true, NoRSS: true}, [2]virtio.Rings{{}, {Packed: true}}},
		"Bare":      {model: virtionet.Config{NoControl: true, NoMergeable: true, NoOffloads: true, NoMSIX: true, RingSize: 64}},
	} {
		t.Run(name, func(t *testing.T) {
			var devices [2]*sim.Device
			h := ethdevtest.Harness{Queues: 3}
			if c.model.NoControl {
				h.Queues = 1
			}
			h.Configure = func(t testing.TB, config *eal.Config) {
				host := sim.New(sim.Config{})
				t.Cleanup(func() { testenv.Must(t, host.Close()) })
				models := [2]*virtionet.Model{newModel(t, c.model), newModel(t, c.model)}
				models[0].Join(models[1])
				for i, model := range models {
					var err error
					devices[i], err = host.Attach(model, sim.Slot{})
					testenv.Must(t, err)
				}
				config.Host = host
			}
			h.Open = func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
				var ports [2]*ethdev.Port
				for i, device := range devices {
					var err error
					ports[i], err = virtio.Open(rt, virtio.Options{Address: device.Address(), Rings: c.rings[i]}, config)
					testenv.Must(t, err)
				}
				return ports[0], ports[1]
			}
			ethdevtest.Run(t, h)
		})
	}
}

func TestConformanceWithVhost(t *testing.T) {
	for name, o := range map[string]virtio.UserOptions{
		"Split":        {},
		"SharedPool":   {SharePool: true},
		"PackedServer": {Server: true, Rings: virtio.Rings{Packed: true}},
	} {
		t.Run(name, func(t *testing.T) {
			o.Socket = testenv.SocketPath(t)
			ethdevtest.Run(t, ethdevtest.Harness{Queues: 3, Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
				b, err := vhost.Open(rt, vhost.Options{Socket: o.Socket, Client: o.Server, TSO: o.Server}, config)
				testenv.Must(t, err)
				a, err = virtio.OpenUser(rt, o, config)
				testenv.Must(t, err)
				return a, b
			}})
		})
	}
}
