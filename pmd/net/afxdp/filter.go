package afxdp

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/steer"
)

const maxFilterEntries = 256

// Filter selects the packets that match every list that is not empty, and
// leaves the others to Linux. A list has at most 256 entries; repeat its key to add one.
//
// It looks behind two VLAN tags, IPv4 options and four IPv6 extension headers.
type Filter struct {
	EtherTypes []packet.EtherType // filter_ethertype: a number, or ipv4, ipv6 or arp
	Protocols  []packet.Protocol  // filter_proto: a number, or tcp, udp, icmp or icmpv6
	// Ports (filter_port: 53 or 5000-5099) are destination ports of TCP, UDP,
	// UDP-Lite, SCTP or DCCP. No IP fragment matches them.
	Ports []PortRange
}

// PortRange is the ports from First to Last. If Last is 0, it is First alone.
type PortRange struct{ First, Last uint16 }

func (f *Filter) empty() bool { return len(f.EtherTypes)+len(f.Protocols)+len(f.Ports) == 0 }

func (f *Filter) ranges() (r steer.Filter) {
	for _, t := range f.EtherTypes {
		r.EtherTypes = append(r.EtherTypes, steer.Range{First: uint16(t), Last: uint16(t)})
	}
	for _, p := range f.Protocols {
		r.Protocols = append(r.Protocols, steer.Range{First: uint16(p), Last: uint16(p)})
	}
	for _, p := range f.Ports {
		r.Ports = append(r.Ports, steer.Range{First: p.First, Last: cmp.Or(p.Last, p.First)})
	}
	return r
}

// check also refuses a filter that could never match.
func (f *Filter) check() error {
	if n := max(len(f.EtherTypes), len(f.Protocols), len(f.Ports)); n > maxFilterEntries {
		return fmt.Errorf("a filter list has %d entries: keep to %d, or bring your own program", n, maxFilterEntries)
	}
	r := f.ranges()
	for _, p := range r.Ports {
		if p.First > p.Last {
			return fmt.Errorf("filter ports %d-%d: put the lower one first", p.First, p.Last)
		}
	}
	has := func(t packet.EtherType) bool { return slices.Contains(f.EtherTypes, t) }
	hasPorts := func(p steer.Range) bool { return slices.Contains(steer.ProtocolsWithPorts(), p) }
	switch {
	case has(packet.EtherTypeVLAN) || has(packet.EtherTypeQinQ) || has(packet.EtherTypeOldQinQ):
		return errors.New("the filter looks behind VLAN tags: give the EtherType of what they carry")
	case len(f.EtherTypes) > 0 && len(f.Protocols)+len(f.Ports) > 0 && !has(packet.EtherTypeIPv4) && !has(packet.EtherTypeIPv6):
		return errors.New("the filter matches nothing, as only IP has protocols and ports: add the EtherType ipv4 or ipv6")
	case len(f.Protocols) > 0 && len(f.Ports) > 0 && !slices.ContainsFunc(r.Protocols, hasPorts):
		return errors.New("the filter matches nothing, as none of its protocols has ports: add tcp or udp")
	}
	return nil
}

func (f *Filter) read(args *eal.DeviceArgs) error {
	etherTypes := map[string]packet.EtherType{"ipv4": packet.EtherTypeIPv4, "ipv6": packet.EtherTypeIPv6, "arp": packet.EtherTypeARP}
	protocols := map[string]packet.Protocol{"tcp": packet.ProtocolTCP, "udp": packet.ProtocolUDP, "icmp": packet.ProtocolICMP, "icmpv6": packet.ProtocolICMPv6}
	return cmp.Or(
		readList(args, "filter_ethertype", &f.EtherTypes, "ipv4, ipv6, arp or a number such as 0x88b5",
			func(text string) (packet.EtherType, bool) { return number(text, etherTypes) }),
		readList(args, "filter_proto", &f.Protocols, "tcp, udp, icmp, icmpv6 or a number up to 255",
			func(text string) (packet.Protocol, bool) { return number(text, protocols) }),
		readList(args, "filter_port", &f.Ports, "a port up to 65535, or a range such as 5000-5099", portRange))
}

func readList[T any](args *eal.DeviceArgs, key string, list *[]T, want string, parse func(string) (T, bool)) error {
	for _, text := range args.Strings(key) {
		value, ok := parse(text)
		if !ok {
			return fmt.Errorf("%s=%.80q: give %s; repeat the key for several", key, text, want)
		}
		*list = append(*list, value)
	}
	return nil
}

func portRange(text string) (PortRange, bool) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, firstOK := number[uint16](from, nil)
	last, lastOK := number[uint16](to, nil)
	return PortRange{first, last}, firstOK && lastOK && first <= last
}

// number reads a name, or a number as [eal.DeviceArgs.Int] does.
func number[T ~uint8 | ~uint16](text string, names map[string]T) (T, bool) {
	text = strings.ToLower(strings.TrimSpace(text))
	if value, ok := names[text]; ok {
		return value, true
	}
	base := 10
	if digits, hex := strings.CutPrefix(text, "0x"); hex {
		text, base = digits, 16
	}
	n, err := strconv.ParseUint(text, base, 16)
	return T(n), err == nil && uint64(T(n)) == n
}
