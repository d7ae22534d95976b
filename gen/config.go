// Package gen generates test traffic, and measures what a device does to it: loss, reordering,
// duplicates, latency, and the throughput of RFC 2544. It is the engine of gopmd gen.
//
//	result, err := gen.Run(ctx, rt, ports, gen.Config{
//		Ports: []gen.Port{
//			{Address: netip.MustParsePrefix("10.0.0.2/24"), Gateway: netip.MustParseAddr("10.0.0.1")},
//			{Address: netip.MustParsePrefix("192.0.2.2/24"), Gateway: netip.MustParseAddr("192.0.2.1")},
//		},
//		Count: 2000,
//	})
//
// The first port sends to the second. A lone port expects its frames back, as from an echo server.
// The generator uses a worker of the runtime for each queue of the ports. See docs/gen.md.
package gen

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/gopmd/gopmd/packet"
)

// What a zero field of a [Config] stands for. The UDP ports are those of RFC 2544, appendix C.
const (
	DefaultPPS             = 1000
	DefaultDuration        = 10 * time.Second
	DefaultWait            = 2 * time.Second
	DefaultSourcePort      = 49184
	DefaultDestinationPort = 7 // echo
)

const (
	// MaxQueues is the most queues, and so workers, that a generator uses.
	MaxQueues = 64

	maxVLAN     = 4094
	maxDuration = 365 * 24 * time.Hour
)

// Config describes the traffic. The zero value sends 1,000 small UDP frames a second for ten seconds.
type Config struct {
	// Ports describes the ports, in their order. If none has an address, frames go straight to the
	// other port's MAC address, as for a test of a switch.
	Ports []Port
	// Both has the second port send to the first as well. Rate and Count apply to each direction.
	Both bool

	// From and To are the frames' addresses, by default those of the two ports. A lone port sends to
	// its gateway by default. The second direction exchanges them.
	From, To Addresses
	// FromPorts and ToPorts are the UDP or TCP ports. Frames cycle through every combination of the four ranges.
	FromPorts, ToPorts PortRange
	// TCP sends SYN segments with a payload, in place of UDP.
	TCP  bool
	Size Size

	// Replay, if set, is sent in place of generated frames: once, unless Count or Duration
	// says otherwise, and at its own pace, unless there is a Rate.
	Replay []Recorded

	Rate Rate
	// LinkSpeed is what Rate.Percent refers to, in bits a second. By default the sending port says.
	LinkSpeed float64
	// Sending ends after Count frames or after Duration, whichever comes first.
	Count    uint64
	Duration time.Duration
	// Wait is how long no test frame must arrive, after the last has left, until the rest count as lost.
	Wait time.Duration

	// Progress, if set, is called on another goroutine every ProgressPeriod of real time, by default a second.
	Progress       func(Progress)
	ProgressPeriod time.Duration
}

// Port is what one of the generator's ports is on its network.
type Port struct {
	// Address is the port's own, with the length of its network, as in 192.0.2.2/24.
	Address netip.Prefix
	// Gateway takes the frames for other networks.
	Gateway netip.Addr
	// VLAN, unless it is 0, tags all that the port sends, and is the only one that it listens to.
	VLAN uint16
	// Peer, if set, is the MAC address to send to, which is then not asked for.
	Peer packet.MAC
}

// Progress is the state of a run that is under way.
type Progress struct {
	Elapsed        time.Duration
	Sent, Received uint64
}

func (c Config) withDefaults() Config {
	if c.Replay == nil {
		c.Rate = cmp.Or(c.Rate, Rate{PPS: DefaultPPS})
	}
	if c.Count == 0 && c.Duration == 0 {
		if c.Count = uint64(len(c.Replay)); c.Replay == nil {
			c.Duration = DefaultDuration
		}
	}
	c.Wait, c.ProgressPeriod = cmp.Or(c.Wait, DefaultWait), cmp.Or(c.ProgressPeriod, time.Second)
	c.FromPorts = cmp.Or(c.FromPorts, PortRange{DefaultSourcePort, DefaultSourcePort})
	c.ToPorts = cmp.Or(c.ToPorts, PortRange{DefaultDestinationPort, DefaultDestinationPort})
	return c
}

// check finds the faults that do not depend on the ports' state.
func (c Config) check(ports int) error {
	shaped := c.Both || c.TCP || c.Size != Size{} || c.From != Addresses{} || c.FromPorts != PortRange{} || c.ToPorts != PortRange{}
	switch {
	case ports < 1 || ports > 2:
		return fmt.Errorf("there are %d ports: name one or two", ports)
	case len(c.Ports) > ports:
		return fmt.Errorf("port %d is described, but there is no such device: ports count from 0, in the order that they are named", len(c.Ports)-1)
	case c.Both && ports == 1:
		return errors.New("sending in both directions needs two ports: name another")
	case min(c.Duration, c.Wait, c.ProgressPeriod) < 0 || max(c.Duration, c.Wait) > maxDuration:
		return errors.New("a time is out of range: give one from zero to a year")
	case c.LinkSpeed != 0 && !(c.LinkSpeed >= 1 && c.LinkSpeed <= maxBPS):
		return fmt.Errorf("the link speed is %g: give bits a second, up to %g", c.LinkSpeed, maxBPS)
	case c.Replay != nil && len(c.Replay) == 0:
		return errors.New("the recording has no frames")
	case c.Replay != nil && shaped:
		return errors.New("a recording is sent one way, as it is: give no size, protocol, source or ports, and not both directions")
	}
	return cmp.Or(c.Rate.check(), c.Size.check(), c.From.check(), c.To.check(), c.FromPorts.check(), c.ToPorts.check())
}

// check leaves the address to package host.
func (p Port) check() error {
	gateway := p.Gateway.WithZone("")
	switch {
	case p.VLAN > maxVLAN:
		return fmt.Errorf("VLAN %d: choose 1 to %d", p.VLAN, maxVLAN)
	case !gateway.IsValid():
	case !p.Address.IsValid():
		return errors.New("it has a gateway but no address: give it one with --address")
	case gateway == p.Address.Addr():
		return fmt.Errorf("gateway %v is its own address: name the router", gateway)
	case !p.onLink(gateway):
		return fmt.Errorf("gateway %v is outside its network, %v: correct one of them", gateway, p.Address.Masked())
	}
	return nil
}

func (p Port) onLink(a netip.Addr) bool {
	return p.Address.Contains(a) || p.Address.Addr().Is6() && a.Is6() && a.IsLinkLocalUnicast()
}
