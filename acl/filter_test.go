package acl_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/acl"
	"github.com/gopmd/gopmd/internal/testing/classbench"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

func frame(protocol packet.Protocol, source, destination string) []byte {
	return classbench.Header{Source: netip.MustParseAddrPort(source), Destination: netip.MustParseAddrPort(destination), Protocol: protocol}.Frame()
}

func ExampleFilter() {
	const deny, allow = 0, 1
	filter, err := acl.NewFilter([]acl.FilterRule{
		{Source: netip.MustParsePrefix("10.9.0.0/16"), Result: deny},
		{Protocol: packet.ProtocolTCP, DestinationPorts: acl.Port(443), Result: allow},
		{Source: netip.MustParsePrefix("10.0.0.0/8"), DestinationPorts: acl.PortRange(5000, 5999), Result: allow},
	})
	if err != nil {
		panic(err)
	}
	fmt.Println(filter.Lookup(frame(packet.ProtocolTCP, "[2001:db8::1]:40000", "[2001:db8::2]:443")))
	fmt.Println(filter.Lookup(frame(packet.ProtocolTCP, "10.9.0.1:40000", "192.0.2.1:443")))
	// Output:
	// 1
	// 0
}

func TestFilterReadsEachKindOfPacket(t *testing.T) {
	const none, ssh, lowPort, network, tcp, other = 0, 1, 2, 3, 4, 5
	filter, err := acl.NewFilter([]acl.FilterRule{
		{Result: other, Priority: 1},
		{Protocol: packet.ProtocolTCP, DestinationPorts: acl.Port(22), Result: ssh},
		{SourcePorts: acl.PortRange(0, 9), Result: lowPort},
		{Destination: netip.MustParsePrefix("0.0.0.0/1"), Result: network},
		{Protocol: packet.ProtocolTCP, Result: tcp},
	})
	testenv.Must(t, err)
	v4, v6 := frame(packet.ProtocolTCP, "192.0.2.1:999", "192.0.2.2:22"), frame(packet.ProtocolTCP, "[::1]:999", "[::2]:22")
	with := func(frame []byte, at int, bytes ...byte) []byte {
		return slices.Concat(frame[:at], bytes, frame[at+len(bytes):])
	}
	extended := func(kind byte, header ...byte) []byte {
		return slices.Insert(with(v6, 19, v6[19]+byte(len(header)), kind), 54, header...)
	}
	cases := []struct {
		name  string
		frame []byte
		want  uint32
	}{
		{"IPv4", v4, ssh},
		{"IPv6", v6, ssh},
		{"two tags", slices.Insert(slices.Clone(v4), 12, 0x88, 0xa8, 0, 1, 0x81, 0, 0, 2), ssh},
		{"IPv4 options", slices.Insert(with(v4, 14, 0x46, 0, 0, v4[17]+4), 34, 1, 1, 1, 1), ssh},
		{"IPv4 authenticated", slices.Insert(with(with(v4, 17, v4[17]+8), 23, 51), 34, 6, 0, 0, 0, 0, 0, 0, 0), ssh},
		{"IPv6 options", extended(60, 6, 0, 1, 4, 0, 0, 0, 0), ssh},
		{"first IPv4 fragment", with(v4, 20, 0x20), ssh},
		{"later IPv4 fragment", with(v4, 21, 1), tcp},
		{"first IPv6 fragment", extended(44, 6, 0, 0, 1, 0, 0, 0, 0), ssh},
		{"later IPv6 fragment", extended(0, 44, 0, 1, 4, 0, 0, 0, 0, 6, 0, 0, 8, 0, 0, 0, 0), tcp},
		{"port 0", frame(packet.ProtocolSCTP, "[::1]:0", "[::2]:22"), lowPort},
		{"ICMP has no ports", frame(packet.ProtocolICMP, "192.0.2.1:0", "192.0.2.2:0"), other},
		{"IPv4 network", frame(packet.ProtocolUDP, "192.0.2.1:99", "127.255.0.1:22"), network},
		{"not that network in IPv6", frame(packet.ProtocolUDP, "[::1]:99", "[::2]:22"), other},
		{"no payload", with(with(v4, 17, 20), 23, 59)[:34], other},
		{"no IPv6 payload", with(v6, 19, 0, 59)[:54], other},
		{"cut in the ports", v4[:37], none},
		{"ports in the padding", with(v4, 17, 22), none},
		{"cut in an extension", extended(60, 6, 9, 0, 0, 0, 0, 0, 0), none},
		{"wrong version", with(v4, 14, 0x55), none},
		{"ARP", with(v4, 12, 8, 6), none},
		{"runt", v4[:5], none},
	}
	cache := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{}))
	var bufs []mbuf.Buf
	for _, c := range slices.Repeat(cases, 7) {
		bufs = append(bufs, pooltest.Packet(t, cache, c.frame))
	}
	defer cache.Free(bufs...)
	results := slices.Repeat([]uint32{99}, len(bufs))
	if n := testing.AllocsPerRun(3, func() { filter.LookupBurst(bufs, results); filter.Lookup(v6) }); n != 0 {
		t.Errorf("lookups allocate %v times", n)
	}
	for i, got := range results {
		if c := cases[i%len(cases)]; got != c.want || filter.Lookup(c.frame) != c.want {
			t.Errorf("%s: %d in a burst and %d alone, want %d", c.name, got, filter.Lookup(c.frame), c.want)
		}
	}
}

func TestFilterRefusesBadRules(t *testing.T) {
	for want, r := range map[string]acl.FilterRule{
		"different IP versions": {Source: netip.MustParsePrefix("10.0.0.0/8"), Destination: netip.MustParsePrefix("::/0")},
		"no valid length":       {Source: netip.PrefixFrom(netip.IPv4Unspecified(), 33)},
		"Unmap":                 {Source: netip.MustParsePrefix("::ffff:10.0.0.0/104")},
		"from 2 to 1 is empty":  {SourcePorts: acl.PortRange(2, 1)},
		"have ports":            {Protocol: packet.ProtocolICMP, DestinationPorts: acl.Port(0)},
		"looks past":            {Protocol: packet.ProtocolAH},
	} {
		_, err := acl.NewFilter([]acl.FilterRule{{}, r})
		testenv.WantError(t, err, "rule 1", want)
	}
}

func BenchmarkFilter(b *testing.B) {
	for _, ipv6 := range []bool{false, true} {
		load := classbench.Generate(classbench.Firewall, ipv6, 1000, 4096)
		filter, err := acl.NewFilter(load.FilterRules())
		testenv.Must(b, err)
		cache := pooltest.Cache(b, pooltest.New(b, mbuf.PoolConfig{Size: 8192}))
		var bufs []mbuf.Buf
		for _, h := range load.Trace {
			bufs = append(bufs, pooltest.Packet(b, cache, h.Frame()))
		}
		b.Run(fmt.Sprint("ipv6=", ipv6), func(b *testing.B) {
			results := make([]uint32, 32)
			for i := 0; i < b.N; i += len(results) {
				filter.LookupBurst(bufs[i%len(bufs):][:len(results)], results)
			}
		})
		cache.Free(bufs...)
	}
}
