package table

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

// flowFrame has gopacket build a frame that ends with its ports. An elaborate
// one has a VLAN tag, and an IPv4 option or an IPv6 extension header.
func flowFrame(t testing.TB, protocol packet.Protocol, source, destination string, elaborate bool) []byte {
	from, to := netip.MustParseAddrPort(source), netip.MustParseAddrPort(destination)
	payload := gopacket.Payload{byte(from.Port() >> 8), byte(from.Port()), byte(to.Port() >> 8), byte(to.Port())}
	var ip gopacket.SerializableLayer
	kind := layers.EthernetTypeIPv4
	if from.Addr().Is4() {
		v4 := &layers.IPv4{Version: 4, Protocol: layers.IPProtocol(protocol), SrcIP: from.Addr().AsSlice(), DstIP: to.Addr().AsSlice()}
		if ip = v4; elaborate {
			v4.Options = []layers.IPv4Option{{OptionType: 148, OptionLength: 4, OptionData: []byte{0, 0}}}
		}
	} else {
		v6 := &layers.IPv6{Version: 6, NextHeader: layers.IPProtocol(protocol), SrcIP: from.Addr().AsSlice(), DstIP: to.Addr().AsSlice()}
		if ip, kind = v6, layers.EthernetTypeIPv6; elaborate {
			v6.NextHeader, payload = layers.IPProtocolIPv6Destination, append([]byte{byte(protocol), 7: 0}, payload...)
		}
	}
	out := gopacket.NewSerializeBuffer()
	testenv.Must(t, gopacket.SerializeLayers(out, gopacket.SerializeOptions{FixLengths: true}, ip, payload))
	length := packet.EthernetLen + len(out.Bytes()) // without the padding that gopacket will add
	if elaborate {
		testenv.Must(t, (&layers.Dot1Q{VLANIdentifier: 5, Type: kind}).SerializeTo(out, gopacket.SerializeOptions{}))
		kind, length = layers.EthernetTypeDot1Q, length+packet.VLANLen
	}
	mac := make(net.HardwareAddr, 6)
	testenv.Must(t, (&layers.Ethernet{SrcMAC: mac, DstMAC: mac, EthernetType: kind}).SerializeTo(out, gopacket.SerializeOptions{}))
	return out.Bytes()[:length]
}

func TestFlowKeyOfFrames(t *testing.T) {
	seen := map[FlowKey]bool{}
	for _, ends := range [][2]string{
		{"192.0.2.1:40000", "198.51.100.200:80"},
		{"[::ffff:192.0.2.1]:40000", "[::ffff:198.51.100.200]:80"},
		{"[2001:db8::1]:65535", "[2001:db8:1::2]:1"},
	} {
		from, to := netip.MustParseAddrPort(ends[0]), netip.MustParseAddrPort(ends[1])
		for _, protocol := range []packet.Protocol{packet.ProtocolTCP, packet.ProtocolUDP, packet.ProtocolSCTP} {
			for _, elaborate := range []bool{false, true} {
				frame := flowFrame(t, protocol, ends[0], ends[1], elaborate)
				key, ok := FlowKeyOf(frame)
				if !ok || key.Source() != from || key.Destination() != to || key.Protocol() != protocol {
					t.Errorf("%v, protocol %d: got %v, %v", ends, protocol, key, ok)
				}
				if key != FlowKeyFrom(protocol, from, to) || key.Reverse() != FlowKeyFrom(protocol, to, from) {
					t.Errorf("%v or its reverse %v differs from the key made of its parts", key, key.Reverse())
				}
				seen[key] = true
				for n := range frame {
					if key, ok := FlowKeyOf(frame[:n]); ok {
						t.Errorf("%d of %d bytes gave %v", n, len(frame), key)
					}
				}
			}
		}
	}
	if len(seen) != 9 {
		t.Errorf("9 flows have %d keys", len(seen))
	}
}

func TestFlowKeyWithoutPorts(t *testing.T) {
	key, ok := FlowKeyOf(flowFrame(t, packet.ProtocolICMP, "192.0.2.1:7", "192.0.2.2:7", false))
	if want := "192.0.2.1:0 > 192.0.2.2:0 protocol 1"; !ok || key.String() != want {
		t.Errorf("got %v, %v, want %s", key, ok, want)
	}

	v4 := flowFrame(t, packet.ProtocolUDP, "192.0.2.1:7", "192.0.2.2:7", false)
	v4[packet.EthernetLen+7] = 1 // the fragment's offset
	v6 := flowFrame(t, packet.ProtocolUDP, "[2001:db8::1]:7", "[2001:db8::2]:7", true)
	ip := v6[packet.EthernetLen+packet.VLANLen:]
	ip[6], ip[packet.IPv6Len+2] = byte(layers.IPProtocolIPv6Fragment), 1
	for name, frame := range map[string][]byte{"IPv4 fragment": v4, "IPv6 fragment": v6, "not IP": make([]byte, 64)} {
		if key, ok := FlowKeyOf(frame); ok {
			t.Errorf("%s: got %v", name, key)
		}
	}
}

func TestFlowKeySurvivesLinuxsVariations(t *testing.T) {
	const ipAt = packet.EthernetLen
	for _, c := range []struct {
		from, to                    string
		lengthAt, nextAt, headerLen int
	}{
		{"192.0.2.1:4000", "192.0.2.2:80", 2, 9, packet.IPv4Len},
		{"[2001:db8::1]:4000", "[2001:db8::2]:80", 4, 6, packet.IPv6Len},
	} {
		plain := flowFrame(t, packet.ProtocolTCP, c.from, c.to, false)
		with := func(kind packet.Protocol, extension []byte, stated bool) []byte {
			frame := slices.Insert(slices.Clone(plain), ipAt+c.headerLen, extension...)
			frame[ipAt+c.nextAt] = byte(kind)
			if frame[ipAt+c.lengthAt+1] += byte(len(extension)); !stated {
				frame[ipAt+c.lengthAt+1] = 0
			}
			return frame
		}
		frames := map[string][]byte{
			"BIG TCP":       with(packet.ProtocolTCP, nil, false),
			"authenticated": with(packet.ProtocolAH, []byte{6, 4, 23: 0}, true),
			"old outer tag": slices.Insert(slices.Clone(plain), 12, 0x91, 0, 0, 1, 0x81, 0, 0, 2),
		}
		if c.headerLen == packet.IPv6Len {
			frames["jumbo"] = with(0, []byte{6, 0, 0xc2, 4, 0, 2, 0, 0}, false)
		}
		want := FlowKeyFrom(packet.ProtocolTCP, netip.MustParseAddrPort(c.from), netip.MustParseAddrPort(c.to))
		for name, frame := range frames {
			if key, ok := FlowKeyOf(frame); !ok || key != want {
				t.Errorf("%s: got %v, %v, want %v", name, key, ok, want)
			}
			if key, ok := FlowKeyOf(frame[:len(frame)-5]); ok {
				t.Errorf("%s, cut short: got %v", name, key)
			}
		}
	}
}

// FuzzFlowKeyOf requires a key that its own parts make again, that padding does
// not change, and whose addresses and ports are those that gopacket finds.
func FuzzFlowKeyOf(f *testing.F) {
	for _, elaborate := range []bool{false, true} {
		for _, protocol := range []packet.Protocol{packet.ProtocolTCP, packet.ProtocolUDP, packet.ProtocolICMP} {
			f.Add(flowFrame(f, protocol, "192.0.2.1:4000", "192.0.2.2:80", elaborate))
			f.Add(flowFrame(f, protocol, "[2001:db8::1]:4000", "[2001:db8::2]:80", elaborate))
		}
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		key, ok := FlowKeyOf(frame)
		if !ok {
			return
		}
		padded, _ := FlowKeyOf(slices.Concat(frame, []byte{1, 2, 3, 4}))
		if key != padded || key != FlowKeyFrom(key.Protocol(), key.Source(), key.Destination()) || key.Reverse() != FlowKeyFrom(key.Protocol(), key.Destination(), key.Source()) {
			t.Fatalf("the key is %v, reversed %v, and with padding %v", key, key.Reverse(), padded)
		}
		theirs := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default)
		if theirs.ErrorLayer() != nil || theirs.NetworkLayer() == nil {
			return
		}
		if from, to := theirs.NetworkLayer().NetworkFlow().Endpoints(); !slices.Equal(from.Raw(), key.Source().Addr().AsSlice()) || !slices.Equal(to.Raw(), key.Destination().Addr().AsSlice()) {
			t.Fatalf("the key is %v, and gopacket finds %v > %v", key, from, to)
		}
		if transport := theirs.TransportLayer(); transport != nil && transport.LayerType() == layers.IPProtocol(key.Protocol()).LayerType() && key.Source().Port() != 0 {
			if flow := transport.TransportFlow(); flow.String() != fmt.Sprint(key.Source().Port(), "->", key.Destination().Port()) {
				t.Fatalf("the key is %v, and gopacket finds ports %v", key, flow)
			}
		}
	})
}
