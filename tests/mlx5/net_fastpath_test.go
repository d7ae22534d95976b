package mlx5_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const multiPacket = ",mprq_en=1,rxqs_min_mprq=1"

// take has frames arrive at once, and returns the packets of the only queue, polled in uneven bursts.
func (r *netRig) take(frames ...[]byte) (got []mbuf.Buf) {
	r.slot.SetManual(true)
	defer r.slot.SetManual(false)
	for _, frame := range frames {
		r.model.Inject(frame)
	}
	r.settle()
	room := make([]mbuf.Buf, 37)
	for n := 1; n > 0; {
		n = r.rx[0].Receive(room[:1+(len(got)*7+len(frames))%len(room)])
		got = append(got, room[:n]...)
	}
	return got
}

// Runs of like frames, of every length, take the rings round many times. Packets are
// kept over many rounds, and checked only when they are freed, in a random order.
func TestNetReceiveModes(t *testing.T) {
	hasher, err := packet.NewHasher(packet.DefaultRSSKey(), packet.HashAll)
	testenv.Must(t, err)
	for name, c := range map[string]struct {
		keys                            string
		timestamps, compressed, strided bool
	}{
		"Default":      {compressed: true},
		"Uncompressed": {keys: ",rxq_cqe_comp_en=0"},
		"Timestamps":   {timestamps: true},
		"FewQueues":    {keys: ",mprq_en=1", compressed: true},
		"MultiPacket":  {keys: multiPacket, compressed: true, strided: true},
		"SmallStrides": {keys: multiPacket + ",mprq_log_stride_size=7,mprq_log_stride_num=9", compressed: true, strided: true},
		"LRO":          {keys: ",lro=1", timestamps: true, strided: true},
	} {
		t.Run(name, func(t *testing.T) {
			r, random := newNetRig(t, nil).open(",vlan_strip=1"+c.keys, ethdev.Config{Depth: 256, Timestamps: c.timestamps}), rand.New(rand.NewPCG(1, 1))
			const mark = 77
			for _, ip := range []packet.EtherType{packet.EtherTypeIPv4, packet.EtherTypeIPv6} {
				tcp := flow.Headers{EtherType: flow.Is(ip), Protocol: flow.Is(packet.ProtocolTCP)}
				_, err := r.port.AddRule(flow.Rule{Match: flow.Match{Outer: tcp}, Marked: true, Mark: mark})
				testenv.Must(t, err)
			}
			type expected struct {
				frame    []byte
				tag      mbuf.VLAN
				tcp, bad bool
				b        mbuf.Buf
			}
			var kept []expected
			for round := range 60 {
				var frames [][]byte
				for len(frames) < 60 {
					like, ipv6 := expected{tcp: random.IntN(2) == 0, bad: random.IntN(4) == 0}, random.IntN(2) == 0
					if tci := random.IntN(3); tci > 0 {
						like.tag = mbuf.VLAN{TPID: 0x8100, TCI: uint16(tci)}
					}
					for range 1 + random.IntN(1+round) {
						like.frame = netFlow{ipv6: ipv6, udp: !like.tcp, port: uint16(random.Uint32()), payload: 20 + random.IntN(1<<random.IntN(11))}.frame()
						if like.bad {
							like.frame[len(like.frame)-1]++
						}
						if kept, frames = append(kept, like), append(frames, like.frame); like.tag.TCI != 0 {
							frames[len(frames)-1] = netTagged(like.frame, like.tag)
						}
					}
				}
				got := r.take(frames...)
				if len(got) != len(frames) {
					t.Fatalf("round %d: %d of %d frames; %v, counters %+v", round, len(got), len(frames), r.rx[0].Err(), r.port.Stats())
				}
				for i, b := range got {
					kept[len(kept)-len(got)+i].b = b
				}
				random.Shuffle(len(kept), func(i, j int) { kept[i], kept[j] = kept[j], kept[i] })
				for ; len(kept) > min(500, (59-round)*100); kept = kept[1:] {
					e := kept[0]
					wantHash, _ := hasher.Frame(e.frame)
					hash, _ := e.b.RSSHash()
					tag, _ := e.b.VLAN()
					value, marked := e.b.Mark()
					_, stamped := e.b.Timestamp()
					if !bytes.Equal(pooltest.Bytes(e.b), e.frame) || hash != wantHash || tag != e.tag || marked != e.tcp || marked && value != mark ||
						stamped != c.timestamps || e.b.Checksum() != map[bool]mbuf.Checksum{false: mbuf.ChecksumGood, true: mbuf.ChecksumBad}[e.bad] {
						t.Fatalf("hash %#x (want %#x), tag %v, mark %d, checksum %v and bytes %x for %+v", hash, wantHash, tag, value, e.b.Checksum(), e.b.Bytes(), e)
					}
					r.cache.Free(e.b)
				}
			}
			u := r.model.Usage()
			if u.Compressed > 0 != c.compressed || u.Strided > 0 != c.strided || r.port.DeviceCounters()["rx_compressed"] != u.Compressed {
				t.Errorf("the adapter did %+v, and the port counts %v", u, r.port.DeviceCounters())
			}
		})
	}
}

func TestNetMultiPacketShortages(t *testing.T) {
	r := newNetRig(t, nil).open(multiPacket, ethdev.Config{})
	frames := slices.Repeat([][]byte{netFlow{payload: 100}.frame()}, 600)
	hoard := make([]mbuf.Buf, 4096)
	hoard = hoard[:r.cache.AllocBurst(hoard)]
	if got := r.take(frames...); len(got) != 0 || r.port.Stats().RxNoBuf == 0 {
		t.Errorf("%d packets from an empty pool; counters %+v", len(got), r.port.Stats())
	}
	r.cache.Free(hoard...)
	got := r.take()
	if r.cache.Free(got...); len(got) != 512 || r.port.Stats().RxMissed != 88 {
		t.Errorf("%d packets had waited; counters %+v", len(got), r.port.Stats())
	}
	r.model.FailNextReceive(prm.SyndromeLocalProtection)
	r.take(frames[0])
	if got = r.take(frames[:100]...); len(got) != 100 || r.port.Stats().RxErrors != 1 {
		t.Errorf("%d packets after a restart; counters %+v", len(got), r.port.Stats())
	}
	r.cache.Free(got...)
}

// stream returns the segments of one TCP stream. Only the last has PSH.
func (f netFlow) stream(payloads ...int) (frames [][]byte) {
	source, destination := f.addresses()
	sequence := 0
	for i, size := range payloads {
		f.payload = size
		frame, start, _ := f.build()
		tcp := packet.TCP(frame[start:])
		if tcp.SetSequence(uint32(sequence)); i < len(payloads)-1 {
			tcp.SetFlags(packet.TCPAck)
		}
		for at := range tcp.Payload() {
			tcp.Payload()[at] = byte((sequence + at) % 251)
		}
		if tcp.FillChecksum(source, destination); !f.ipv6 {
			packet.IPv4(frame[14:]).SetID(uint16(i))
			packet.IPv4(frame[14:]).FillChecksum()
		}
		frames, sequence = append(frames, frame), sequence+size
	}
	return frames
}

func TestNetForwardsMergedSegments(t *testing.T) {
	r := newNetRig(t, nil).open(",lro=1,vlan_strip=1", ethdev.Config{})
	forward := func(packets int, frames ...[]byte) [][]byte {
		t.Helper()
		got := r.take(frames...)
		if len(got) != packets {
			t.Errorf("%d frames became %d packets, want %d", len(frames), len(got), packets)
		}
		return r.send(got...)
	}
	for _, f := range []netFlow{{}, {ipv6: true}} {
		for range 10 { // round the ring
			frames := f.stream(slices.Repeat([]int{1440}, 60)...)
			r.expectFrames(forward(2, frames...), frames...)
		}
		r.expectFrames(forward(1, f.stream(1400, 1400, 200)...), f.stream(1000, 1000, 1000)...)

		frames := f.stream(500, 500, 500, 500, 500)
		frames[2][100]++ // which must not come out with a right checksum
		for i := range frames {
			frames[i] = netTagged(frames[i], mbuf.VLAN{TPID: 0x8100, TCI: 5})
		}
		r.expectFrames(forward(3, frames...), frames...)
	}
}

func TestNetTimestamps(t *testing.T) {
	for name, c := range map[string]struct{ format, kHz uint32 }{
		"FreeRunning": {prm.CapOnlyFreeRunning, 156250}, "RealTime": {prm.CapOnlyRealTime, 1e6}, "Both": {2, 78125},
	} {
		t.Run(name, func(t *testing.T) {
			r := newNetRig(t, withClock(c.format, c.kHz)).open("", ethdev.Config{Timestamps: true})
			for _, wait := range []time.Duration{30, 150, 30} {
				before := time.Now()
				r.model.Inject(netFlow{}.frame())
				r.settle()
				after := time.Now()
				time.Sleep(wait * time.Millisecond) // which software would count
				b := r.take()[0]
				nanos, _ := b.Timestamp()
				r.cache.Free(b)
				const slack = 20 * time.Millisecond
				if at := time.Unix(0, nanos); at.Before(before.Add(-slack)) || at.After(after.Add(slack)) {
					t.Errorf("a frame that came between %v and %v is stamped %v", before, after, at)
				}
			}
		})
	}
}

func withClock(format, kHz uint32) func(mlx5model.Capabilities) {
	return func(caps mlx5model.Capabilities) {
		prm.CapRQTSFormat.Set(caps.Page(prm.CapTypeGeneral), format)
		prm.CapDeviceFrequencyKHZ.Set(caps.Page(prm.CapTypeGeneral), kHz)
	}
}

func TestNetCountsUnsentAtClose(t *testing.T) {
	r := newNetRig(t, nil).open("", ethdev.Config{})
	frame := netFlow{}.frame()
	r.send(r.packet(frame))
	r.slot.SetManual(true)
	r.tx.Send([]mbuf.Buf{r.packet(frame), r.packet(frame)})
	r.tx.Release()
	r.rx[0].Release()
	testenv.Must(t, r.port.Close())
	if s := r.port.Stats(); s.TxPackets != 1 || s.TxDropped != 2 {
		t.Errorf("one packet left and two did not, but the counters are %+v", s)
	}
}
