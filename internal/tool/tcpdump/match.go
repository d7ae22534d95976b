package tcpdump

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/monitor/cbpf"
)

var (
	etherTypes  = map[string]uint32{"ip": 0x0800, "arp": 0x0806, "rarp": 0x8035, "ip6": 0x86dd}
	ipProtocols = map[string]uint32{"icmp": 1, "igmp": 2, "tcp": 6, "udp": 17, "gre": 47, "esp": 50, "ah": 51,
		"icmp6": 58, "ipv6-icmp": 58, "ospf": 89, "pim": 103, "vrrp": 112, "sctp": 132}
	// onlyOver has the protocols whose bare word means one version of IP.
	onlyOver      = map[string]string{"icmp": "ip", "igmp": "ip", "vrrp": "ip", "icmp6": "ip6"}
	protocolWords = slices.Concat([]string{"ether"}, slices.Collect(maps.Keys(etherTypes)), strings.Fields("icmp igmp tcp udp esp ah icmp6 pim vrrp sctp"))

	length = []cbpf.Instruction{{Op: unix.BPF_LD | unix.BPF_LEN}}
	sizes  = map[uint32]uint16{1: unix.BPF_B, 2: unix.BPF_H, 4: unix.BPF_W}
)

const ipv6Len = 40

func load(at, size uint32) []cbpf.Instruction {
	return []cbpf.Instruction{{Op: unix.BPF_LD | unix.BPF_ABS | sizes[size], K: at}}
}

// loadTransport reads behind an IPv4 header of any length.
func (p *parser) loadTransport(at, size uint32) []cbpf.Instruction {
	return []cbpf.Instruction{p.headerLenToX(), {Op: unix.BPF_LD | unix.BPF_IND | sizes[size], K: p.network + at}}
}

func (p *parser) headerLenToX() cbpf.Instruction {
	return cbpf.Instruction{Op: unix.BPF_LDX | unix.BPF_MSH | unix.BPF_B, K: p.network}
}

func equal(at, size, want uint32) condition { return test(load(at, size), unix.BPF_JEQ, want) }

// matchBytes compares an even number of bytes, under a mask unless that is nil.
func matchBytes(at uint32, want, mask []byte) condition {
	if mask == nil {
		mask = slices.Repeat([]byte{0xff}, len(want))
	}
	var words []condition
	for i := 0; i < len(want); i += 4 {
		size := min(len(want)-i, 4)
		var value, bits uint32
		for j := range size {
			value, bits = value<<8|uint32(want[i+j]), bits<<8|uint32(mask[i+j])
		}
		code := load(at+uint32(i), uint32(size))
		if uint64(bits) != 1<<(8*size)-1 {
			code = append(code, cbpf.Instruction{Op: unix.BPF_ALU | unix.BPF_AND, K: bits})
		}
		if bits != 0 {
			words = append(words, test(code, unix.BPF_JEQ, value))
		}
	}
	return and(words...)
}

func (p *parser) etherType(want uint32) condition { return equal(p.network-2, 2, want) }

func (p *parser) carries(protocol string) condition {
	if etherType, ok := etherTypes[protocol]; ok {
		return p.etherType(etherType)
	}
	return p.ipProtocol(onlyOver[protocol], ipProtocols[protocol])
}

// ipProtocol tests "ip", "ip6" or both. Like tcpdump, it looks past no extension header but a fragment's.
func (p *parser) ipProtocol(version string, number uint32) condition {
	const fragment = 44
	var v4, v6 condition
	if version != "ip6" {
		v4 = and(p.carries("ip"), equal(p.network+9, 1, number))
	}
	if version != "ip" {
		v6 = and(p.carries("ip6"), or(equal(p.network+6, 1, number), and(equal(p.network+6, 1, fragment), equal(p.network+ipv6Len, 1, number))))
	}
	return or(v4, v6)
}

func (p *parser) firstFragment() condition {
	return not(test(load(p.network+6, 2), unix.BPF_JSET, 0x1fff))
}

func (q qualifiers) choose(source, destination condition) condition {
	switch q.direction {
	case "src":
		return source
	case "dst":
		return destination
	case "and":
		return and(source, destination)
	}
	return or(source, destination)
}

// value parses what follows qualifiers.
func (p *parser) value(q qualifiers) condition {
	word := strings.TrimPrefix(p.next(), `\`)
	switch {
	case word == "":
		return p.unexpected(word, "the "+q.kind)
	case q.kind == "proto":
		return p.protocol(q, word)
	case q.kind == "port" || q.kind == "portrange":
		return p.ports(q, word)
	case q.protocol == "ether" && q.kind == "host":
		address := p.mac(word)
		return q.choose(matchBytes(6, address, nil), matchBytes(0, address, nil))
	}
	return p.addresses(q, word)
}

func (p *parser) protocol(q qualifiers, word string) condition {
	names, most := ipProtocols, uint32(0xff)
	if q.protocol == "ether" {
		names, most = etherTypes, 0xffff
	}
	number, named := names[word]
	if !named {
		number = p.number(word, most)
	}
	switch {
	case q.direction != "" || !slices.Contains([]string{"", "ether", "ip", "ip6"}, q.protocol):
		return p.fail(`only "ether", "ip" or "ip6" can precede "proto"`)
	case q.protocol != "ether":
		return p.ipProtocol(q.protocol, number)
	case number <= 1500 || number == 0x809b || number == 0x80f3: // for which tcpdump reads LLC headers
		return p.unexpected(word, "an EtherType other than AppleTalk's")
	}
	return p.etherType(number)
}

func (p *parser) mac(word string) []byte {
	groups := strings.FieldsFunc(word, func(r rune) bool { return strings.ContainsRune(":-.", r) })
	if len(groups) == 6 {
		for i, group := range groups {
			groups[i] = strings.Repeat("0", max(2-len(group), 0)) + group
		}
		word = strings.Join(groups, ":")
	}
	address, err := net.ParseMAC(word)
	if err != nil || len(address) != 6 {
		p.unexpected(word, "an Ethernet address")
	}
	return address
}

// address also returns the mask. Of a network, it takes the first bytes alone, as in 192.168.
func (p *parser) address(word string, network bool) (address, mask []byte) {
	missing := 0
	if network && !strings.Contains(word, ":") && (word != "0" || p.peek(0) == "/") {
		missing = max(3-strings.Count(word, "."), 0)
	}
	parsed, err := netip.ParseAddr(word + strings.Repeat(".0", missing))
	if err != nil {
		p.unexpected(word, "an IP address (names are not looked up)")
	}
	return parsed.AsSlice(), net.CIDRMask(parsed.BitLen()-8*missing, parsed.BitLen())
}

func (p *parser) addresses(q qualifiers, word string) condition {
	address, mask := p.address(word, q.kind == "net")
	if p.take("/") != "" {
		mask = net.CIDRMask(int(p.number(p.next(), uint32(8*len(address)))), 8*len(address))
	} else if len(address) == 4 && p.take("mask") != "" {
		mask, _ = p.address(p.next(), true)
	}
	if !slices.Equal(net.IP(address).Mask(mask), address) {
		return p.fail("%.80s has bits set beyond its mask; write the address of the network", word)
	}
	var matches []condition
	for _, h := range []struct {
		protocol            string
		size                int
		source, destination uint32
	}{{"ip", 4, 12, 16}, {"arp", 4, 14, 24}, {"rarp", 4, 14, 24}, {"ip6", 16, 8, 24}} {
		if h.size == len(address) && (q.protocol == "" || q.protocol == h.protocol) {
			matches = append(matches, and(p.carries(h.protocol), q.choose(matchBytes(p.network+h.source, address, mask), matchBytes(p.network+h.destination, address, mask))))
		}
	}
	if matches == nil {
		return p.fail(`%s has no such address as %.80s; write "%[1]s and %[3]s %.80[2]s"`, q.protocol, word, q.kind)
	}
	return or(matches...)
}

func (p *parser) ports(q qualifiers, word string) condition {
	protocols := []string{"tcp", "udp", "sctp"}
	if q.protocol != "" && !slices.Contains(protocols, q.protocol) {
		return p.fail(`%s has no ports; write "%[1]s and %s %.80s"`, q.protocol, q.kind, word)
	}
	low, high, only := p.portRange(q.kind, word)
	if only != "" && q.protocol != "" && only != q.protocol {
		return p.fail("%.80s is a port of %s; write its number, %d", word, only, low)
	}
	var v4, v6 []condition
	for _, name := range protocols {
		if (q.protocol == "" || q.protocol == name) && (only == "" || only == name) {
			v4, v6 = append(v4, equal(p.network+9, 1, ipProtocols[name])), append(v6, equal(p.network+6, 1, ipProtocols[name]))
		}
	}
	within := func(port []cbpf.Instruction) condition {
		if low == high {
			return test(port, unix.BPF_JEQ, low)
		}
		return and(test(port, unix.BPF_JGE, low), not(test(nil, unix.BPF_JGT, high)))
	}
	return or(and(p.carries("ip"), or(v4...), p.firstFragment(), q.choose(within(p.loadTransport(0, 2)), within(p.loadTransport(2, 2)))),
		and(p.carries("ip6"), or(v6...), q.choose(within(load(p.network+ipv6Len, 2)), within(load(p.network+ipv6Len+2, 2)))))
}

// portRange also returns the protocol of a name that /etc/services has for only one.
func (p *parser) portRange(kind, word string) (low, high uint32, only string) {
	if from, to, found := strings.Cut(word, "-"); found && kind == "portrange" {
		a, errA := strconv.ParseUint(from, 10, 16)
		b, errB := strconv.ParseUint(to, 10, 16)
		if errA != nil || errB != nil {
			p.unexpected(word, "a range of port numbers, such as 6000-6008")
		}
		return uint32(min(a, b)), uint32(max(a, b)), ""
	}
	if word[0] >= 'a' && kind == "port" {
		files := net.Resolver{PreferGo: true}
		tcp, _ := files.LookupPort(context.Background(), "tcp", word) // 0 if it is unknown
		udp, _ := files.LookupPort(context.Background(), "udp", word)
		switch {
		case tcp != 0 && tcp == udp:
			return uint32(tcp), uint32(tcp), ""
		case tcp != 0:
			return uint32(tcp), uint32(tcp), "tcp"
		case udp != 0:
			return uint32(udp), uint32(udp), "udp"
		}
	}
	port := p.number(word, 0xffff)
	return port, port, ""
}
