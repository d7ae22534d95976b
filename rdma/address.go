package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"sync/atomic"
)

// GRHSize is how many bytes of network header start a received datagram's buffer.
// They count in its completion's length.
const GRHSize = 40

// Route is how packets are marked. The zero value works.
type Route struct {
	FlowLabel    uint32 // 20 bits, which also choose the UDP source port
	TrafficClass uint8  // IPv4's type of service
	HopLimit     uint8  // 64 by default
	ServiceLevel uint8  // the Ethernet priority, 0 to 7
}

func (r *Route) settle() error {
	r.HopLimit = cmp.Or(r.HopLimit, 64)
	return errors.Join(inRange("FlowLabel", int(r.FlowLabel), 0, 1<<20-1), inRange("ServiceLevel", int(r.ServiceLevel), 0, 7))
}

// AHConfig describes an address handle.
type AHConfig struct {
	Addr     netip.Addr // of the destination
	Route    Route
	Loopback Loopback

	_ [0]func() // not comparable, so that it can gain a list
}

// AH is an address handle: the way to a host, for datagrams.
type AH struct {
	resource
	pd      atomic.Pointer[PD] // nil once closed
	device  *Device
	backend io.Closer
}

// NewAH makes an address handle. It may wait for the destination to answer ARP.
func (pd *PD) NewAH(config AHConfig) (*AH, error) {
	d := pd.device
	return create(d, &pd.resource, func() (_ *AH, err error) {
		if !d.capabilities.UD {
			return nil, errNoUD
		}
		port, err := d.backend.Port()
		if err != nil {
			return nil, err
		}
		config.Addr = config.Addr.Unmap()
		config.Loopback, err = d.chooseLoopback(config.Loopback)
		if err := errors.Join(err, config.Route.settle(), reachable(port.Addr, config.Addr)); err != nil {
			return nil, err
		}
		backend, err := pd.backend.NewAH(config)
		if err != nil {
			return nil, err
		}
		ah := &AH{device: d, backend: backend}
		ah.pd.Store(pd)
		pd.adopt(&ah.resource, "address handle", func() error {
			ah.pd.Store(nil)
			return backend.Close()
		})
		return ah, nil
	})
}

func reachable(from, to netip.Addr) error {
	if !to.IsValid() || to.IsUnspecified() {
		return errors.New("the peer has no address")
	}
	if from.Is4() != to.Is4() {
		return fmt.Errorf("cannot reach %v from %v: set Config.Addr to an address of the same IP version", to, from)
	}
	return nil
}

// Backend returns what the driver made in [PDBackend.NewAH]. It is for drivers.
func (ah *AH) Backend() io.Closer { return ah.backend }

// Close ends the handle. No unfinished request may name it.
func (ah *AH) Close() error { return ah.device.closeResource(&ah.resource) }
