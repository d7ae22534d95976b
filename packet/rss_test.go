package packet_test

import (
	"net/netip"
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

func newHasher(t fataler, key []byte, fields packet.HashFields) *packet.Hasher {
	h, err := packet.NewHasher(key, fields)
	equal(t, "NewHasher", err, nil)
	return h
}

// The verification suite of Microsoft's RSS specification.
func TestMicrosoftVectors(t *testing.T) {
	for _, v := range []struct {
		source, destination string
		addresses, ports    uint32
	}{
		{"66.9.149.187:2794", "161.142.100.80:1766", 0x323e8fc2, 0x51ccc178},
		{"199.92.111.2:14230", "65.69.140.83:4739", 0xd718262a, 0xc626b0ea},
		{"24.19.198.95:12898", "12.22.207.184:38024", 0xd2d0a5de, 0x5c2b394a},
		{"38.27.205.30:48228", "209.142.163.6:2217", 0x82989176, 0xafc7327f},
		{"153.39.163.191:44251", "202.188.127.2:1303", 0x5d1809c5, 0x10e828a2},
		{"[3ffe:2501:200:1fff::7]:2794", "[3ffe:2501:200:3::1]:1766", 0x2cc18cd5, 0x40207d3d},
		{"[3ffe:501:8::260:97ff:fe40:efab]:14230", "[ff02::1]:4739", 0x0f0c461c, 0xdde51bbf},
		{"[3ffe:1900:4545:3:200:f8ff:fe21:67cf]:44251", "[fe80::200:f8ff:fe21:67cf]:38024", 0x4b61e985, 0x02d1feef},
	} {
		from, to := netip.MustParseAddrPort(v.source), netip.MustParseAddrPort(v.destination)
		ip, tcp, udp := packet.HashIPv4, packet.HashTCPv4, packet.HashUDPv4
		if from.Addr().Is6() {
			ip, tcp, udp = packet.HashIPv6, packet.HashTCPv6, packet.HashUDPv6
		}
		expect := func(what string, frame []byte, fields packet.HashFields, want uint32) {
			got, ok := newHasher(t, packet.DefaultRSSKey(), fields).Frame(frame)
			if got != want || ok != (want != 0) {
				t.Errorf("%s, %s, fields %#x: %#x, %v, want %#x", v.source, what, fields, got, ok, want)
			}
		}
		for _, ports := range []packet.HashFields{tcp, udp} {
			s := plain(ports == udp, 64)
			s.source, s.from, s.destination, s.to = from.Addr(), from.Port(), to.Addr(), to.Port()
			for _, fragment := range s.fragments(t, 4) {
				expect("fragment", fragment, packet.HashAll, v.addresses)
				expect("fragment", fragment, ports, 0)
			}
			if atomic := s.fragments(t, 4)[0]; from.Addr().Is6() {
				atomic[packet.EthernetLen+packet.IPv6Len+3] = 0
				expect("atomic fragment", atomic, packet.HashAll, v.addresses)
			}
			for s.tags = range 3 {
				s.options = s.tags == 1
				frame, start := s.frame(t)
				expect("whole", frame, packet.HashAll, v.ports)
				expect("whole", frame, ports, v.ports)
				expect("whole", frame, packet.HashAll&^ports, v.addresses)
				expect("whole", frame, packet.HashAll&^ports&^ip, 0)
				expect("cut in the ports", frame[:start+3], packet.HashAll, v.addresses)
				expect("cut in the addresses", frame[:33], packet.HashAll, 0)
			}
		}
	}
}

func TestSymmetricKey(t *testing.T) {
	testenv.Seeded(t)
	h := newHasher(t, packet.SymmetricRSSKey(), packet.HashAll)
	rapid.Check(t, func(t *rapid.T) {
		s := drawSpec(t)
		s.nextHop = netip.Addr{}
		there, _ := s.frame(t)
		s.source, s.destination, s.from, s.to = s.destination, s.source, s.to, s.from
		back, _ := s.frame(t)
		a, ok := h.Frame(there)
		b, _ := h.Frame(back)
		equal(t, "both ways alike", ok && a == b, true)
	})
}

func TestNewHasherRefusals(t *testing.T) {
	_, err := packet.NewHasher(make([]byte, 39), packet.HashAll)
	equal(t, "short key refused", err != nil, true)
	_, err = packet.NewHasher(make([]byte, 52), packet.HashAll+1)
	equal(t, "unknown field refused", err != nil, true)
}
