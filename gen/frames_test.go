package gen_test

import (
	"bytes"
	"fmt"
	"maps"
	"net/netip"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/gen"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/sim/testnet"
)

// rebuild has gopacket write a frame again, with lengths and checksums of its own.
func rebuild(t *testing.T, frame []byte) (again, payload []byte) {
	p := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default)
	var parts []gopacket.SerializableLayer
	for _, layer := range p.Layers() {
		if parts = append(parts, layer.(gopacket.SerializableLayer)); layer == p.TransportLayer() {
			break
		}
	}
	transport := p.TransportLayer().(interface {
		SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
	})
	payload = p.TransportLayer().LayerPayload()
	buffer := gopacket.NewSerializeBuffer()
	testenv.Must(t, transport.SetNetworkLayerForChecksum(p.NetworkLayer()),
		gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, append(parts, gopacket.Payload(payload))...))
	return buffer.Bytes(), payload
}

func TestFramesAgreeWithGopacket(t *testing.T) {
	for variant := range 32 {
		bit := func(n int) bool { return variant>>n&1 != 0 }
		config := gen.Config{TCP: bit(0), Ports: []gen.Port{{VLAN: uint16(variant & 2)}}, Count: 48, Rate: gen.Rate{Max: true}}
		smallest, to := 64, "203.0.113.254-203.0.114.1"
		if bit(2) {
			smallest, to = 80+2*int(config.Ports[0].VLAN), "2001:db8::ffff:fffc-2001:db8::ffff:ffff"
		}
		if config.TCP {
			smallest = map[bool]int{false: 72, true: 92}[bit(2)] + 2*int(config.Ports[0].VLAN)
		}
		want := map[int]int{smallest: 48}
		if config.To = parse[gen.Addresses](t, to); !bit(3) {
			config.To.Last = netip.Addr{}
		}
		switch {
		case bit(4) && bit(3):
			config.Size.IMIX, config.FromPorts, want = true, gen.PortRange{First: 65533, Last: 65535}, map[int]int{smallest: 28, 594: 16, 1518: 4}
		case bit(4) && bit(0):
			config.Size, want = gen.Size{Min: 8999, Max: 9001}, map[int]int{8999: 16, 9000: 16, 9001: 16}
		case bit(4):
			config.Size, config.ToPorts, want = gen.Size{Min: 333}, gen.PortRange{First: 65531, Last: 65535}, map[int]int{333: 48}
		case bit(1) && bit(0):
			config.FromPorts = gen.PortRange{First: 65530, Last: 65535}
		}
		t.Run(fmt.Sprint(variant), func(t *testing.T) {
			net := testnet.New(t, testnet.Config{})
			pool, err := mbuf.NewPool(net.Runtime().Memory(), mbuf.PoolConfig{Size: 512})
			testenv.Must(t, err)
			result := startAlone(net, config, ethdev.Config{MTU: 9000, Pool: pool})
			net.Advance(time.Millisecond)
			sizes := map[int]int{}
			for _, frame := range net.Port(0).Receive() {
				if again, payload := rebuild(t, frame); !bytes.Equal(frame, again) || len(bytes.Trim(payload[14:], "\x00")) > 0 {
					t.Fatalf("sent     %.128x\ngopacket %.128x", frame, again)
				}
				sizes[len(frame)+4]++
				net.Port(0).Send(0, frame)
			}
			net.Advance(100 * time.Millisecond)
			if wantCounts(t, result.Counts, 48, 48, 0, 0); !maps.Equal(sizes, want) {
				t.Errorf("sizes %v, want %v", sizes, want)
			}
		})
	}
}

// A ring port's buffers are not blank, and its frames can be read once it has no generator.
func TestOldBytesNeverLeave(t *testing.T) {
	for _, size := range []gen.Size{{Min: 1000}, {Min: 64, Max: 5000}} {
		rt, ports := open(t, "net_ring0", ethdev.Config{})
		cache := ports[0].Pool().NewCache()
		all := make([]mbuf.Buf, ports[0].Pool().Size())
		all = all[:cache.AllocPackets(all, 0, ports[0].Pool().DataRoom())]
		for _, b := range all {
			copy(b.Bytes(), bytes.Repeat([]byte{0xee}, b.Len()))
		}
		cache.Free(all...)
		cache.Close()
		_, err := gen.Run(t.Context(), rt, ports, gen.Config{Size: size, Count: 64, Rate: gen.Rate{Max: true}})
		testenv.Must(t, err)
		cache = ports[0].Pool().NewCache()
		used := 0
		for _, b := range all[:cache.AllocPackets(all, 0, ports[0].Pool().DataRoom())] {
			if frame := b.Bytes(); frame[12] == 8 {
				length := min(14+int(frame[16])<<8+int(frame[17]), len(frame))
				if used++; bytes.Contains(frame[56:length], []byte{0xee}) {
					t.Errorf("old bytes in %x", frame[:length])
				}
			}
		}
		cache.Free(all...)
		if cache.Close(); used == 0 {
			t.Error("no frame was found")
		}
	}
}

func TestOptionsAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]gen.Rate{" 10K ": {PPS: 1e4}, "1.5 Mpps": {PPS: 1.5e6}, "2e6": {PPS: 2e6}, "100mbit": {BPS: 1e8}, "2 Gb/s": {BPS: 2e9},
		"10GBPS": {BPS: 1e10}, "9600 bits/s": {BPS: 9600}, "0.5 %": {Percent: 0.5}, "MAX": {Max: true}} {
		if got := parse[gen.Rate](t, text); got != want {
			t.Errorf("%q is %+v", text, got)
		}
	}
	if got := parse[gen.Addresses](t, " 192.0.2.8/29"); fmt.Sprint(got) != "{192.0.2.9 192.0.2.14}" {
		t.Errorf("a network's hosts are %v", got)
	}
	if got := parse[gen.Size](t, "64 - 128"); got != (gen.Size{Min: 64, Max: 128}) || !parse[gen.Size](t, "IMIX").IMIX {
		t.Errorf("sizes %v", got)
	}
	for value, texts := range map[interface{ UnmarshalText([]byte) error }][]string{
		new(gen.Rate):      {"", "0", "-1", "nan", "inf", "101%", "10MB/s", "1MBps", "1,000", "fast"},
		new(gen.Size):      {"", "0", "63", "64-", "128-64", "64-0", "20000"},
		new(gen.PortRange): {"0", "65536", "9-8", "9-0"},
		new(gen.Addresses): {"", "192.0.2.1/24", "192.0.2.9-192.0.2.1", "192.0.2.1-::2", "2001:db8::/64", "fe80::1%0"},
	} {
		for _, text := range texts {
			if value.UnmarshalText([]byte(text)) == nil {
				t.Errorf("%q is the %T %v", text, value, value)
			}
		}
	}
}
