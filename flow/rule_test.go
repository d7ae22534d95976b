package flow_test

import (
	"encoding/hex"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/testing/flowtest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

var (
	isIPv4, isIPv6 = flow.Is(packet.EtherTypeIPv4), flow.Is(packet.EtherTypeIPv6)
	isTCP, isUDP   = flow.Is(packet.ProtocolTCP), flow.Is(packet.ProtocolUDP)
	is53           = flow.Is[uint16](53)
)

func outer(h flow.Headers) flow.Match { return flow.Match{Outer: h} }

func prefix(text string) flow.Field[netip.Addr] { return flow.Prefix(netip.MustParsePrefix(text)) }

func TestInvalidRules(t *testing.T) {
	matching := func(h flow.Headers) flow.Rule { return flow.Rule{Match: outer(h)} }
	for want, rule := range map[string]flow.Rule{
		"priority 65536":           {Priority: flow.MaxPriority + 1},
		"Place(3)":                 {Place: 3},
		"a dropped packet":         {Drop: true, Mark: 1},
		"mark 16777200":            {Mark: flow.MaxMark + 1},
		"513 queues":               {Queues: make([]int, flow.MaxQueues+1)},
		"queue -1":                 {Queues: []int{0, -1}},
		"RSS has no queues":        {HashFields: packet.HashAll},
		"RSS fields":               {Queues: []int{0, 1}, HashFields: 1 << 30},
		"key of 3 bytes":           {Queues: []int{0, 1}, HashKey: []byte{1, 2, 3}},
		"VNI 16777216":             {Match: flow.Match{VNI: flow.Is[uint32](1 << 24)}},
		"only in UDP to port 4789": {Match: flow.Match{VXLAN: true, Outer: flow.Headers{EtherType: isIPv4, DstPort: is53}}},
		"inner headers: ports":     {Match: flow.Match{Outer: flow.Headers{EtherType: isIPv4}, Inner: flow.Headers{EtherType: isIPv4, DstPort: is53}}},
		"VLAN id 4096":             matching(flow.Headers{VLAN: flow.VLANID(4096)}),
		"tag kind 4":               matching(flow.Headers{Tag: 4}),
		"untagged frame":           matching(flow.Headers{Tag: flow.TagNone, VLAN: flow.VLANID(1)}),
		"match the tag instead":    matching(flow.Headers{EtherType: flow.Is(packet.EtherTypeVLAN)}),
		"TTL has the value 1":      matching(flow.Headers{EtherType: isIPv4, TTL: flow.Field[uint8]{Value: 1}}),
		"give a valid address":     matching(flow.Headers{Src: flow.Addr(netip.Addr{})}),
		"another IP version":       matching(flow.Headers{Src: prefix("198.18.0.0/15"), Dst: prefix("::/0")}),
		"need an EtherType":        matching(flow.Headers{Protocol: isUDP}),
		"extension header":         matching(flow.Headers{EtherType: isIPv6, Protocol: flow.Is[packet.Protocol](44)}),
		"TCP flags need":           matching(flow.Headers{EtherType: isIPv4, Protocol: isUDP, TCPFlags: flow.Is(packet.TCPFin)}),
		"ICMP type or code":        matching(flow.Headers{EtherType: isIPv6, Protocol: flow.Is(packet.ProtocolICMP), ICMPType: flow.Is[uint8](8)}),
		"not matched in fragments": matching(flow.Headers{EtherType: isIPv4, Protocol: isUDP, DstPort: is53, Fragment: flow.Fragmented(true)}),
	} {
		_, err := rule.Canonical()
		testenv.WantError(t, err, want)
	}
}

func TestCanonicalIsStableAndSharesNothing(t *testing.T) {
	g := flowtest.New(1)
	g.Queues = 4
	for _, rule := range g.Rules(500) {
		again, err := rule.Canonical()
		if err != nil || !reflect.DeepEqual(again, rule) {
			t.Fatalf("%+v became %+v, %v", rule, again, err)
		}
		if len(rule.Queues) > 1 && (&again.Queues[0] == &rule.Queues[0] || &again.HashKey[0] == &rule.HashKey[0]) {
			t.Fatal("the copy shares memory")
		}
	}
}

func TestMeaning(t *testing.T) {
	const (
		macs  = "020000000002 020000000001 "
		addr4 = " c6120001 c6120002 "
		ipv4  = "0800 4500 0000 0000 4000 4011 0000" + addr4
		udp   = "0400 0035 0008 0000 "
		addr6 = " 20010002000000000000000000000001 20010002000000000000000000000002 "
		skip  = "3c00 0000 0000 0000 " // a destination header before another
		last  = "1100 0000 0000 0000 "
		vxlan = ipv4 + "0400 12b5 0000 0000 0000 0000 000007 00 "
	)
	udp4, udp6 := flow.Headers{EtherType: isIPv4, Protocol: isUDP}, flow.Headers{EtherType: isIPv6, Protocol: isUDP}
	dns4, dns6 := udp4, udp6
	dns4.DstPort, dns6.DstPort = is53, is53
	matches := map[string]flow.Match{
		"ipv4": outer(flow.Headers{EtherType: isIPv4}), "net": outer(flow.Headers{Src: prefix("198.18.0.0/15")}),
		"udp4": outer(udp4), "dns4": outer(dns4), "udp6": outer(udp6), "dns6": outer(dns6),
		"untagged": outer(flow.Headers{Tag: flow.TagNone}), "vlan10": outer(flow.Headers{VLAN: flow.VLANID(10)}),
		"service10": outer(flow.Headers{Tag: flow.Tag8021AD, VLAN: flow.VLANID(10)}),
		"fragment6": outer(flow.Headers{EtherType: isIPv6, Fragment: flow.Fragmented(true)}),
		"syn":       outer(flow.Headers{EtherType: isIPv4, Protocol: isTCP, TCPFlags: flow.Field[packet.TCPFlags]{Value: 2, Mask: 2}}),
		"vni7":      {Outer: udp4, VNI: flow.Is[uint32](7)}, "innerDNS": {Outer: udp4, Inner: dns4},
	}
	for name, c := range map[string]struct{ frame, want string }{
		"plain":               {ipv4 + udp, "untagged ipv4 net udp4 dns4"},
		"tagged":              {"8100 e00a" + ipv4 + udp, "vlan10 ipv4 net udp4 dns4"},
		"two tags":            {"88a8 000a 8100 000b" + ipv4 + udp, "service10 ipv4 net udp4 dns4"},
		"the second tag":      {"8100 000b 8100 000a" + ipv4 + udp, "ipv4 net udp4 dns4"},
		"three tags":          {"8100 000a 8100 000a 8100 000a" + ipv4 + udp, "vlan10"},
		"type 0x9100":         {"9100 000a" + ipv4 + udp, "untagged"},
		"options":             {"0800 4600 0000 0000 0000 4011 0000" + addr4 + "01010101" + udp, "untagged ipv4 net udp4 dns4"},
		"options cut":         {"0800 4600 0000 0000 0000 4011 0000" + addr4 + "0101", "untagged ipv4"},
		"the wrong version":   {"0800 6500 0000 0000 0000 4011 0000" + addr4 + udp, "untagged ipv4"},
		"first fragment":      {"0800 4500 0000 0000 2000 4011 0000" + addr4 + udp, "untagged ipv4 net udp4"},
		"UDP cut":             {ipv4 + "0400 0035 0008 00", "untagged ipv4 net udp4"},
		"SYN and ACK":         {"0800 4500 0000 0000 0000 4006 0000" + addr4 + udp + "00000000 5012 0000 00000000", "untagged ipv4 net syn"},
		"TCP cut":             {"0800 4500 0000 0000 0000 4006 0000" + addr4 + udp + "00000000 5012 0000 000000", "untagged ipv4 net"},
		"eight extensions":    {"86dd 60000000 0000 0040" + addr6 + strings.Repeat(skip, 7) + last + udp, "untagged udp6 dns6"},
		"nine extensions":     {"86dd 60000000 0000 0040" + addr6 + strings.Repeat(skip, 8) + last + udp, "untagged"},
		"an IPv6 fragment":    {"86dd 60000000 0000 2c40" + addr6 + "1100 0001 00000007" + udp, "untagged udp6 fragment6"},
		"VXLAN":               {vxlan + macs + ipv4 + udp, "untagged ipv4 net udp4 vni7 innerDNS"},
		"VXLAN with no frame": {vxlan, "untagged ipv4 net udp4 vni7"},
		"another port":        {strings.Replace(vxlan, "12b5", "2118", 1) + macs + ipv4 + udp, "untagged ipv4 net udp4"},
	} {
		frame, err := hex.DecodeString(strings.ReplaceAll(macs+c.frame, " ", ""))
		testenv.Must(t, err)
		for key, m := range matches {
			if got, want := m.Matches(frame), strings.Contains(" "+c.want+" ", " "+key+" "); got != want {
				t.Errorf("%s: %s matches: %t", name, key, got)
			}
		}
	}
}

func TestLowestPriorityAndThenFirstWins(t *testing.T) {
	rules := []flow.Rule{{Priority: 2}, {Match: outer(flow.Headers{EtherType: isIPv4})}, {Priority: 1}, {Priority: 1}}
	if frame := make([]byte, 60); flow.Winner(rules, frame) != 2 || flow.Winner(rules[1:2], frame) != -1 {
		t.Error("the wrong rule won")
	}
}
