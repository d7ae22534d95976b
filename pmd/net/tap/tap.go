// Package tap is the net_tap driver: a port whose far end is a Linux interface
// that it makes. What the port sends, Linux receives on that interface, and the
// other way round. Making the interface needs CAP_NET_ADMIN.
//
// Port and interface share one address and one MTU, also after the interface has
// moved to another network namespace. Unfinished checksums and large segments pass
// both ways. Linux spreads flows over the queues.
//
// The keys are iface, mac and persist, as in [Options]. The value of mac is an
// address, or "fixed" for one that depends only on the port's number.
package tap

import (
	"errors"
	"strings"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
)

const driverName = "net_tap"

// Options describes a tap port. The zero value works. Set the address in the
// port's Config.
type Options struct {
	Name string // of the port; made up if empty
	// Interface (iface) is made in the network namespace of the calling thread,
	// unless a persistent tap has that name. The default is the first free one
	// of dtap0, dtap1 and so on.
	Interface string
	Persist   bool // leave the interface when the port closes

	fixedMAC bool
}

func init() {
	ethdev.Register(ethdev.Driver{Name: driverName, Needs: needs, Limits: readLimits, Open: func(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
		o := Options{Name: args.Name()}
		args.Text("iface", &o.Interface)
		args.Bool("persist", &o.Persist)
		args.Func("mac", func(value string) error {
			if o.fixedMAC = strings.EqualFold(value, "fixed"); o.fixedMAC {
				return nil
			}
			return config.MAC.UnmarshalText([]byte(value))
		})
		args.Func("remote", func(string) error {
			return errors.New("not supported: open that interface with net_af_packet or net_af_xdp")
		})
		if err := args.Err(); err != nil {
			return nil, err
		}
		return Open(rt, o, config)
	}})
}

// Open makes or attaches to a tap interface, brings it up and opens a port on it.
func Open(rt *eal.Runtime, o Options, config ethdev.Config) (*ethdev.Port, error) {
	var d *device
	port, err := ethdev.NewPort(rt, driverName, o.Name, config, func(s ethdev.Setup) (ethdev.Backend, error) {
		d = &device{inert: -1, port: s.Port, depth: s.Depth}
		if err := d.open(o, s); err != nil {
			return nil, errors.Join(err, d.Close())
		}
		return d, nil
	})
	if err != nil || !o.Persist {
		return port, err
	}
	// This comes last, so that a port that fails to open leaves no interface.
	if err := d.persist(); err != nil {
		return nil, errors.Join(err, port.Close())
	}
	return port, nil
}

// fixedMAC is the address that DPDK gives its first, second and later taps.
func fixedMAC(n uint16) packet.MAC {
	return packet.MAC{2, 'd', 't', 'a', 'p' + byte(n>>8), '0' + byte(n)}
}
