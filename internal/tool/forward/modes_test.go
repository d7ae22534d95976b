package forward

import (
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/captest"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

func TestRewritingModes(t *testing.T) {
	own, peer := portMAC(1), packet.MAC{2, 1, 2, 3, 4, 5}
	for mode, expect := range map[Mode]func([]byte) []byte{
		IO:      slices.Clone[[]byte],
		MACSwap: func(f []byte) []byte { return slices.Concat(f[6:12], f[:6], f[12:]) },
		MAC:     func(f []byte) []byte { return slices.Concat(peer[:], own[:], f[12:]) },
	} {
		t.Run(string(mode), func(t *testing.T) {
			r := newRig(t, 2, ethdev.Config{}, Config{Mode: mode, Peers: map[int]packet.MAC{1: peer}})
			plain, bare, jumbo, split, shared := pooltest.Noise(1, 60), pooltest.Noise(2, 14), pooltest.Noise(3, 9000), pooltest.Noise(4, 80), pooltest.Noise(5, 64)
			original := r.packet(shared)
			defer r.cache.Free(original)
			clone, _ := r.cache.Clone(original)
			r.inject(0, 0, r.packet(plain), r.packet(bare), r.packet(jumbo), r.packet(nil, split[:5], split[5:]), clone, r.packet(plain))
			r.start()
			captest.Equal(t, r.collect(1, 6), [][]byte{expect(plain), expect(bare), expect(jumbo), expect(split), expect(shared), expect(plain)})
			if !bytes.Equal(pooltest.Bytes(original), shared) {
				t.Error("the bytes under a clone were changed")
			}
		})
	}
}

func TestRuntsPassUnchanged(t *testing.T) {
	runts := [][]byte{pooltest.Noise(1, 1), pooltest.Noise(2, 11), pooltest.Noise(3, 13)}
	for _, mode := range []Mode{MAC, MACSwap} {
		got, _ := throughFile(t, Config{Mode: mode}, runts)
		captest.Equal(t, got, runts)
	}
}

func TestRxOnlySendsNothing(t *testing.T) {
	got, report := throughFile(t, Config{Mode: RxOnly}, [][]byte{pooltest.Noise(1, 60), pooltest.Noise(2, 5000)})
	if p := report.Ports[0]; len(got) != 0 || p.RxPackets != 2 || p.RxBytes != 5060 || p.TxDropped != 0 {
		t.Errorf("sent %d frames; counters %+v", len(got), p)
	}
}

func TestFixChecksums(t *testing.T) {
	good := serialize(t, ethernet(hostMAC, otherMAC, layers.EthernetTypeIPv4), ipv4("192.0.2.1", "192.0.2.2", layers.IPProtocolUDP),
		&layers.UDP{SrcPort: 1, DstPort: 2}, gopacket.Payload(pooltest.Noise(1, 3000)))
	bad := slices.Clone(good)
	bad[udpAt+6] ^= 0x55
	for fix, want := range map[bool][]byte{false: bad, true: good} {
		got, _ := throughFile(t, Config{FixChecksums: fix}, [][]byte{bad})
		captest.Equal(t, got, [][]byte{want})
	}
}

func TestChecksumMode(t *testing.T) {
	own, peer := portMAC(0), packet.MAC{2}
	good := serialize(t, ethernet(own[:], peer[:], layers.EthernetTypeIPv4), ipv4("192.0.2.1", "192.0.2.2", layers.IPProtocolTCP),
		&layers.TCP{SrcPort: 1, DstPort: 2}, gopacket.Payload(pooltest.Noise(1, 3000)))
	bad := slices.Clone(good)
	for _, at := range []int{0, 6, checksumAt, udpAt + 16} {
		bad[at] ^= 0x54
	}
	r := newRig(t, 1, ethdev.Config{}, Config{Mode: Checksum})
	r.inject(0, 0, r.packet(bad), r.packet(bad[:20], bad[20:]))
	r.start()
	captest.Equal(t, r.collect(0, 2), [][]byte{good, good})
}

// udpHeaders returns, from gopacket, the headers of a generated frame.
func udpHeaders(t *testing.T, from, to packet.MAC, source, destination string, sourcePort, destinationPort, length int) []byte {
	frame := serialize(t, ethernet(from[:], to[:], layers.EthernetTypeIPv4), ipv4(source, destination, layers.IPProtocolUDP),
		&layers.UDP{SrcPort: layers.UDPPort(sourcePort), DstPort: layers.UDPPort(destinationPort)}, gopacket.Payload(make([]byte, length-headersLen)))
	return append(frame[:headersLen-2], 0, 0) // no UDP checksum
}

func checkGenerated(t *testing.T, frames [][]byte, length int, headers func(i int) []byte) {
	t.Helper()
	for i, frame := range frames {
		if want := headers(i); len(frame) != length || !bytes.Equal(frame, append(want, make([]byte, length-len(want))...)) {
			t.Fatalf("frame %d has %d bytes, %.200x; want %d, %x", i, len(frame), frame, length, want)
		}
	}
}

var frameShapes = [][]int{{64}, {42}, {60}, {1514}, {9000}, {10, 20, 1, 100}}

func TestTxOnly(t *testing.T) {
	for _, segments := range frameShapes {
		traffic := Traffic{Segments: segments}
		r := newRig(t, 2, ethdev.Config{Depth: 64}, Config{Mode: TxOnly, Traffic: traffic})
		stop := r.start()
		want := udpHeaders(t, portMAC(1), packet.MAC{2, 0, 0, 0, 0, 1}, "198.18.0.1", "198.18.0.2", 9, 9, traffic.frameLen())
		checkGenerated(t, r.collect(1, 200), traffic.frameLen(), func(int) []byte { return want })
		stop()
	}
}

func TestTxOnlyWithManyFlows(t *testing.T) {
	r := newRig(t, 1, ethdev.Config{}, Config{Mode: TxOnly, Traffic: Traffic{MultiFlow: true, Ports: &packet.UDPFields{DestinationPort: 53}}})
	r.start()
	checkGenerated(t, r.collect(0, 200), 64, func(i int) []byte {
		return udpHeaders(t, portMAC(0), packet.MAC{2}, "198.18.0.1", "198.18.0.2", 0xc000+i%64<<8, 53, 64)
	})
}

// The output is far slower than the generator, which must neither skip a flow nor count a drop.
func TestFlowGenCyclesThroughDestinations(t *testing.T) {
	const flows, first = 75, 0x0afdffe0 // the checksum's carries and the address's both happen
	for _, segments := range frameShapes {
		traffic := Traffic{Segments: segments, Flows: flows, Destination: netip.MustParseAddr("10.253.255.224")}
		r := newRig(t, 1, ethdev.Config{Depth: 64}, Config{Mode: FlowGen, Burst: 50, Traffic: traffic})
		r.inject(0, 0, r.packet(pooltest.Noise(1, 60)), r.packet(pooltest.Noise(2, 60)))
		stop := r.start()
		checkGenerated(t, r.collect(0, 300), traffic.frameLen(), func(i int) []byte {
			destination := net.IP(binary.BigEndian.AppendUint32(nil, uint32(first+i%flows))).String()
			return udpHeaders(t, packet.MAC{0, 1, 2, 3, 4, 0}, packet.MAC{0, 1, 2, 3, 4, 1}, "10.254.0.0", destination, 1000, 1001, traffic.frameLen())
		})
		stop()
		if p := r.Report().Ports[0]; p.RxPackets != 2 || p.TxDropped != 0 {
			t.Errorf("segments %v: counters %+v", segments, p)
		}
	}
}

func TestGeneratedChecksumForEveryLowWord(t *testing.T) {
	var f front
	copy(f[:], udpHeaders(t, packet.MAC{}, packet.MAC{}, "255.255.255.255", "0.0.0.0", 1, 1, 64))
	packet.IPv4(f[ipAt:]).SetChecksum(0)
	sum := uint32(^packet.Checksum(f[ipAt:udpAt]))
	for low := range uint32(1 << 16) {
		if f.setDestination(0xffff0000|low, sum); !packet.IPv4(f[ipAt:]).ChecksumValid() {
			t.Fatalf("wrong checksum in %x", f[ipAt:udpAt])
		}
	}
}

func TestTxFirstSendsOneBurstAhead(t *testing.T) {
	r := newRig(t, 1, ethdev.Config{Depth: 4}, Config{TxFirst: true, Burst: 10, Retry: true})
	r.inject(0, 0, r.packet(pooltest.Noise(1, 99)))
	stop := r.start()
	frames := r.collect(0, 11)
	checkGenerated(t, frames[:10], 64, func(int) []byte {
		return udpHeaders(t, portMAC(0), packet.MAC{2}, "198.18.0.1", "198.18.0.2", 9, 9, 64)
	})
	captest.Equal(t, frames[10:], [][]byte{pooltest.Noise(1, 99)})
	testenv.Eventually(t, "the frames are counted", func() bool { return r.Report().Ports[0].TxPackets >= 11 })
	if stop(); r.Report().Ports[0].TxPackets != 11 {
		t.Errorf("counters %+v", r.Report())
	}
}
