package gen

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

const (
	fcsLen = 4
	// The sizes that a frame may have, with its FCS.
	minSize, maxSize = 64, 16384
)

// Size is the length of frames. As in RFC 2544 it counts the 4-byte FCS, and any VLAN tag. The zero
// value is the smallest that has room for the stamp, which is 64 for UDP in IPv4.
type Size struct {
	// Min is the size. With a Max, every size from Min to Max is sent equally often.
	Min, Max int
	// IMIX mixes the smallest size, 594 and 1518 in the ratio 7:4:1.
	IMIX bool
}

// UnmarshalText reads "64", "64-1518" or "imix".
func (s *Size) UnmarshalText(text []byte) error {
	if strings.EqualFold(strings.TrimSpace(string(text)), "imix") {
		*s = Size{IMIX: true}
		return nil
	}
	first, last, err := parseRange(text, strconv.Atoi)
	if err != nil || min(first, last) == 0 {
		return errors.New("give bytes as in 64, a range as in 64-1518, or imix")
	}
	*s = Size{Min: first, Max: last}
	return s.check()
}

// String returns what UnmarshalText reads.
func (s Size) String() string {
	switch {
	case s.IMIX:
		return "imix"
	case s.Max > s.Min:
		return fmt.Sprint(s.Min, "-", s.Max)
	}
	return strconv.Itoa(s.Min)
}

// MarshalText returns the same as String.
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

func (s Size) check() error {
	switch {
	case s == Size{} || s == Size{IMIX: true}:
	case s.IMIX:
		return errors.New("give either imix or a size")
	case s.Min < minSize || max(s.Min, s.Max) > maxSize || s.Max != 0 && s.Max < s.Min:
		return fmt.Errorf("give sizes from %d to %d, with the FCS, the smaller first", minSize, maxSize)
	}
	return nil
}

// lengths returns one cycle of frames' lengths without the FCS. They are shuffled, so that the bit rate is even.
func (s Size) lengths(smallest int) (lengths []uint16, _ error) {
	var sizes []int
	switch {
	case s.IMIX:
		sizes = append(slices.Repeat([]int{smallest}, 7), 594, 594, 594, 594, 1518)
	case s.Min == 0:
		sizes = []int{smallest}
	case s.Min < smallest:
		return nil, fmt.Errorf("a frame of %d bytes has no room for these headers and the stamp: choose a size of %d or more", s.Min, smallest)
	default:
		for size := s.Min; size <= max(s.Min, s.Max); size++ {
			sizes = append(sizes, size)
		}
	}
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(len(sizes)) {
		lengths = append(lengths, uint16(sizes[i]-fcsLen))
	}
	return lengths, nil
}

// parseRange reads "A" or "A-B".
func parseRange[T any](text []byte, parse func(string) (T, error)) (first, last T, err error) {
	from, to, both := strings.Cut(strings.ReplaceAll(string(text), "–", "-"), "-")
	if first, err = parse(strings.TrimSpace(from)); err != nil || !both {
		return first, first, err
	}
	last, err = parse(strings.TrimSpace(to))
	return first, last, err
}

// PortRange is the UDP or TCP ports from First to Last, or First alone.
type PortRange struct{ First, Last uint16 }

// UnmarshalText reads "53" or "1024-2047".
func (r *PortRange) UnmarshalText(text []byte) error {
	first, last, err := parseRange(text, strconv.Atoi)
	if err != nil || min(first, last) < 1 || max(first, last) > math.MaxUint16 {
		return errors.New("give a port from 1 to 65535, or a range as in 1024-2047")
	}
	*r = PortRange{uint16(first), uint16(last)}
	return r.check()
}

func (r PortRange) check() error {
	if r.Last != 0 && r.Last < r.First {
		return fmt.Errorf("ports %d-%d: put the lower one first", r.First, r.Last)
	}
	return nil
}

func (r PortRange) dial() dial {
	return dial{first: uint32(r.First), count: uint64(max(r.First, r.Last)-r.First) + 1}
}

// Addresses is the IP addresses from First to Last, or First alone. In IPv6 only their last 32 bits may differ.
type Addresses struct{ First, Last netip.Addr }

// UnmarshalText reads "192.0.2.1", "192.0.2.1-192.0.2.9", or a network such as "192.0.2.0/24",
// which stands for the addresses that its hosts can have.
func (r *Addresses) UnmarshalText(text []byte) error {
	first, last, err := parseRange(text, netip.ParseAddr)
	if network, notPrefix := netip.ParsePrefix(strings.TrimSpace(string(text))); notPrefix == nil {
		if network != network.Masked() {
			return fmt.Errorf("%v has host bits set: give %v for one address, or %v for the network", network, network.Addr(), network.Masked())
		}
		hosts := hostsOf(network)
		first, last, err = hosts.First, hosts.Last, nil
	}
	if err != nil {
		return errors.New("give an address, a range as in 192.0.2.1-192.0.2.9, or a network as in 192.0.2.0/24")
	}
	*r = Addresses{first, last}
	return r.check()
}

func hostsOf(network netip.Prefix) Addresses {
	first := network.Masked().Addr()
	bytes := first.AsSlice()
	for bit := network.Bits(); bit < first.BitLen(); bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(bytes)
	switch {
	case first.BitLen()-network.Bits() < 2:
		return Addresses{first, last}
	case first.Is4():
		last = last.Prev()
	}
	return Addresses{first.Next(), last}
}

func (r Addresses) check() error {
	first, last := r.First.As16(), r.last().As16()
	switch {
	case r.First.BitLen() != r.last().BitLen() || r.last().Less(r.First):
		return fmt.Errorf("addresses %v-%v: give two of one IP version, the lower one first", r.First, r.Last)
	case r.First.Zone() != "" || r.Last.Zone() != "" || r.First.Is4In6():
		return errors.New("give plain IPv4 or IPv6 addresses, without a zone or the ::ffff: prefix")
	case [12]byte(first[:]) != [12]byte(last[:]):
		return fmt.Errorf("addresses %v-%v: only the last 32 bits may differ, as in a /96", r.First, r.Last)
	}
	return nil
}

func (r Addresses) last() netip.Addr {
	if r.Last.IsValid() {
		return r.Last
	}
	return r.First
}

func (r Addresses) single() bool { return r.last() == r.First }

func (r Addresses) contains(a netip.Addr) bool { return !a.Less(r.First) && !r.last().Less(a) }

func (r Addresses) dial() dial {
	first, last := r.First.As16(), r.last().As16()
	from := be.Uint32(first[12:])
	return dial{first: from, count: uint64(be.Uint32(last[12:])-from) + 1}
}
