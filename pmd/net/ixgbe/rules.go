package ixgbe

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"net/netip"
	"slices"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/packet"
)

// The adapter looks past one 802.1Q tag, but a rule past any two tags. So a filter misses
// some frames of every rule. Those are not IP to the adapter, and RSS gives them to queue 0.
// Rules that steer to queue 0 are therefore the only ones that it can run exactly.

// The 5-tuple filters (DPDK's ixgbe_inject_5tuple_filter).
const (
	tupleFilters = 128

	regSAQF     = 0x0e000
	regDAQF     = 0x0e200
	regSDPQF    = 0x0e400
	regFTQF     = 0x0e600
	regL34TIMIR = 0x0e800

	tupleUDP      = 1
	tupleIgnoring = 25                   // from this bit on: source, destination, their ports, and protocol
	tupleOn       = 1<<2 | 1<<30 | 1<<31 // at the lowest priority, in any pool
	tupleAction   = 1<<12 | 1<<19        // whatever the size and TCP's flags, to queue 0
)

// tuple is the registers of one filter. A zero control needs no filter.
type tuple struct{ source, destination, ports, control uint32 }

func tupleOf(rule flow.Rule) (t tuple, _ error) {
	h := rule.Match.Outer
	switch exact := h.EtherType.Mask == math.MaxUint16; {
	case !slices.Equal(rule.Queues, []int{0}) || rule.Marked || rule.Count:
		return t, errors.New("the adapter can only steer to queue 0, where frames with stacked VLAN tags arrive too")
	case rule.Match.VXLAN || h != (flow.Headers{EtherType: h.EtherType, Src: h.Src, Dst: h.Dst, Protocol: h.Protocol,
		Fragment: flow.Field[bool]{Mask: h.UsesTransport()}, SrcPort: h.SrcPort, DstPort: h.DstPort}):
		return t, errors.New("the adapter matches only the EtherType, IPv4 addresses, the protocol and ports")
	case exact && h.EtherType.Value != packet.EtherTypeIPv4 && h.EtherType.Value != packet.EtherTypeIPv6:
		return t, nil // RSS already does it
	case h.EtherType.Value != packet.EtherTypeIPv4 || !h.Src.Used() && !h.Dst.Used():
		return t, errors.New("the adapter needs an IPv4 address to match")
	case h.Protocol.Used() && h.Protocol != flow.Is(packet.ProtocolTCP) && h.Protocol != flow.Is(packet.ProtocolUDP):
		return t, errors.New("the adapter matches only the protocols TCP and UDP")
	}
	t = tuple{wordOf(h.Src.Value), wordOf(h.Dst.Value), bits.ReverseBytes32(uint32(h.SrcPort.Value)<<16 | uint32(h.DstPort.Value)), tupleOn}
	if h.Protocol.Value == packet.ProtocolUDP {
		t.control |= tupleUDP
	}
	for i, mask := range []uint32{wordOf(h.Src.Mask), wordOf(h.Dst.Mask), uint32(int16(h.SrcPort.Mask)), uint32(int16(h.DstPort.Mask)), uint32(int8(h.Protocol.Mask))} {
		if mask == 0 {
			t.control |= 1 << (tupleIgnoring + i)
		} else if mask != math.MaxUint32 {
			return t, errors.New("the adapter matches whole addresses and ports, not prefixes")
		}
	}
	return t, nil
}

// wordOf returns an IPv4 address as a register holds it, or 0 for none.
func wordOf(a netip.Addr) uint32 {
	if !a.Is4() {
		return 0
	}
	return binary.LittleEndian.Uint32(a.AsSlice())
}

// CheckRule ignores the order of rules, since all that it takes do the same.
func (d *device) CheckRule(rule flow.Rule, _ int) error {
	t, err := tupleOf(rule)
	if err == nil && t.control != 0 && !slices.Contains(d.steering[:], false) {
		return errors.New("the adapter's 128 filters are all in use")
	}
	return err
}

func (d *device) AddRule(rule flow.Rule, _ int) (ethdev.OffloadedRule, error) {
	t, err := tupleOf(rule)
	if err != nil || t.control == 0 {
		return steeringRule{}, err
	}
	i := slices.Index(d.steering[:], false)
	return steeringRule{d, i}, d.configure(func() error {
		d.steering[i] = true
		d.regs.Write32(regSAQF+4*i, t.source)
		d.regs.Write32(regDAQF+4*i, t.destination)
		d.regs.Write32(regSDPQF+4*i, t.ports)
		d.regs.Write32(regL34TIMIR+4*i, tupleAction)
		d.regs.Write32(regFTQF+4*i, t.control)
		return nil
	})
}

// steeringRule is a rule in a filter, or without a device one that needs none.
type steeringRule struct {
	device *device
	filter int
}

func (steeringRule) Count() (packets, bytes uint64, err error) { return 0, 0, errors.ErrUnsupported }

func (r steeringRule) Remove() error {
	if r.device == nil {
		return nil
	}
	return r.device.configure(func() error {
		r.device.steering[r.filter] = false
		r.device.regs.Write32(regFTQF+4*r.filter, 0)
		return nil
	})
}
