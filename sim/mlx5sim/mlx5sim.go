// Package mlx5sim models a ConnectX adapter, for testing programs that use the
// mlx5 drivers. See docs/mlx5-model.md.
//
// Importing it adds --sim mlx5, with the keys profile, loopback, mac and
// wrapped_keys. A test passes the result of [New] to sim.Start.
package mlx5sim

import (
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim"
)

// Config describes an adapter.
type Config struct {
	// Profile is "cx5", "cx6dx" (the default), "bf3" or "ro-only".
	Profile string
	// Loopback returns sent frames to the receive side.
	Loopback bool
	// MAC is the permanent address. The default is random.
	MAC packet.MAC
	// WrappedKeys makes the AES-XTS engine take only wrapped keys; see docs/crypto.md.
	WrappedKeys bool

	_ [0]func() // not comparable, so that it can gain a list
}

// Model is a sim.Model with one Ethernet port. Any goroutine may use the
// methods of its wire, once it is attached.
type Model struct {
	polled
	model *mlx5model.Model
}

type polled interface {
	sim.Model
	sim.Poller
}

// New returns an adapter whose link is up.
func New(config Config) (*Model, error) {
	m, err := mlx5model.New(mlx5model.Config{Profile: config.Profile, Loopback: config.Loopback, MAC: config.MAC, WrappedKeys: config.WrappedKeys, RoCE: true})
	if err != nil {
		return nil, err
	}
	return &Model{m, m}, nil
}

// Inject has a copy of a frame, without its FCS, arrive from the wire. It
// reports false if 64 MiB of frames are waiting for the adapter to be polled.
func (m *Model) Inject(frame []byte) bool { return m.model.Inject(frame) }

// Collect returns and forgets the frames that the adapter has sent, up to 64 MiB.
// There are none if it loops back or is joined to another.
func (m *Model) Collect() [][]byte { return m.model.Sent() }

// Join connects two adapters by a cable.
func (m *Model) Join(other *Model) { mlx5model.Join(m.model, other.model) }

// SetLink plugs the cable in or pulls it out, at this end.
func (m *Model) SetLink(up bool) { m.model.SetLink(up) }

func init() { sim.Register("mlx5", attach) }

func attach(h *sim.Host, args *eal.DeviceArgs) (string, error) {
	config := mlx5model.Config{RoCE: true}
	args.Choice("profile", &config.Profile, mlx5model.Profiles()...)
	args.Bool("loopback", &config.Loopback)
	args.Bool("wrapped_keys", &config.WrappedKeys)
	args.Unmarshal("mac", &config.MAC)
	m, err := mlx5model.New(config)
	if err != nil {
		return "", err
	}
	if !config.Loopback {
		m.SetPeer(func([]byte) {}) // nobody will collect them
	}
	device, err := h.Attach(m, sim.Slot{})
	if err != nil {
		return "", err
	}
	return device.Address(), nil
}
