package flow_test

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testpmd"
	"github.com/gopmd/gopmd/packet"
)

// spellings returns texts that testpmd accepts too, and the rules that they mean.
func spellings() map[string]flow.Rule {
	type headers = flow.Headers
	type field16 = flow.Field[uint16]
	ipv4, ipv6 := flow.Is(packet.EtherTypeIPv4), flow.Is(packet.EtherTypeIPv6)
	tcp, udp := flow.Is(packet.ProtocolTCP), flow.Is(packet.ProtocolUDP)
	network := func(text string) flow.Field[netip.Addr] { return flow.Prefix(netip.MustParsePrefix(text)) }
	rules := map[string]flow.Rule{
		"group 0 priority 0x10 ingress pattern end actions end": {Priority: 16},
		"ingress pattern eth / ipv4 / udp / vxlan vni is 0x123456 / eth / vlan vid is 2 / ipv6 / tcp dst is 22 / end actions drop / end": {Drop: true, Match: flow.Match{
			Outer: headers{EtherType: ipv4}, VNI: flow.Is[uint32](0x123456),
			Inner: headers{VLAN: flow.VLANID(2), EtherType: ipv6, Protocol: tcp, DstPort: flow.Is[uint16](22)},
		}},
		"ingress pattern ipv6 / udp dst is 4789 / vxlan / end actions end": {Match: flow.Match{Outer: headers{EtherType: ipv6}, VXLAN: true}},
	}
	for pattern, h := range map[string]headers{
		"void / eth":                        {},
		"eth / ipv4 / udp dst is 53":        {EtherType: ipv4, Protocol: udp, DstPort: flow.Is[uint16](53)},
		"ipv4 / udp src is 010":             {EtherType: ipv4, Protocol: udp, SrcPort: flow.Is[uint16](8)},
		"eth type is 0x0806 has_vlan is 0":  {EtherType: flow.Is(packet.EtherTypeARP), Tag: flow.TagNone},
		"eth src is 02:00:5E:10:00:01":      {SrcMAC: flow.MAC(packet.MAC{2, 0, 0x5e, 0x10, 0, 1})},
		"eth has_vlan is 1":                 {Tag: flow.Tag8021Q},
		"eth type is 0x8100 / vlan / ipv6":  {Tag: flow.Tag8021Q, EtherType: ipv6},
		"eth / vlan pcp is 5 vid is 100":    {VLAN: field16{Value: 0xa064, Mask: 0xefff}},
		"eth / vlan tci spec 7 tci mask 15": {VLAN: field16{Value: 7, Mask: 15}},
		"ipv4 src is 0xc0000201":            {Src: network("192.0.2.1/32")},
		"ipv4 src is 10.1.2.3 src prefix 8": {Src: network("10.0.0.0/8")},
		"ipv4 src spec 1.2.3.4 src mask 0":  {EtherType: ipv4},
		"ipv6 has_frag_ext is 1":            {EtherType: ipv6, Fragment: flow.Fragmented(true)},
		"ipv6 / icmp6 type is 135":          {EtherType: ipv6, Protocol: flow.Is(packet.ProtocolICMPv6), ICMPType: flow.Is[uint8](135)},
		"ipv4 / icmp code is 4":             {EtherType: ipv4, Protocol: flow.Is(packet.ProtocolICMP), ICMPCode: flow.Is[uint8](4)},

		"eth dst spec 01:00:00:00:00:00 dst mask 01:00:00:00:00:00": {DstMAC: flow.Field[packet.MAC]{Value: packet.MAC{1}, Mask: packet.MAC{1}}},
		"eth type is 0x88a8 / vlan dei is 1 inner_type is 0x806":    {Tag: flow.Tag8021AD, VLAN: field16{Value: 0x1000, Mask: 0x1000}, EtherType: flow.Is(packet.EtherTypeARP)},
		"ipv4 dst mask 255.255.0.0 dst spec 10.1.2.3":               {Dst: network("10.1.0.0/16")},
		"ipv4 dst spec 10.0.4.0 dst last 10.0.7.255":                {Dst: network("10.0.4.0/22")},
		"ipv4 tos is 0xb8 ttl is 1 proto is 132":                    {EtherType: ipv4, TOS: flow.Is[uint8](0xb8), TTL: flow.Is[uint8](1), Protocol: flow.Is(packet.ProtocolSCTP)},
		"ipv6 dst spec 2001:db8:: dst prefix 33 tc is 4 hop is 255": {Dst: network("2001:db8::/33"), TOS: flow.Is[uint8](4), TTL: flow.Is[uint8](255)},
		"ipv4 fragment_offset spec 0 fragment_offset mask 0x3fff":   {EtherType: ipv4, Fragment: flow.Fragmented(false)},
		"ipv4 proto is 6 / tcp flags spec 2 flags mask 0x12":        {EtherType: ipv4, Protocol: tcp, TCPFlags: flow.Field[packet.TCPFlags]{Value: 2, Mask: 0x12}},
		"ipv6 / tcp src spec 1024 src last 2047 src mask 0xffff":    {EtherType: ipv6, Protocol: tcp, SrcPort: field16{Value: 1024, Mask: 0xfc00}},

		"ipv4 fragment_offset spec 1 fragment_offset last 0x3fff fragment_offset mask 0x3fff": {EtherType: ipv4, Fragment: flow.Fragmented(true)},
	} {
		rules["ingress pattern "+pattern+" / end actions end"] = flow.Rule{Match: flow.Match{Outer: h}}
	}
	for actions, r := range map[string]flow.Rule{
		"count / void / drop":              {Count: true, Drop: true},
		"mark id 0 / queue index 3":        {Marked: true, Queues: []int{3}},
		"count identifier 9 / mark id 0xa": {Count: true, Mark: 10},
		"rss queues 2 0 2 end":             {Queues: []int{2, 0, 2}},
		"rss func toeplitz level 1 types ip ipv6-udp end queues 0 1 end key " + strings.Repeat("6d5a", 20) + " key_len 40": {
			Queues: []int{0, 1}, HashFields: packet.HashIPv4 | packet.HashIPv6 | packet.HashUDPv6, HashKey: packet.SymmetricRSSKey(),
		},
	} {
		rules["ingress pattern eth / end actions "+actions+" / end"] = r
	}
	return rules
}

func wantParsed(t interface{ Fatalf(string, ...any) }, text string, want flow.Rule) {
	want, invalid := want.Canonical()
	if got, err := flow.Parse(text); err != nil || invalid != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("%q:\n got %#v, %v\nwant %#v, %v", text, got, err, want, invalid)
	}
}

func TestParse(t *testing.T) {
	for text, want := range spellings() {
		wantParsed(t, text, want)
		wantParsed(t, want.String(), want)
		wantParsed(t, "\ufeff# a comment\r\n\t"+strings.ReplaceAll(strings.ToUpper(text), " / ", "\u00a0 / \\\r\n  ")+" \r\n\r\n", want)
		wantParsed(t, "# a comment\r"+strings.ReplaceAll(text, " / ", " / \\\r"), want)
	}
}

func TestRulePrintsAsTyped(t *testing.T) {
	const text = "priority 2 ingress pattern eth / vlan vid is 7 / ipv4 src spec 10.0.0.0 src prefix 8 / udp dst is 53 / end actions count / drop / end"
	if r, err := flow.Parse(text); err != nil || fmt.Sprint(r) != text {
		t.Errorf("got %v, %v", r, err)
	}
	testenv.WantText(t, flow.Rule{Priority: -1}.String(), "invalid rule", "priority -1")
}

func TestParseErrorsNameTheWord(t *testing.T) {
	pattern := func(text string) string { return "ingress pattern " + text + " / end actions drop / end" }
	actions := func(text string) string { return "ingress pattern eth / end actions " + text + " / end" }
	for text, parts := range map[string][]string{
		" ":                                  {"empty"},
		strings.Repeat(" ", 1<<16+1):         {"limit of 65536"},
		"egress pattern end":                 {`"egress" at the start`, `"ingress", "priority", "group" or "pattern"`},
		"group 1 ingress":                    {`"1" after "group"`, "group 0"},
		"priority 65536":                     {`"65536"`, "0 to 65535"},
		"pattern eth / end":                  {`stops at "end"`, `"actions"`},
		"pattern end actions drop":           {`stops at "drop"`, `"/"`},
		"pattern end actions end again":      {`"again"`, "follows the end"},
		pattern("eth / ipv4 / gre"):          {`"gre" after "ipv4 /"`, "supported item", `"vxlan"`},
		pattern("eth/ipv4"):                  {`"eth/ipv4"`, "spaces"},
		pattern("eth ipv4"):                  {`"ipv4"`, "field of eth", `or "/"`},
		pattern("ipv4 packet_id is 1"):       {`"packet_id"`, `"ttl"`},
		pattern("ipv4 dst 10.0.0.1"):         {`"10.0.0.1"`, `"is", "spec"`},
		pattern("ipv4 dst is 10.0.0.0/8"):    {`"10.0.0.0/8"`, "prefix 8"},
		pattern("ipv4 dst is 10.0.0.256"):    {`"10.0.0.256"`, "IPv4 address"},
		pattern("ipv4 dst is ::1"):           {`"::1"`, "IPv4 address"},
		pattern("ipv6 dst is 10.0.0.1"):      {`"10.0.0.1"`, "IPv6 address"},
		pattern("ipv4 dst prefix 33"):        {`"33"`, "0 to 32"},
		pattern("ipv4 dst prefix 8"):         {`"dst"`, "no value"},
		pattern("ipv4 dst spec 10.0.0.1"):    {`"dst"`, "no mask"},
		pattern("ipv4 ttl is 1 ttl is 2"):    {`"ttl" after "is 1"`, "already"},
		pattern("ipv4 ttl is 08"):            {`"08"`, "octal"},
		pattern("ipv4 ttl is -1"):            {`"-1"`, "0 to 255"},
		pattern("eth dst is 1:2:3"):          {`"1:2:3"`, "Ethernet address"},
		pattern("vlan vid is 4096"):          {`"4096"`, "0 to 4095"},
		pattern("vlan / vlan"):               {`"vlan" after "vlan /"`, "first tag"},
		pattern("ipv4 / eth"):                {`"eth"`, `cannot follow "ipv4"`},
		pattern("eth / udp"):                 {`"udp"`, `"ipv4" or "ipv6"`},
		pattern("ipv6 / icmp"):               {`"icmp"`, `"icmp6"`},
		pattern("ipv4 proto is 6 / udp"):     {`"udp"`, `"proto"`},
		pattern("eth type is 0x800 / ipv6"):  {`"ipv6"`, "contradicts"},
		pattern("eth has_vlan is 0 / vlan"):  {`"vlan"`, "contradicts"},
		pattern("ipv4 / tcp / vxlan"):        {`"vxlan"`, `"udp"`},
		pattern("ipv4 fragment_offset is 0"): {`"fragment_offset"`, "mask 0x3fff"},
		actions("jump group 1"):              {`"jump"`, "supported action", `"queue"`},
		actions("passthru"):                  {`"passthru"`, "only one rule"},
		actions("queue 1"):                   {`"1"`, `"index"`},
		actions("queue index 1 / drop"):      {`"drop"`, `"queue"`},
		actions("drop / mark id 1"):          {`"mark"`, `"drop"`},
		actions("mark id 0xffffff"):          {`"0xffffff"`, "0 to 16777199"},
		actions("rss types ip end"):          {`"rss"`, "queues 0 1 end"},
		actions("rss queues 0 1"):            {`"/"`, `"end" after the last queue`},
		actions("rss types sctp end"):        {`"sctp"`, `"ipv4-tcp"`},
		actions("rss key 6d5a"):              {`"6d5a"`, "80 hexadecimal"},
		actions("rss level 2"):               {`"2"`, "outer"},

		pattern("ipv4 / udp dst is 8472 / vxlan"):          {`"vxlan"`, "4789"},
		pattern("ipv4 / udp dst spec 1 dst last 6"):        {`"dst"`, "not one mask"},
		pattern("ipv4 / udp dst spec 7 dst last 4"):        {`"dst"`, "exchange"},
		pattern("eth type is 0x8100 has_vlan is 0"):        {`"has_vlan"`, `"type"`},
		pattern("ipv4 / udp / vxlan / ipv4 / udp / vxlan"): {`"vxlan"`, "inside a tunnel"},
	} {
		_, err := flow.Parse(text)
		testenv.WantError(t, err, parts...)
	}
}

func TestTestpmdAcceptsTheSameText(t *testing.T) {
	testenv.Slow(t, "runs testpmd")
	var script strings.Builder
	for text, rule := range spellings() {
		fmt.Fprintf(&script, "flow validate 0 %s\nflow validate 0 %v\n", text, rule)
	}
	script.WriteString("flow validate 0 ingress pattern nonsense / end actions end\n")
	file := filepath.Join(t.TempDir(), "commands")
	testenv.Must(t, os.WriteFile(file, []byte(script.String()), 0o600))
	p := testpmd.Run(t, testpmd.Options{CPU: testenv.FirstCPU(t), EAL: []string{"--vdev=net_null0"}, Args: []string{"--cmdline-file=" + file}})
	p.Stop()
	// A null port has no rules, and says so of each that was well written.
	if got, want := strings.Count(p.Output(), "Function not implemented: "), 2*len(spellings()); got != want {
		t.Errorf("testpmd understood %d rules, want %d:\n%s", got, want, p.Output())
	}
}

func drawNumber[T ~uint8 | ~uint16 | ~uint32](t *rapid.T, bits T) flow.Field[T] {
	mask := rapid.SampledFrom([]T{0, bits, T(rapid.Uint32().Draw(t, "mask")) & bits}).Draw(t, "kind")
	return flow.Field[T]{Value: T(rapid.Uint32().Draw(t, "value")) & mask, Mask: mask}
}

func drawBytes(t *rapid.T, n int) []byte {
	return rapid.SliceOfN(rapid.OneOf(rapid.Just[byte](0xff), rapid.Byte()), n, n).Draw(t, "bytes")
}

// drawLayers returns headers that go as deep as asked, from 0 for Ethernet to 2 for transport.
func drawLayers(t *rapid.T, depth int, protocols ...packet.Protocol) (h flow.Headers) {
	maybe := func() bool { return rapid.Bool().Draw(t, "used") }
	for _, f := range []*flow.Field[packet.MAC]{&h.DstMAC, &h.SrcMAC} {
		if maybe() {
			*f = flow.Field[packet.MAC]{Value: packet.MAC(drawBytes(t, 6)), Mask: packet.MAC(drawBytes(t, 6))}
		}
	}
	if h.Tag = flow.Tag(rapid.IntRange(0, 3).Draw(t, "tag")); h.Tag > flow.TagNone {
		h.VLAN = drawNumber[uint16](t, 0xffff)
	}
	if h.EtherType = drawNumber[packet.EtherType](t, 0xffff); depth == 0 {
		return h
	}
	size, icmp := 4, packet.ProtocolICMP
	if h.EtherType = flow.Is(packet.EtherTypeIPv4); maybe() {
		h.EtherType, size, icmp = flow.Is(packet.EtherTypeIPv6), 16, packet.ProtocolICMPv6
	}
	for _, f := range []*flow.Field[netip.Addr]{&h.Src, &h.Dst} {
		value, _ := netip.AddrFromSlice(drawBytes(t, size))
		if *f = flow.Prefix(netip.PrefixFrom(value, rapid.IntRange(0, 8*size).Draw(t, "bits"))); maybe() {
			f.Mask, _ = netip.AddrFromSlice(drawBytes(t, size))
		}
	}
	h.TOS, h.TTL, h.Protocol = drawNumber[uint8](t, 0xff), drawNumber[uint8](t, 0xff), drawNumber[packet.Protocol](t, 0xff)
	if depth == 1 {
		if maybe() {
			h.Fragment = flow.Fragmented(maybe())
		}
		return h
	}
	switch h.Protocol = flow.Is(rapid.SampledFrom(protocols).Draw(t, "protocol")); h.Protocol.Value {
	case packet.ProtocolICMP:
		h.Protocol, h.ICMPType, h.ICMPCode = flow.Is(icmp), drawNumber[uint8](t, 0xff), drawNumber[uint8](t, 0xff)
		return h
	case packet.ProtocolTCP:
		h.TCPFlags = drawNumber[packet.TCPFlags](t, 0xff)
	default:
	}
	h.SrcPort, h.DstPort = drawNumber[uint16](t, 0xffff), drawNumber[uint16](t, 0xffff)
	return h
}

func TestPrintedRulesParseBack(t *testing.T) {
	testenv.Seeded(t)
	rapid.Check(t, func(t *rapid.T) {
		r := flow.Rule{Priority: int(rapid.Uint16().Draw(t, "priority")), Count: rapid.Bool().Draw(t, "count")}
		r.Match.Outer = drawLayers(t, rapid.IntRange(0, 2).Draw(t, "depth"), packet.ProtocolTCP, packet.ProtocolUDP, packet.ProtocolICMP)
		if rapid.Bool().Draw(t, "tunnel") {
			r.Match = flow.Match{Outer: drawLayers(t, 2, packet.ProtocolUDP), VXLAN: true, VNI: drawNumber[uint32](t, 1<<24-1), Inner: r.Match.Outer}
			r.Match.Outer.DstPort = flow.Field[uint16]{}
		}
		if r.Drop = rapid.Bool().Draw(t, "drop"); !r.Drop {
			r.Mark, r.Marked = uint32(rapid.Uint16().Draw(t, "mark")), rapid.Bool().Draw(t, "marked")
			if r.Queues = rapid.SliceOf(rapid.IntRange(0, 1023)).Draw(t, "queues"); len(r.Queues) > 0 {
				r.HashFields, r.HashKey = drawNumber(t, packet.HashAll).Mask, drawBytes(t, rapid.IntRange(0, 1).Draw(t, "keys")*flow.HashKeyLen)
			}
		}
		if _, err := r.Canonical(); err != nil {
			t.Skip(err) // such as a protocol that is an extension header
		}
		wantParsed(t, r.String(), r)
	})
}

func FuzzParse(f *testing.F) {
	for text := range spellings() {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := flow.Parse(text); err == nil {
			wantParsed(t, r.String(), r)
		}
	})
}
