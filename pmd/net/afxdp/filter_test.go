package afxdp

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
)

func be16(v uint16) []byte { return binary.BigEndian.AppendUint16(nil, v) }

// ether returns a frame; all but the last of the types are tags.
func ether(payload []byte, types ...uint16) []byte {
	data := frame(12, 0)
	for _, tag := range types[:len(types)-1] {
		data = slices.Concat(data, be16(tag), be16(7))
	}
	return slices.Concat(data, be16(types[len(types)-1]), payload)
}

func ip4(protocol byte, optionWords int, fragment uint16, payload []byte) []byte {
	header := make([]byte, 20+4*optionWords)
	header[0], header[9] = 0x45+byte(optionWords), protocol
	copy(header[6:], be16(fragment))
	return append(header, payload...)
}

func ip6(next byte, rest ...[]byte) []byte {
	header := make([]byte, 40)
	header[0], header[6] = 0x60, next
	return append(header, slices.Concat(rest...)...)
}

func extension(next, units byte) []byte {
	return append([]byte{next, units}, make([]byte, 6+8*int(units))...)
}

func ports(source, destination uint16) []byte {
	return slices.Concat(be16(source), be16(destination), make([]byte, 16))
}

func TestFilter(t *testing.T) {
	const v4, v6, tcp, udp = 0x0800, 0x86dd, 6, 17
	dns := ports(9, 53)
	frames := map[string][]byte{
		"arp":        ether(make([]byte, 28), 0x0806),
		"taggedARP":  ether(make([]byte, 28), 0x8100, 0x0806),
		"icmp":       ether(ip4(1, 0, 0, dns), v4),
		"udp":        ether(ip4(udp, 0, 0x4000, dns), v4),
		"tcp":        ether(ip4(tcp, 0, 0, dns), v4),
		"reply":      ether(ip4(udp, 0, 0, ports(53, 9)), v4),
		"below":      ether(ip4(tcp, 0, 0, ports(9, 4999)), v4),
		"lowest":     ether(ip4(tcp, 0, 0, ports(9, 5000)), v4),
		"highest":    ether(ip4(tcp, 0, 0, ports(9, 5099)), v4),
		"above":      ether(ip4(tcp, 0, 0, ports(9, 5100)), v4),
		"options":    ether(ip4(udp, 10, 0, dns), v4),
		"qinq":       ether(ip4(udp, 0, 0, dns), 0x88a8, 0x8100, v4),
		"oldQinQ":    ether(ip4(udp, 0, 0, dns), 0x9100, 0x8100, v4),
		"first":      ether(ip4(udp, 0, 0x2000, dns), v4),
		"later":      ether(ip4(udp, 0, 1, dns), v4),
		"cut":        ether(ip4(udp, 0, 0, dns[:3]), v4),
		"headerless": ether(nil, v4),
		"udp6":       ether(ip6(udp, dns), 0x8100, v6),
		"extended6":  ether(ip6(0, extension(60, 0), extension(43, 2), extension(udp, 1), dns), v6),
		"fragment6":  ether(ip6(0, extension(44, 0), extension(udp, 0), dns), v6),
	}
	l := newLab(t, netlab.VethOptions{})
	a := l.open("a", ethdev.Config{})
	longest := strings.Repeat(",filter_port=7", 255) + strings.Repeat(",filter_proto=6", 256) + strings.Repeat(",filter_ethertype=ipv4", 256)
	for keys, names := range map[string]string{
		"filter_ethertype=ARP":                          "arp taggedARP",
		"filter_ethertype=0x86dd,filter_ethertype=2054": "udp6 extended6 fragment6 arp taggedARP",
		"filter_proto=udp":                              "udp reply options qinq oldQinQ first later cut udp6 extended6 fragment6",
		"filter_proto=udp,filter_ethertype=ipv6":        "udp6 extended6 fragment6",
		"filter_port=53":                                "udp tcp options qinq oldQinQ udp6 extended6",
		"filter_port=53,filter_proto=tcp,mode=skb":      "tcp",
		"filter_port=5000 - 5099,filter_port=9":         "lowest highest reply",
		"filter_port=53" + longest:                      "tcp",
	} {
		b := l.open("b,"+keys, ethdev.Config{})
		wanted := strings.Fields(names)
		for name, data := range frames {
			// A frame that matches follows, so nothing depends on waiting.
			marker := append(slices.Clone(frames[wanted[0]]), 0xff)
			a.send(0, data, marker)
			buf := b.receive(0)
			taken := !slices.Equal(pooltest.Bytes(buf), marker)
			if b.cache.Free(buf); taken {
				b.expect(0, marker)
			}
			if taken != slices.Contains(wanted, name) {
				t.Errorf("%.60s: %s taken: %v", keys, name, taken)
			}
		}
		b.close()
	}
}
