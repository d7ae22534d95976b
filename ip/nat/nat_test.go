package nat

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/ip/conntrack"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/net/null"
	"github.com/gopmd/gopmd/sim/testnet"
)

func TestMapping(t *testing.T) {
	r := newRig(t, Config{})
	for _, f := range []frame{{From: ":4001"}, {From: ":123"}, {From: ":4001", Flags: packet.TCPSyn}} {
		f.To = server
		first, second := r.out(r.a, f), r.out(r.b, f)
		wanted, got := netip.MustParseAddrPort(public+f.From).Port(), netip.MustParseAddrPort(second.From).Port()
		if first.From != public+f.From || got == wanted || got%2 != 1 || (got < 1024) != (wanted < 1024) {
			t.Errorf("two hosts' port %d became %s and %s", wanted, first.From, second.From)
		}
		if f.To = stranger; r.out(r.b, f).From != second.From {
			t.Error("the mapping depends on the peer")
		}
		for r.world.Queue = range 2 {
			r.world.Send(first.Reply("a"), second.Reply("b"))
			r.a.Expect(frame{From: server, To: "10.0.0.2" + f.From, TTL: 63, Payload: "a"})
			r.b.Expect(frame{From: server, To: "10.0.0.3" + f.From, Payload: "b"})
		}
	}
	for _, id := range []uint16{0, 7} {
		ping := frame{To: "203.0.113.5", ICMP: testnet.Ping, PingID: id, Seq: 9}
		r.world.Send(r.out(r.a, ping).Reply("a"), r.out(r.b, ping).Reply("b"))
		if a, b := r.a.Expect(frame{ICMP: testnet.Pong, Seq: 9, Payload: "a"}), r.b.Expect(frame{Payload: "b"}); a.PingID != id || b.PingID != id {
			t.Errorf("identifier %d came back as %d and %d", id, a.PingID, b.PingID)
		}
	}
	r.Advance(312 * time.Second)
	r.expectEmpty()
}

func TestFiltering(t *testing.T) {
	r := newRig(t, Config{Reserved: []uint16{500}})
	sent := r.out(r.a, frame{From: ":4000", To: server})
	r.dropped(r.world, frame{From: stranger, To: sent.From}, "nat_unsolicited")
	r.dropped(r.world, frame{From: "203.0.113.5:54", To: sent.From}, "nat_unsolicited")
	r.dropped(r.world, frame{From: server, To: sent.From, Flags: packet.TCPSyn}, "nat_unsolicited")
	r.dropped(r.world, frame{From: server, To: "10.0.0.2:4000"}, "nat_unsolicited")
	r.dropped(r.a, frame{From: "198.51.100.1:1", To: server}, "nat_spoofed")
	r.dropped(r.b, sent.Reply("from inside"), "nat_spoofed")
	r.dropped(r.a, frame{To: "203.0.113.5", Protocol: 47, Payload: "a tunnel's"}, "nat_unsupported")
	r.dropped(r.a, frame{From: ":1", To: server, Flags: packet.TCPRst}, "nat_invalid")
	if r.out(r.a, frame{From: ":500", To: server}).From == public+":500" {
		t.Error("a reserved port was given out")
	}
	r.world.Send(frame{From: server, To: public + ":500"})
	r.world.Expect(frame{ICMP: testnet.PortUnreachable})

	// Packets that were refused keep nothing alive.
	r.Advance(4 * time.Minute)
	r.dropped(r.world, frame{From: "10.0.0.2:4000", To: server}, "nat_unsolicited")
	r.Advance(72 * time.Second)
	r.expectEmpty()
}

func TestOpenFiltering(t *testing.T) {
	r := newRig(t, Config{Open: true})
	r.world.Send(frame{From: stranger, To: r.out(r.a, frame{From: ":4000", To: server}).From})
	r.out(r.a, r.a.Expect(frame{From: stranger, To: "10.0.0.2:4000"}).Reply("hello"))
	r.dropped(r.world, frame{From: stranger, To: public + ":4001"}, "nat_unsolicited")
	r.Advance(312 * time.Second)
	r.expectEmpty()
}

func TestOneBurstOpensOneConnection(t *testing.T) {
	r, f := newRig(t, Config{}), frame{From: ":1", To: server, Flags: packet.TCPSyn}
	r.a.Send(f, f, frame{From: ":1", To: server, Flags: packet.TCPRst})
	if got := len(r.world.Receive()); got != 3 || r.Count("nat_connections_opened") != 1 {
		t.Errorf("%d packets of 3 passed, in %d connections", got, r.nat.Connections())
	}
}

func TestPortsRunOut(t *testing.T) {
	var config Config
	for port := 1024; port < 65534; port++ {
		config.Reserved = append(config.Reserved, uint16(port))
	}
	r := newRig(t, config)
	if even, odd := r.out(r.a, frame{From: ":2000", To: server}), r.out(r.a, frame{From: ":2002", To: server}); even.From != public+":65534" || odd.From != public+":65535" {
		t.Errorf("the last ports were %s and %s", even.From, odd.From)
	}
	r.refused(frame{From: ":2004", To: server}, "nat_no_port")
	r.out(r.a, frame{From: ":2000", To: stranger})
	r.Advance(312 * time.Second)
	r.out(r.a, frame{From: ":2004", To: server})
}

func TestFullTable(t *testing.T) {
	r := newRig(t, Config{Forwards: webServer, Tracking: conntrack.Config{Connections: 2, UDP: time.Second}})
	r.out(r.a, frame{From: ":1", To: server})
	kept := r.out(r.a, frame{From: ":2", To: server})
	r.refused(frame{From: ":3", To: server}, "nat_table_full")
	r.dropped(r.world, frame{From: server, To: public + ":8080", Flags: packet.TCPSyn}, "nat_table_full")
	r.world.Send(kept.Reply(""))
	r.a.Expect(frame{To: ":2"})
	r.Advance(13 * time.Second)
	r.out(r.a, frame{From: ":3", To: server})
	r.Advance(13 * time.Second)
	r.expectEmpty()
}

func TestForwardingAndHairpins(t *testing.T) {
	r := newRig(t, Config{Forwards: webServer})
	r.world.Send(frame{From: server, To: public + ":8080", Flags: packet.TCPSyn})
	if got := r.out(r.b, r.b.Expect(frame{From: server, To: "10.0.0.3:80"}).Reply("")); got.From != public+":8080" {
		t.Errorf("the server answered from %s", got.From)
	}
	r.dropped(r.world, frame{From: server, To: public + ":8080"}, "nat_unsolicited")
	r.dropped(r.world, frame{From: "10.0.0.2:1", To: public + ":8080", Flags: packet.TCPSyn}, "nat_spoofed")

	for _, f := range []frame{{From: ":5000", To: public + ":8080", Flags: packet.TCPSyn}, {From: ":5000", To: r.out(r.b, frame{From: ":80", To: server}).From}} {
		r.a.Send(f)
		got := r.b.Expect(frame{From: public + ":5000", To: "10.0.0.3:80"})
		r.b.Send(got.Reply("back"), frame{To: public, ICMP: testnet.PortUnreachable, Quote: &got})
		r.a.Expect(frame{From: f.To, To: "10.0.0.2:5000", Payload: "back"})
		r.a.Expect(frame{From: public, ICMP: testnet.PortUnreachable, Quote: &frame{From: "10.0.0.2:5000", To: f.To}})
	}
	r.Advance(312 * time.Second)
	r.expectEmpty()
}

func TestICMPErrors(t *testing.T) {
	r := newRig(t, Config{})
	for _, f := range []frame{{From: ":4000", To: server}, {From: ":4000", To: server, Flags: packet.TCPSyn}, {To: "203.0.113.5", ICMP: testnet.Ping, PingID: 7}} {
		r.out(r.b, f) // so that a's port changes
		sent, own := r.out(r.a, f), f
		own.From = "10.0.0.2" + f.From
		r.world.Send(frame{To: public, ICMP: testnet.TooBig, MTU: 1400, Quote: &sent})
		r.a.Expect(frame{From: "192.0.2.254", ICMP: testnet.TooBig, MTU: 1400, Quote: &own})

		reply := sent.Reply("reply")
		r.world.Send(reply)
		got := r.a.Expect(frame{Payload: "reply"})
		r.b.Send(frame{To: "203.0.113.5", ICMP: testnet.HostUnreachable, Quote: &got}) // as a router inside
		r.world.Expect(frame{From: public, ICMP: testnet.HostUnreachable, Quote: &reply})

		f.TTL, reply.TTL = 1, 1 // for the NAT's own errors
		r.a.Send(f)
		r.a.Expect(frame{From: "10.0.0.1", ICMP: testnet.TimeExceeded, Quote: &own})
		r.world.Send(reply)
		r.world.Expect(frame{From: public, ICMP: testnet.TimeExceeded, Quote: &reply})

		damaged := testnet.Build(t, frame{SourceMAC: r.world.MAC, DestinationMAC: r.Port(1).MAC(), From: "192.0.2.254", To: public, ICMP: testnet.TooBig, Quote: &sent})
		damaged[len(damaged)-1]++
		r.Port(1).Send(0, damaged)
		r.a.ExpectNothing()
	}
	r.dropped(r.a, frame{To: "203.0.113.5", ICMP: testnet.PortUnreachable, Quote: &frame{From: server, To: "10.0.0.2:9"}}, "nat_invalid")
	r.dropped(r.world, frame{To: public, ICMP: testnet.PortUnreachable, Quote: &frame{From: public + ":9", To: server}}, "no_service")
}

// fragments cuts a datagram in two, and returns the last first.
func fragments(t *testing.T, f frame) []frame {
	body := string(testnet.Build(t, f)[packet.EthernetLen+packet.IPv4Len:])
	return []frame{
		{From: f.From, To: f.To, FragmentID: 5, FragmentOffset: 1480, Payload: body[1480:]},
		{From: f.From, To: f.To, FragmentID: 5, MoreFragments: true, Payload: body[:1480]},
	}
}

func TestFragments(t *testing.T) {
	r, payload := newRig(t, Config{}), strings.Repeat("0123456789", 200)
	pass := func(from, to *testnet.Host, sent, want frame) uint16 {
		t.Helper()
		sent.Payload, want.Payload = payload, payload
		for queue, f := range fragments(t, sent) {
			from.Queue = queue
			from.Send(f)
			r.Settle()
		}
		pieces := fragments(t, want)
		id := to.Expect(frame{MoreFragments: true, Payload: pieces[1].Payload}).FragmentID
		return to.Expect(frame{FragmentID: id, FragmentOffset: 1480, Payload: pieces[0].Payload}).FragmentID
	}
	first := pass(r.a, r.world, frame{From: "10.0.0.2:1", To: server}, frame{From: public + ":1", To: server})
	if first == pass(r.b, r.world, frame{From: "10.0.0.3:2", To: server}, frame{From: public + ":2", To: server}) {
		t.Error("the server would mix two hosts' fragments")
	}
	pass(r.world, r.a, frame{From: server, To: public + ":1"}, frame{From: server, To: "10.0.0.2:1"})
}

func TestChecksumsAndLargeSegments(t *testing.T) {
	r := newRig(t, Config{})
	for field, f := range map[int]frame{6: {}, 16: {Flags: packet.TCPAck}} {
		f.From, f.To, f.Payload = ":4000", server, strings.Repeat("x", 900)
		r.received = nil
		r.out(r.b, f)
		for _, size := range []int{0, 300} {
			r.received = func(b mbuf.Buf) {
				if ip := packet.IPv4(b.Bytes()[packet.EthernetLen:]); b.Len() > 900 {
					be.PutUint16(ip.Payload()[field:], packet.PseudoHeaderSum(ip.Source(), ip.Destination(), ip.Protocol(), len(ip.Payload())))
					b.SetUnfinishedChecksum(packet.EthernetLen+packet.IPv4Len, field)
					b.SetSegmentSize(uint16(size))
				}
			}
			r.a.Send(f)
			sent := r.world.Receive() // which checks the checksums
			r.world.Send(sent[0].Reply(f.Payload))
			if got, want := r.a.Receive(), 1+size/150; len(sent) != want || len(got) != want {
				t.Errorf("%d frames went out and %d came in, want %d", len(sent), len(got), want)
			}
		}
	}
}

func TestUDPChecksumsOfZero(t *testing.T) {
	to := translationTo(netip.MustParseAddrPort(public+":1"), netip.MustParseAddrPort(server))
	original := testnet.Build(t, frame{From: "10.0.0.2:2", To: server})[packet.EthernetLen:]
	for checksum := range 1 << 16 {
		ip := packet.IPv4(append([]byte(nil), original...))
		be.PutUint16(ip.Payload()[6:], uint16(checksum))
		if to.rewrite(ip, ip.Payload(), false); (packet.UDP(ip.Payload()).Checksum() == 0) != (checksum == 0) {
			t.Fatalf("%#x became %#x", checksum, packet.UDP(ip.Payload()).Checksum())
		}
	}
}

func TestBadConfigurations(t *testing.T) {
	rt := porttest.Runtime(t, "net_null0", "net_null1")
	h, err := newHost(rt)
	testenv.Must(t, err)
	defer h.Close()
	for want, config := range map[string]Config{
		"forwarded twice": {Forwards: append(webServer, webServer...)},
		"reserved too":    {Forwards: webServer, Reserved: []uint16{8080}},
		"no host inside":  {Forwards: []Forward{{packet.ProtocolUDP, 53, netip.MustParseAddrPort(server)}}},
		"TCP or UDP":      {Forwards: []Forward{{}}},
	} {
		_, err := New(rt, h, withDefaults(config))
		testenv.WantError(t, err, want)
	}
}

func TestNothingAllocates(t *testing.T) {
	rt := porttest.Runtime(t, "net_null0", "net_null1")
	h, err := newHost(rt)
	testenv.Must(t, err)
	defer h.Close()
	n, err := New(rt, h, withDefaults(Config{}))
	testenv.Must(t, err)
	build := func(link int, f frame) []byte {
		f.DestinationMAC = h.Ports()[link].Info().MAC
		return testnet.Build(t, f)
	}
	hello := func(from, to string) []byte {
		return packet.NeighbourMessage{SenderAddr: netip.MustParseAddr(from), SenderMAC: packet.MAC{2}, TargetAddr: netip.MustParseAddr(to)}.AppendFrame(nil)
	}
	var rounds [][2][][]byte
	for port := 1; port <= 21; port++ {
		inside, outside := fmt.Sprint("10.0.0.2:", port), fmt.Sprint(public, ":", port)
		pieces := fragments(t, frame{From: inside, To: server, Payload: strings.Repeat("x", 2000)})
		rounds = append(rounds, [2][][]byte{
			{hello("10.0.0.2", "10.0.0.1"), build(0, frame{From: inside, To: server}), build(0, frame{From: inside, To: server, TTL: 1}), build(0, pieces[0]), build(0, pieces[1])},
			{hello("192.0.2.254", public), build(1, frame{From: server, To: outside}), build(1, frame{From: stranger, To: outside}),
				build(1, frame{From: server, To: public, ICMP: testnet.PortUnreachable, Quote: &frame{From: outside, To: server}})},
		})
	}
	var allocations float64
	testenv.Must(t, h.Run(t.Context(), func(w *host.Worker) error {
		if w.EAL().Index() > 0 {
			return nil
		}
		var burst [8]mbuf.Buf
		allocations = testing.AllocsPerRun(len(rounds)-1, func() {
			for link, frames := range rounds[0] {
				for i, f := range frames {
					burst[i], _ = w.Cache().Alloc()
					w.Cache().Write(burst[i], f)
				}
				local, transit := w.Input(link, burst[:len(frames)])
				w.Refuse(n.Forward(w, local, transit))
			}
			rounds = rounds[1:]
		})
		return nil
	}))
	if allocations != 0 || n.Connections() != 21 {
		t.Errorf("%v allocations for each of %d connections", allocations, n.Connections())
	}
}

// Whatever comes, no inside address leaves, no buffer leaks, and every port is given back.
func FuzzNAT(f *testing.F) {
	query := frame{From: "10.0.0.2:4000", To: server}
	reply := frame{From: server, To: public + ":4000"}
	for i, seed := range []frame{
		query, reply, {From: "10.0.0.2:1", To: public + ":8080", Flags: packet.TCPSyn},
		{From: server, To: public, ICMP: testnet.TooBig, Quote: &frame{From: reply.To, To: server}},
		{From: "10.0.0.2", To: server, ICMP: testnet.PortUnreachable, Quote: &frame{From: server, To: query.From}},
	} {
		f.Add(uint8(i), testnet.Build(f, seed)[packet.EthernetLen:])
	}
	f.Fuzz(func(t *testing.T, link uint8, data []byte) {
		r := newRig(t, Config{Forwards: webServer, Tracking: conntrack.Config{Transitory: 1, UDP: 1, ICMP: 1}})
		r.out(r.a, query)
		port := r.Port(int(link % 2))
		raw := testnet.Build(t, frame{DestinationMAC: port.MAC(), EtherType: packet.EtherTypeIPv4, Payload: string(data[:min(len(data), 1500)])})
		packet.IPv4(raw[packet.EthernetLen:]).FillChecksum()
		port.Send(0, raw)
		for _, out := range r.world.ReceiveBytes() {
			if source := packet.IPv4(out[packet.EthernetLen:]).Source(); source.String() != public {
				t.Errorf("a packet left from %v", source)
			}
		}
		r.Advance(13 * time.Second)
		r.expectEmpty()
	})
}
