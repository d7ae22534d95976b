package acl

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// FilterRule is a condition on an IP packet. A field that is left zero matches
// anything, and a rule without addresses applies to both IPv4 and IPv6.
type FilterRule struct {
	Source, Destination netip.Prefix
	Protocol            packet.Protocol
	// A rule with ports matches only TCP, UDP and SCTP, and no fragment but the first.
	SourcePorts, DestinationPorts Ports
	// Priority and Result are as in Rule.
	Priority int
	Result   uint32
}

// Ports is a range of ports. The zero value sets no condition.
type Ports struct {
	low, high uint16
	set       bool
}

// Port returns the range of one port.
func Port(port uint16) Ports { return Ports{port, port, true} }

// PortRange returns the ports from low to high, both included.
func PortRange(low, high uint16) Ports { return Ports{low, high, true} }

// Filter classifies IPv4 and IPv6 packets by their protocol, addresses and ports.
// Any number of goroutines may call its methods at once. Lookups take no lock and
// allocate nothing.
type Filter struct {
	rules atomic.Pointer[filterRules]
}

type filterRules struct{ ipv4, ipv6 *ruleSet }

// NewFilter returns a filter of up to MaxRules rules. It keeps no reference to them.
func NewFilter(rules []FilterRule) (*Filter, error) {
	f := new(Filter)
	if err := f.Replace(rules); err != nil {
		return nil, err
	}
	return f, nil
}

// Replace is as Classifier.Replace.
func (f *Filter) Replace(rules []FilterRule) error {
	if err := checkAll(rules, (*FilterRule).check); err != nil {
		return err
	}
	forAddresses := func(bits int) *ruleSet {
		var own []Rule
		for i := range rules {
			if r := &rules[i]; r.addressBits() == 0 || r.addressBits() == bits {
				own = append(own, r.keyRule(bits/8))
			}
		}
		return compile(addressesAt+2*bits/8, own)
	}
	f.rules.Store(&filterRules{forAddresses(32), forAddresses(128)})
	return nil
}

// addressBits returns 32 or 128, or 0 for a rule without addresses.
func (r *FilterRule) addressBits() int {
	return max(r.Source.Addr().BitLen(), r.Destination.Addr().BitLen())
}

func (r *FilterRule) check() error {
	if r.Protocol != 0 && isExtension(r.Protocol) {
		return fmt.Errorf("protocol %d is a header that a filter looks past: name the protocol that follows it", r.Protocol)
	}
	for _, p := range []netip.Prefix{r.Source, r.Destination} {
		switch {
		case p == netip.Prefix{}:
		case !p.IsValid():
			return fmt.Errorf("the prefix of %v has no valid length", p.Addr())
		case p.Addr().Is4In6():
			return fmt.Errorf("%v is IPv4 mapped into IPv6, which no IPv4 packet matches: use Addr.Unmap", p)
		case p.Addr().BitLen() != r.addressBits():
			return fmt.Errorf("%v and %v are of different IP versions", r.Source, r.Destination)
		}
	}
	for _, p := range []Ports{r.SourcePorts, r.DestinationPorts} {
		switch {
		case p.low > p.high:
			return fmt.Errorf("the range of ports from %d to %d is empty: put the lower end first", p.low, p.high)
		case p.set && r.Protocol != 0 && !hasPorts(r.Protocol):
			return errors.New("only TCP, UDP and SCTP have ports, not " + r.Protocol.String())
		}
	}
	return nil
}

func (r *FilterRule) keyRule(addressLen int) Rule {
	keyLen := addressesAt + 2*addressLen
	rule := Rule{Value: make([]byte, keyLen), Mask: make([]byte, keyLen), Priority: r.Priority, Result: r.Result}
	if r.Protocol != 0 {
		rule.Value[protocolAt], rule.Mask[protocolAt] = byte(r.Protocol), 0xff
	}
	for i, p := range []Ports{r.SourcePorts, r.DestinationPorts} {
		if p.set {
			rule.Value[hasPortsAt], rule.Mask[hasPortsAt] = 1, 0xff
			rule.Ranges = append(rule.Ranges, Range{portsAt + 2*i, binary.BigEndian.AppendUint16(nil, p.low), binary.BigEndian.AppendUint16(nil, p.high)})
		}
	}
	for i, p := range []netip.Prefix{r.Source, r.Destination} {
		at := addressesAt + i*addressLen
		copy(rule.Value[at:], p.Addr().AsSlice())
		for bit := 0; bit < p.Bits(); bit += 8 {
			rule.Mask[at+bit/8] = ^(0xff >> min(8, p.Bits()-bit))
		}
	}
	return rule
}

// Lookup returns the Result of the best rule that an Ethernet frame matches, or 0.
// It looks past VLAN tags, IPv6 extension headers and authentication headers, but
// not into tunnels. A frame that is not IP, is malformed, or ends before its ports
// matches no rule at all.
func (f *Filter) Lookup(frame []byte) uint32 {
	var key [ipv6KeyLen]byte
	var result [1]uint32
	switch rules := f.rules.Load(); keyOf(frame, key[:], key[:]) {
	case ipv4KeyLen:
		rules.ipv4.lookup(key[:], result[:])
	case ipv6KeyLen:
		rules.ipv6.lookup(key[:], result[:])
	}
	return result[0]
}

// LookupBurst is Lookup for the first segment of each packet. The caller keeps the
// packets. It panics if results is shorter than bufs.
func (f *Filter) LookupBurst(bufs []mbuf.Buf, results []uint32) {
	var (
		keys4        [group * ipv4KeyLen]byte
		keys6        [group * ipv6KeyLen]byte
		from4, from6 [group]uint8 // the packet of each key
		found        [group]uint32
	)
	rules := f.rules.Load()
	for len(bufs) > 0 {
		n, n4, n6 := min(group, len(bufs)), 0, 0
		for i, b := range bufs[:n] {
			results[i] = 0
			switch keyOf(b.Bytes(), keys4[n4*ipv4KeyLen:], keys6[n6*ipv6KeyLen:]) {
			case ipv4KeyLen:
				from4[n4] = uint8(i)
				n4++
			case ipv6KeyLen:
				from6[n6] = uint8(i)
				n6++
			}
		}
		finish := func(s *ruleSet, keys []byte, from []uint8) {
			s.lookup(keys, found[:len(from)])
			for i, to := range from {
				results[to] = found[i]
			}
		}
		finish(rules.ipv4, keys4[:], from4[:n4])
		finish(rules.ipv6, keys6[:], from6[:n6])
		bufs, results = bufs[n:], results[n:]
	}
}
