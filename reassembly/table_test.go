package reassembly

import (
	"bytes"
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

type rig struct {
	*Table
	t     testing.TB
	cache *mbuf.Cache
	drops map[Reason]int
}

// newRig's pool reports leaks when the test ends.
func newRig(t testing.TB, config Config) *rig {
	r := &rig{t: t, cache: pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{})), drops: map[Reason]int{}}
	config.Dropped = func(why Reason, n int) { r.drops[why] += n }
	var err error
	r.Table, err = New(config)
	testenv.Must(t, err)
	t.Cleanup(func() { r.Clear(r.cache) })
	return r
}

func (r *rig) add(frame []byte, now time.Duration) []byte {
	whole, ok := r.Add(r.cache, pooltest.Packet(r.t, r.cache, frame), now)
	if !ok {
		return nil
	}
	defer r.cache.Free(whole)
	return pooltest.Bytes(whole)
}

// frameOf returns a fragment, or a whole datagram if offset is -1. IPv6's has a hop-by-hop header.
func frameOf(version, id, offset int, more bool, data []byte) []byte {
	word := uint16(max(offset, 0))
	if version == 4 {
		frame := make(packet.Ethernet, packet.EthernetLen+packet.IPv4Len+len(data))
		ip := packet.IPv4(frame.Encode(packet.EthernetFields{Type: packet.EtherTypeIPv4}))
		copy(ip.Encode(packet.IPv4Fields{Source: netip.IPv4Unspecified(), Destination: netip.IPv4Unspecified(), Protocol: packet.ProtocolUDP, ID: uint16(id)}), data)
		if word /= unit; more {
			word |= 0x2000
		}
		binary.BigEndian.PutUint16(ip[6:], word)
		ip.FillChecksum()
		return frame
	}
	headers := []byte{byte(packet.ProtocolUDP), 0, 1, 4, 0, 0, 0, 0}
	if more {
		word |= 1
	}
	if offset >= 0 {
		headers = append(headers, headers[0], 0, byte(word>>8), byte(word), 0, 0, byte(id>>8), byte(id))
		headers[0] = fragmentHeader
	}
	frame := make(packet.Ethernet, packet.EthernetLen+packet.IPv6Len+len(headers)+len(data))
	ip := packet.IPv6(frame.Encode(packet.EthernetFields{Type: packet.EtherTypeIPv6}))
	copy(ip.Encode(packet.IPv6Fields{Source: netip.IPv6Loopback(), Destination: netip.IPv6Loopback()}), slices.Concat(headers, data))
	return frame
}

func TestInterleavedDatagramsInAnyOrder(t *testing.T) {
	r, random := newRig(t, Config{}), rand.New(rand.NewPCG(1, 1))
	for round := range 50 {
		var frames [][]byte
		want := map[string]bool{}
		for id := range 6 {
			version, data := 4+id%2*2, pooltest.Noise(round+id, 1+random.IntN(65000))
			want[string(frameOf(version, id/2, -1, false, data))] = true
			for offset := 0; offset < len(data); {
				end := min(offset+unit*(70+random.IntN(400)), len(data))
				frames = append(frames, append(frameOf(version, id/2, offset, end < len(data), data[offset:end]), "padding"[:random.IntN(2)*min(offset, 7)]...))
				offset = end
			}
		}
		random.Shuffle(len(frames), func(i, j int) { frames[i], frames[j] = frames[j], frames[i] })
		for _, frame := range frames {
			delete(want, string(r.add(frame, 0)))
		}
		if len(want) != 0 || len(r.drops) != 0 || r.Buffers() != 0 {
			t.Fatalf("round %d: %d datagrams are missing, with drops %v and %d buffers held", round, len(want), r.drops, r.Buffers())
		}
	}
}

func TestBadFragments(t *testing.T) {
	type cut struct {
		offset, length int
		more           bool
	}
	var tooMany []cut
	for i := range MaxFragments + 1 {
		tooMany = append(tooMany, cut{unit * i, unit, true})
	}
	for name, c := range map[string]struct {
		cuts []cut
		why  Reason
		n    int
	}{
		"over the next":       {[]cut{{16, 16, false}, {0, 24, true}}, Overlap, 2},
		"over the previous":   {[]cut{{0, 24, true}, {16, 16, false}}, Overlap, 2},
		"inside another":      {[]cut{{0, 32, true}, {0, 8, true}}, Overlap, 2},
		"twice":               {[]cut{{0, 8, true}, {0, 8, true}}, Duplicate, 1},
		"two ends":            {[]cut{{8, 8, false}, {24, 8, false}}, Malformed, 2},
		"an end in the midst": {[]cut{{24, 8, true}, {8, 8, false}}, Malformed, 2},
		"ragged":              {[]cut{{0, 9, true}}, Malformed, 1},
		"empty":               {[]cut{{8, 0, true}}, Malformed, 1},
		"past the end":        {[]cut{{65528, 8, false}}, Malformed, 1},
		"too long if whole":   {[]cut{{0, 32768, true}, {32768, 32767, false}}, Malformed, 2},
		"too many":            {tooMany, Malformed, MaxFragments + 1},
	} {
		for _, version := range []int{4, 6} {
			r := newRig(t, Config{})
			for _, cut := range c.cuts {
				if r.add(frameOf(version, 1, cut.offset, cut.more, make([]byte, cut.length)), 0) != nil {
					t.Errorf("%s, IPv%d: a datagram came", name, version)
				}
			}
			if !maps.Equal(r.drops, map[Reason]int{c.why: c.n}) {
				t.Errorf("%s, IPv%d: drops %v", name, version, r.drops)
			}
		}
	}
}

func TestTheOldestMakeRoomAndTheRestTimeOut(t *testing.T) {
	for _, config := range []Config{{Datagrams: 10}, {Buffers: 10}} {
		r, data := newRig(t, config), make([]byte, unit)
		for id := range 100 {
			r.add(frameOf(4, id, 0, true, data), time.Duration(id))
		}
		if r.add(frameOf(4, 99, unit, false, data), 100) == nil || r.Buffers() != 9 {
			t.Errorf("%+v: the newest was lost, or %d buffers are held", config, r.Buffers())
		}
		if r.Expire(r.cache, 30*time.Second+94); !maps.Equal(r.drops, map[Reason]int{NoRoom: 90, TimedOut: 5}) {
			t.Errorf("%+v: drops %v", config, r.drops)
		}
	}
}

func TestNothingAllocates(t *testing.T) {
	r, data := newRig(t, Config{}), make([]byte, unit)
	first, last := frameOf(6, 1, 0, true, data), frameOf(6, 1, unit, false, data)
	if n := testing.AllocsPerRun(100, func() {
		bufs := [...]mbuf.Buf{pooltest.Packet(t, r.cache, last), pooltest.Packet(t, r.cache, first)}
		r.cache.Free(bufs[:r.Burst(r.cache, bufs[:], 0)]...)
	}); n != 0 || r.Buffers() != 0 {
		t.Errorf("%v allocations, and %d buffers held", n, r.Buffers())
	}
}

// FuzzFragments requires that each frame is returned, counted or part of a datagram of the length that it states.
func FuzzFragments(f *testing.F) {
	for _, version := range []int{4, 6} {
		f.Add(frameOf(version, 1, 0, true, make([]byte, 16)), frameOf(version, 1, 16, false, []byte{1}))
	}
	r := newRig(f, Config{})
	f.Fuzz(func(t *testing.T, first, second []byte) {
		r.t = t
		clear(r.drops)
		accounted := 0
		for _, frame := range [][]byte{first[:min(len(first), 1500)], second[:min(len(second), 1500)]} {
			held := r.Buffers()
			whole := r.add(frame, 0)
			kind, ip := packet.Ethernet(whole).Network()
			if whole == nil {
				continue
			}
			if accounted += 1 + held - r.Buffers(); !bytes.Equal(whole, frame) && (kind == packet.EtherTypeIPv4 && packet.IPv4(ip).TotalLen() != len(ip) ||
				kind == packet.EtherTypeIPv6 && packet.IPv6Len+packet.IPv6(ip).PayloadLen() != len(ip)) {
				t.Errorf("it made %x", whole)
			}
		}
		r.Clear(r.cache)
		for _, n := range r.drops {
			accounted += n
		}
		if accounted != 2 {
			t.Errorf("%d of 2 frames are accounted for", accounted)
		}
	})
}
