package gen

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// Recorded is a frame of a recording.
type Recorded struct {
	Time  time.Duration // from any start
	Frame []byte        // without the FCS
}

// ReadRecording returns all that a port receives until its input ends, as that of a capture
// file does. Zeros stand for what a snapshot length cut off. It takes up to 1 GiB and four million frames.
func ReadRecording(ctx context.Context, port *ethdev.Port) ([]Recorded, error) {
	const mostBytes, mostFrames = 1 << 30, 1 << 22
	cache := port.Pool().NewCache()
	defer cache.Close()
	rx, err := port.LeaseRx(0, cache)
	if err != nil {
		return nil, err
	}
	defer rx.Release()
	recording, bytes := []Recorded{}, 0
	var burst [burstSize]mbuf.Buf
	for ctx.Err() == nil {
		n := rx.Receive(burst[:])
		for _, b := range burst[:n] {
			at, _ := b.Timestamp()
			frame := make([]byte, max(b.Len(), min(b.WireLen(), maxSize)))
			b.CopyTo(frame, 0)
			bytes += len(frame)
			recording = append(recording, Recorded{time.Duration(at), frame})
		}
		cache.Free(burst[:n]...)
		switch err := rx.Err(); {
		case bytes > mostBytes || len(recording) > mostFrames:
			return nil, errors.New("the recording has over 1 GiB or four million frames: split it, as with editcap -c")
		case n > 0:
		case errors.Is(err, io.EOF):
			return recording, nil
		case err != nil:
			return nil, err
		default:
			time.Sleep(time.Millisecond) // for a pipe
		}
	}
	return nil, ctx.Err()
}

// replay sends a recording, whose frames have no stamps. They are known again by what a router
// or a NAT leaves alone. One worker has it.
type replay struct {
	frames    []replayed
	period    time.Duration // until it starts again
	own, peer packet.MAC    // zero to keep the recorded ones
	vlan      uint16
	meanSize  float64

	seed     maphash.Seed
	kinds    map[uint64]int // by fingerprint
	underWay []uint64       // by kind
}

type replayed struct {
	Recorded // with the time from the first
	kind     int
}

func (g *generator) newReplay(p *path) (*replay, error) {
	recording := g.config.Replay
	r := &replay{vlan: p.from.VLAN, seed: maphash.MakeSeed(), kinds: map[uint64]int{}}
	if p.rewrites() {
		r.own, r.peer = p.from.mac, p.peer
	}
	var elapsed time.Duration
	for i, f := range recording {
		if len(f.Frame) < packet.EthernetLen {
			return nil, fmt.Errorf("frame %d of the recording is shorter than an Ethernet header: remove it, as with editcap", i+1)
		}
		_, network := packet.Ethernet(f.Frame).Network()
		length := len(f.Frame) + p.from.tagLen()
		if err := p.from.fits(length, length-len(network)-packet.EthernetLen); err != nil {
			return nil, fmt.Errorf("frame %d of the recording: %w", i+1, err)
		}
		// A frame whose time is out of order follows its predecessor at once.
		elapsed = min(max(elapsed, f.Time-recording[0].Time), maxDuration)
		fingerprint := r.fingerprint(f.Frame)
		if _, known := r.kinds[fingerprint]; !known {
			r.kinds[fingerprint] = len(r.kinds)
		}
		r.frames = append(r.frames, replayed{Recorded{elapsed, f.Frame}, r.kinds[fingerprint]})
		r.meanSize += float64(length+fcsLen) / float64(len(recording))
	}
	r.underWay = make([]uint64, len(r.kinds))
	if r.period = elapsed + elapsed/time.Duration(max(len(recording)-1, 1)); r.period == 0 {
		r.period = time.Duration(len(recording)) * time.Second / DefaultPPS // as it has no pace, and must not flood
	}
	return r, nil
}

// fingerprint leaves out addresses, ports, hop counts, checksums and padding.
func (r *replay) fingerprint(frame []byte) uint64 {
	const most = 64
	var key struct {
		kind          packet.EtherType
		protocol      packet.Protocol
		sequence, ack uint32
		flags         packet.TCPFlags
		start         [most]byte
	}
	kind, network := packet.Ethernet(frame).Network()
	protocol, transport := transportOf(frame)
	tcp, data := payloadOf(frame)
	switch {
	case protocol == packet.ProtocolUDP || protocol == packet.ProtocolTCP:
		key.sequence, key.ack, key.flags = tcp.Sequence(), tcp.Ack(), tcp.Flags()
	case protocol == packet.ProtocolICMP || protocol == packet.ProtocolICMPv6:
		key.sequence, key.ack, data = uint32(packet.ICMP(transport).Sequence()), uint32(packet.ICMP(transport).Type()), packet.ICMP(transport).Payload()
	case kind == packet.EtherTypeIPv4 || kind == packet.EtherTypeIPv6:
		data = transport
	default:
		data = network
	}
	key.kind, key.protocol = kind, protocol
	copy(key.start[:], data)
	return maphash.Comparable(r.seed, key)
}

// owed returns how many frames are due after so many have been made, at most limit.
func (r *replay) owed(made uint64, elapsed time.Duration, limit int) (n int) {
	for count := uint64(len(r.frames)); n < limit; n, made = n+1, made+1 {
		if time.Duration(made/count)*r.period+r.frames[made%count].Time > elapsed {
			break
		}
	}
	return n
}

// build is builder.build for a recording.
func (r *replay) build(cache *mbuf.Cache, bufs []mbuf.Buf, made uint64) (n, bytes int) {
	n = cache.AllocBurst(bufs)
	for i, b := range bufs[:n] {
		f := &r.frames[(made+uint64(i))%uint64(len(r.frames))]
		if !cache.Write(b, f.Frame) {
			cache.Free(bufs[i:n]...)
			return i, bytes
		}
		if frame := packet.Ethernet(b.Bytes()); r.peer != (packet.MAC{}) {
			frame.SetDestination(r.peer)
			frame.SetSource(r.own)
		}
		if r.vlan != 0 {
			b.SetVLAN(mbuf.VLAN{TPID: uint16(packet.EtherTypeVLAN), TCI: r.vlan})
			bufs[i], _ = packet.InsertVLAN(cache, b) // if it fails, Send tries again or counts the loss
		}
		r.underWay[f.kind]++
		bytes += bufs[i].Len()
	}
	return n, bytes
}

func (r *receiver) takeReplayed(b mbuf.Buf) bool {
	replay := r.course.replay
	// The device's own question needs its answer, though the recording may have just the same.
	if r.course.to.Address.IsValid() && packet.Ethernet(b.Bytes()).Source() != replay.own {
		if _, is := packet.ParseNeighbourMessage(b.Bytes()); is {
			return false
		}
	}
	kind, known := replay.kinds[replay.fingerprint(b.Bytes())]
	switch {
	case !known:
	case replay.underWay[kind] == 0:
		r.duplicates++
	default:
		replay.underWay[kind]--
		r.received++
	}
	return known
}
