package afpacket_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/proto/vnet"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/afpacket"
)

func ipv6Frame(protocol packet.Protocol, payload []byte) []byte {
	header := make(packet.IPv6, packet.IPv6Len)
	header[0], header[6] = 0x60, byte(protocol)
	header.SetPayloadLen(uint16(len(payload)))
	return slices.Concat(addresses, []byte{0x86, 0xdd}, header, payload)
}

// A tap takes a frame of any length, so this needs no SCTP in the kernel.
func TestMergedSCTPIsCutAndKeepsItsPlace(t *testing.T) {
	r := newRig(t)
	write := r.addTap(1500)
	port := r.open("iface=tap", 1)
	unfinished, _ := binary.Append([]byte{unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, 0}, binary.NativeEndian, []uint16{0, 0, packet.EthernetLen + packet.IPv6Len, 8})
	var want [][]byte
	for i, chunks := range []int{1, 40, 2, 1} {
		merged := make([]byte, 12)
		for n := range chunks {
			sctp := slices.Concat(make([]byte, 12), []byte{0, 3, 4, 0}, pooltest.Noise(n, 1020))
			merged = append(merged, sctp[12:]...)
			binary.LittleEndian.PutUint32(sctp[8:], crc32.Checksum(sctp, crc32.MakeTable(crc32.Castagnoli)))
			want = append(want, ipv6Frame(packet.ProtocolSCTP, sctp))
		}
		write(unfinished, ipv6Frame(packet.ProtocolSCTP, merged))
		for _, asItIs := range [][]byte{frame(600, byte(i)), want[0], frame(60, byte(i))} {
			write(make([]byte, vnet.Len), asItIs)
			want = append(want, asItIs)
		}
	}
	r.expect(port.rx[0], want...)
}

func TestFilterLosesNoFrameWhoseHeadersLeadPastItsEnd(t *testing.T) {
	r := newRig(t)
	a, b := r.open("iface=a", 1), r.open("iface=b", 1)
	for units := range 256 {
		// Destination options, and then a tunnel if they end in time.
		payload := append([]byte{byte(packet.ProtocolIPv6), byte(units)}, bytes.Repeat([]byte{0x60}, 458)...)
		f := ipv6Frame(60, payload)
		r.send(a, f)
		r.expect(b.rx[0], f)
	}
}

func TestWindowOfLargeSegmentsOutlastsASmallSocketBuffer(t *testing.T) {
	afpacket.LimitBuffers(t, 212992) // the default of rmem_max in Linux 6.12
	r := newRigWith(t, 1500, mbuf.PoolConfig{Size: 4096})
	a, b := r.open("iface=a", 1), r.open("iface=b", 1)
	var want [][]byte
	for i := range 64 {
		headers := make([]byte, packet.IPv4Len+packet.TCPLen)
		headers[0], headers[9], headers[packet.IPv4Len+12] = 0x45, byte(packet.ProtocolTCP), 5<<4
		want = append(want, slices.Concat(addresses, []byte{8, 0}, headers, pooltest.Noise(i, 65000)), frame(60, byte(i)))
		testenv.Must(t, r.writeSegment(want[2*i], 1400))
		r.send(a, want[2*i+1])
	}
	r.expect(b.rx[0], want...)
}
