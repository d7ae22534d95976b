package vdpa_test

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
)

// encodeFlow writes the headers of a frame as long as b, and returns its payload.
// Flows differ in a port if the protocol has one, and else in an address.
func encodeFlow(b []byte, version int, protocol packet.Protocol, flow uint16) []byte {
	host := byte(1)
	if protocol != packet.ProtocolTCP && protocol != packet.ProtocolUDP {
		host = byte(flow)
	}
	if version == 4 {
		b = packet.Ethernet(b).Encode(packet.EthernetFields{Type: packet.EtherTypeIPv4})
		b = packet.IPv4(b).Encode(packet.IPv4Fields{
			Source: netip.AddrFrom4([4]byte{198, 18, 0, host}), Destination: netip.AddrFrom4([4]byte{198, 19, 0, 0}), Protocol: protocol,
		})
	} else {
		b = packet.Ethernet(b).Encode(packet.EthernetFields{Type: packet.EtherTypeIPv6})
		b = packet.IPv6(b).Encode(packet.IPv6Fields{
			Source: netip.AddrFrom16([16]byte{0xfd, 15: host}), Destination: netip.AddrFrom16([16]byte{0xfd, 1}), NextHeader: protocol,
		})
	}
	switch protocol {
	case packet.ProtocolTCP:
		return packet.TCP(b).Encode(packet.TCPFields{SourcePort: flow, DestinationPort: 9})
	case packet.ProtocolUDP:
		return packet.UDP(b).Encode(packet.UDPFields{SourcePort: flow, DestinationPort: 9})
	}
	return b
}

// receive has a frame arrive, and returns the ring that holds it.
func (f *frontEnd) receive(r *rig, frame []byte) (ring int) {
	before := [4]uint16{0: f.used(0), 2: f.used(2)}
	for i := 0; i < 4; i += 2 { // one buffer, which every slot names
		f.rings[i].Desc[0] = virtio.SplitDesc{Addr: virtio.LE64(high + uint64(i)<<12), Len: virtio.LE32(2048), Flags: virtio.LE16(virtio.DescWrite)}
		barrier.StoreRelease16(&f.rings[i].Avail.Index, virtio.LE16(before[i]+1))
		f.kicks[i].Signal()
	}
	r.Inject(frame)
	testenv.Eventually(f.t, "the frame arrives", func() bool { return f.used(0) != before[0] || f.used(2) != before[2] })
	if f.used(2) != before[2] {
		ring = 2
	}
	if !bytes.HasPrefix(f.memory[half+ring<<12+12:], frame) {
		f.t.Fatalf("ring %d holds another frame", ring)
	}
	return ring
}

const flows = 32

// spread returns each flow's ring, and how many flows each ring has.
func (f *frontEnd) spread(r *rig, version int, protocol packet.Protocol) (rings [flows]int, counts [4]int) {
	for flow := range rings {
		frame := make([]byte, 100)
		encodeFlow(frame, version, protocol, uint16(flow)*37)
		rings[flow] = f.receive(r, frame)
		counts[rings[flow]]++
	}
	return rings, counts
}

func TestRSSSpreadsEachKindOfFlow(t *testing.T) {
	onEachFirmware(t, func(t *testing.T, profile string) {
		r, f := newRig(t, mlx5model.Config{Profile: profile}), newFrontEnd(t)
		f.pairs = 2
		f.connect(r)
		defer f.leave(r)
		const experimental = 253
		for _, version := range []int{4, 6} {
			for _, protocol := range []packet.Protocol{packet.ProtocolTCP, packet.ProtocolUDP, experimental} {
				if _, counts := f.spread(r, version, protocol); min(counts[0], counts[2]) < flows/4 {
					t.Errorf("IPv%d, protocol %d: the rings got %v", version, protocol, counts)
				}
			}
		}
		if ring := f.receive(r, payload(0)); ring != 0 {
			t.Errorf("a frame that is not IP went to ring %d", ring)
		}
	})
}

func TestDisabledReceiveRingLeavesItsFlowsToTheOther(t *testing.T) {
	onEachFirmware(t, func(t *testing.T, profile string) {
		r, f := newRig(t, mlx5model.Config{Profile: profile}), newFrontEnd(t)
		f.pairs = 2
		f.connect(r)
		defer f.leave(r)
		both, _ := f.spread(r, 4, packet.ProtocolUDP)
		for _, ring := range []uint32{2, 0} {
			f.enable(ring, 0)
			if _, counts := f.spread(r, 4, packet.ProtocolUDP); counts[ring] != 0 {
				t.Errorf("with ring %d disabled, the rings got %v", ring, counts)
			}
			f.enable(ring, 1)
			if again, _ := f.spread(r, 4, packet.ProtocolUDP); again != both {
				t.Errorf("with ring %d back, flows went to %v, not %v", ring, again, both)
			}
		}
		c := r.queueStats(t)
		if c[0].Rx.Completed != uint64(f.used(0)) || c[1].Rx.Completed != uint64(f.used(2)) || f.used(0)+f.used(2) != 5*flows {
			t.Errorf("the rings used %d and %d buffers, and counted %+v", f.used(0), f.used(2), c)
		}
	})
}

func TestDisabledSendRingKeepsItsFrames(t *testing.T) {
	onEachFirmware(t, func(t *testing.T, profile string) {
		r, f := newRig(t, mlx5model.Config{Profile: profile, Loopback: true}), newFrontEnd(t)
		f.connect(r)
		defer f.leave(r)
		f.send(5)
		f.expect(5)
		f.enable(1, 0)
		f.send(20)
		if virtqs := r.Objects(mlx5model.Virtq); len(virtqs) != 1 || f.used(1) != 5 {
			t.Errorf("the adapter has %v, and has sent %d frames", virtqs, f.used(1))
		}
		f.enable(1, 1)
		f.expect(20)
	})
}
