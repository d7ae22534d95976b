package mlx5_test

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/packet"
)

// mlx5Core is the module, told not to fill a cache with thousands of keys.
const mlx5Core = "mlx5_core prof_sel=0"

var wireMAC, wireAddr = packet.MAC{2, 0, 0, 0, 0, 0xfe}, netip.MustParseAddr("192.0.2.254")

// peerModel returns a model for another driver. The test fails if the model
// refuses a command or objects to a request, for that driver is right.
func peerModel(t *testing.T, profile string) *mlx5model.Model {
	t.Helper()
	return peerModelOf(t, mlx5model.Config{Profile: profile})
}

func peerModelOf(t *testing.T, config mlx5model.Config) *mlx5model.Model {
	t.Helper()
	m, err := mlx5model.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { wantNoObjections(t, m) })
	return m
}

func wantNoObjections(t *testing.T, m *mlx5model.Model) {
	t.Helper()
	for _, c := range m.Trace() {
		if c.Failed() {
			t.Errorf("the model with address %v refused %v", m.MAC(), c)
		}
	}
	if errs := m.Errors(); len(errs) > 0 {
		t.Errorf("the model with address %v objects: %q", m.MAC(), errs[:min(len(errs), 10)])
	}
}

func wantNothingLeft(t *testing.T, m *mlx5model.Model) {
	t.Helper()
	if left := m.Abandoned(); len(left)+len(m.Objects())+m.FirmwarePages() > 0 {
		t.Errorf("after unbinding, the model had %v, and has %v and %d pages", left, m.Objects(), m.FirmwarePages())
	}
}

// wireDatagram returns a frame with a flow and contents of its own.
func wireDatagram(to packet.MAC, size int, serial uint16) []byte {
	frame := make([]byte, size)
	ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: to, Source: wireMAC, Type: packet.EtherTypeIPv4})
	udp := packet.UDP(packet.IPv4(ip).Encode(packet.IPv4Fields{Source: wireAddr, Destination: wireAddr.Prev(), Protocol: packet.ProtocolUDP, TTL: 64}))
	payload, random := udp.Encode(packet.UDPFields{SourcePort: serial, DestinationPort: 9}), rand.New(rand.NewPCG(uint64(serial), 1))
	for i := range payload {
		payload[i] = byte(random.Uint32())
	}
	udp.FillChecksum(wireAddr, wireAddr.Prev())
	return frame
}

// checkMACSwap requires that every frame sent to a guest comes back intact, with
// its addresses swapped. There are enough to wrap every ring several times.
func checkMACSwap(t *testing.T, g *guest.Guest, m *mlx5model.Model, longest int) {
	t.Helper()
	const rounds, burst = 60, 50
	for round := range rounds {
		var want, got [][]byte
		for i := range burst {
			serial := round*burst + i
			frame := wireDatagram(m.MAC(), 60+serial*37%[]int{100, 1455, longest - 59}[round%3], uint16(serial))
			m.Inject(frame)
			packet.Ethernet(frame).SwapAddresses()
			want = append(want, frame)
		}
		for deadline := time.Now().Add(time.Minute); len(got) < burst; time.Sleep(time.Millisecond) {
			got = append(got, slices.DeleteFunc(m.Sent(), func(f []byte) bool { return packet.MAC(f) != wireMAC })...)
			if time.Now().After(deadline) {
				t.Fatalf("round %d: %d of %d frames came back\n%s", round, len(got), burst, g.Output())
			}
		}
		slices.SortFunc(want, bytes.Compare) // queues overtake each other
		slices.SortFunc(got, bytes.Compare)
		if !slices.EqualFunc(got, want, bytes.Equal) {
			t.Fatalf("round %d: the frames came back changed", round)
		}
	}
}

// answerPings makes the wire a host that answers ARP and echo requests.
func answerPings(m *mlx5model.Model) {
	m.SetPeer(func(frame []byte) {
		reply := packet.Ethernet(slices.Clone(frame))
		arp, ip := packet.ARP(reply.Payload()), packet.IPv4(reply.Payload())
		switch {
		case reply.Type() == packet.EtherTypeARP && arp.Valid() && arp.TargetAddr() == wireAddr:
			arp.Encode(packet.ARPFields{
				Operation: packet.ARPReply, SenderMAC: wireMAC, SenderAddr: wireAddr, TargetMAC: arp.SenderMAC(), TargetAddr: arp.SenderAddr(),
			})
		case reply.Type() == packet.EtherTypeIPv4 && ip.Valid() && ip.Protocol() == packet.ProtocolICMP && ip.Destination() == wireAddr:
			echo, asker := packet.ICMP(ip.Payload()), ip.Source()
			if !ip.ChecksumValid() || !echo.ChecksumValid(asker, wireAddr) {
				return
			}
			ip.SetSource(wireAddr)
			ip.SetDestination(asker)
			echo.SetType(packet.ICMPEchoReply)
			echo.FillChecksum(wireAddr, asker)
		default:
			return
		}
		reply.SetDestination(reply.Source())
		reply.SetSource(wireMAC)
		m.Inject(reply)
	})
}

func wantInOutput(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(output, text) {
			t.Errorf("no %q in:\n%s", text, output)
		}
	}
}
