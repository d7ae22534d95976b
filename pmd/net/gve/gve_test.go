package gve_test

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/gve"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/gvnicsim"
)

// newPool fails the test if a buffer is out at its end.
func newPool(t testing.TB, rt *eal.Runtime, room int) *mbuf.Pool {
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 1024, DataRoom: room})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, pool.Close()) })
	return pool
}

// rig is a port with its first queues, on a model that works only in Step.
type rig struct {
	*ethdev.Port
	*sim.Device
	cache *mbuf.Cache
	rx    *ethdev.RxQueue
	tx    *ethdev.TxQueue
}

func tryRig(t testing.TB, way sim.Way, model sim.Model) (r rig, err error) {
	rt, device := sim.StartBy(t, way, model)
	device.SetManual(true)
	r.Device, r.cache = device, pooltest.Cache(t, newPool(t, rt, 0))
	if r.Port, err = gve.Open(rt, gve.Options{Address: device.Address()}, ethdev.Config{Pool: r.cache.Pool(), Depth: 128}); err != nil {
		return r, err
	}
	t.Cleanup(func() { testenv.Must(t, r.Close()) })
	r.rx, err = r.LeaseRx(0, r.cache)
	testenv.Must(t, err)
	t.Cleanup(r.rx.Release)
	r.tx, err = r.LeaseTx(0, r.cache)
	testenv.Must(t, err)
	t.Cleanup(r.tx.Release)
	return r, nil
}

func newRig(t testing.TB, model sim.Model) rig {
	r, err := tryRig(t, sim.VFIOGroup, model)
	testenv.Must(t, err)
	return r
}

func (r rig) awaitLink(t testing.TB, reason string) {
	t.Helper()
	testenv.Eventually(t, "the link changes", func() bool {
		r.Step()
		return r.Link().Up == (reason == "") && strings.Contains(r.Link().Reason, reason)
	})
}

// segment returns a TCP frame of that size.
func segment(from string, size int) []byte {
	frame, source := pooltest.Noise(size, size), netip.MustParseAddr(from)
	var tcp packet.TCP
	if source.Is4() {
		ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Type: packet.EtherTypeIPv4})
		tcp = packet.IPv4(ip).Encode(packet.IPv4Fields{Source: source, Destination: source.Next(), Protocol: packet.ProtocolTCP, TTL: 64})
	} else {
		ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Type: packet.EtherTypeIPv6})
		tcp = packet.IPv6(ip).Encode(packet.IPv6Fields{Source: source, Destination: source.Next(), NextHeader: packet.ProtocolTCP, HopLimit: 64})
	}
	tcp.Encode(packet.TCPFields{SourcePort: uint16(size), DestinationPort: 9})
	tcp.FillChecksum(source, source.Next())
	return frame
}

func TestEachWayAndRevision(t *testing.T) {
	inBothFormats(t, func(t *testing.T, c gvnicsim.Config) {
		for i, way := range sim.Ways() {
			t.Run(string(way), func(t *testing.T) {
				if way.Physical() {
					testenv.Root(t)
					testenv.Hugepages(t, 16)
				}
				c.Loopback, c.Old = true, i%2 == 1
				r, err := tryRig(t, way, newModel(t, c))
				testenv.Must(t, err)
				if fixed := r.Info().RSSFields == 0; fixed != c.Old || r.Info().MTU != 8896 || r.Link().Mbps != 32000 {
					t.Errorf("%+v, %+v", r.Info(), r.Link())
				}
				for n := range 600 { // past the end of an old device's ring
					frame := pooltest.Frame(n, 60+n*131%8800)
					porttest.Offer(t, r.tx, r.cache, frame)
					r.Step()
					if got := porttest.Receive(r.rx, r.cache); len(got) != 1 || !bytes.Equal(got[0], frame) {
						t.Fatalf("frame %d came back changed, or as %d frames", n, len(got))
					}
				}
			})
		}
	})
}

func TestReceivedHashAndChecksum(t *testing.T) {
	hasher, err := packet.NewHasher(packet.DefaultRSSKey(), packet.HashAll)
	testenv.Must(t, err)
	inBothFormats(t, func(t *testing.T, c gvnicsim.Config) {
		model := newModel(t, c)
		r, corrupt := newRig(t, model), mbuf.ChecksumUnknown
		if c.DQO {
			corrupt = mbuf.ChecksumBad
		}
		for _, from := range []string{"198.18.200.1", "2001:2::ffff:1"} {
			for _, size := range []int{74, 75, 1514, 2046, 2047, 8000} {
				frame, got := segment(from, size), make([]mbuf.Buf, 1)
				for _, want := range []mbuf.Checksum{mbuf.ChecksumGood, corrupt} {
					model.Inject(frame)
					if r.Step(); r.rx.Receive(got) != 1 {
						t.Fatalf("%d bytes did not arrive", size)
					}
					hash, _ := got[0].RSSHash()
					if wanted, _ := hasher.Frame(frame); hash != wanted || got[0].Checksum() != want {
						t.Errorf("%d bytes from %s: hash %x and checksum %v, want %x and %v", size, from, hash, got[0].Checksum(), wanted, want)
					}
					r.cache.Free(got[0])
					frame[size-1]++
				}
			}
		}
	})
}

// However a large packet is chained, it must leave as the same frames. The model refuses the shapes
// that only software may cut.
func TestSegmentation(t *testing.T) {
	inBothFormats(t, func(t *testing.T, c gvnicsim.Config) {
		model := newModel(t, c)
		r := newRig(t, model)
		for i, shape := range []struct{ size, piece, mss int }{{60000, 2048, 1400}, {9000, 200, 1400}, {9000, 150, 1400}, {3000, 40, 200}, {3000, 2048, 87}} {
			for _, from := range []string{"198.18.0.1", "2001:2::1"} {
				frame, source, start := segment(from, shape.size), netip.MustParseAddr(from), packet.EthernetLen+packet.IPv6Len
				if source.Is4() {
					start = packet.EthernetLen + packet.IPv4Len
				}
				binary.BigEndian.PutUint16(frame[start+16:], packet.PseudoHeaderSum(source, source.Next(), packet.ProtocolTCP, len(frame)-start))
				b := pooltest.Packet(t, r.cache, frame[:shape.piece])
				for piece := range slices.Chunk(frame[shape.piece:], shape.piece) {
					b.Chain(pooltest.Packet(t, r.cache, piece))
				}
				b.SetUnfinishedChecksum(start, 16)
				b.SetSegmentSize(uint16(shape.mss))
				want := make([]mbuf.Buf, 64)
				want = want[:packet.Segment(r.cache, b, want)]

				taken := r.tx.Send([]mbuf.Buf{b})
				r.Step()
				if got := model.Collect(); taken != 1 || len(got) < 2 || !slices.EqualFunc(got, want, func(got []byte, want mbuf.Buf) bool {
					return packet.FinishChecksum(want) && bytes.Equal(got, pooltest.Bytes(want))
				}) {
					t.Errorf("shape %d from %s left as %d frames that are not the %d wanted", i, from, len(got), len(want))
				}
				r.cache.Free(want...)
			}
		}
	})
}

func TestDeviceDrops(t *testing.T) {
	inBothFormats(t, func(t *testing.T, c gvnicsim.Config) {
		c.Lossy, c.MTU = true, 1460
		model := newModel(t, c)
		r, received := newRig(t, model), uint64(0)
		model.Inject(pooltest.Frame(0, 1514))
		for n := range 300 {
			model.Inject(pooltest.Frame(n, 60))
		}
		for r.Step() {
		}
		for range 300 {
			received += uint64(len(porttest.Receive(r.rx, r.cache)))
		}
		s := r.Stats()
		if s.RxMissed == 0 || s.RxMissed != 300-received || s.Drops[ethdev.RxTooLong] != 1 || r.DeviceCounters()["rx_queue_drop_cnt"] != s.RxMissed+1 {
			t.Errorf("received %d, with %+v and %v", received, s, r.DeviceCounters())
		}
	})
}

func TestLinkAndRemoval(t *testing.T) {
	inBothFormats(t, func(t *testing.T, c gvnicsim.Config) {
		model := newModel(t, c)
		r := newRig(t, model)
		model.SetLink(false)
		r.awaitLink(t, "no link")
		model.SetLink(true)
		r.awaitLink(t, "")
		porttest.Offer(t, r.tx, r.cache, pooltest.Frame(0, 60)) // which never completes
		r.Remove()
		r.awaitLink(t, "removed")
		r.tx.SendOrDrop([]mbuf.Buf{pooltest.Packet(t, r.cache, pooltest.Frame(0, 60))})
		if s := r.Stats(); s.Drops[ethdev.TxLinkDown] != 1 {
			t.Errorf("%+v", s)
		}
	})
}

func TestFailingEachCallLeaksNothing(t *testing.T) {
	inBothFormats(t, func(t *testing.T, c gvnicsim.Config) {
		rt, device := sim.Start(t, newModel(t, c))
		pool := newPool(t, rt, 0)
		for n, call := 1, "first"; call != ""; n++ {
			finish := device.Host().FailCall(n, unix.EIO)
			port, err := gve.Open(rt, gve.Options{Address: device.Address()}, ethdev.Config{Pool: pool, Queues: 2, Depth: 64})
			if call = finish(); err == nil {
				testenv.Must(t, port.Close())
			}
			if leaks := device.Host().Leaks(); len(leaks) > 0 || pool.Available() != pool.Size() {
				t.Fatalf("after call %d, %s, failed: %v, and %d buffers out", n, call, leaks, pool.Size()-pool.Available())
			}
			if call == "" && (err != nil || n < 20) {
				t.Fatalf("opening made %d calls, and ended with %v", n, err)
			}
		}
	})
}

func TestOpenErrors(t *testing.T) {
	rt, device := sim.Start(t, newModel(t, gvnicsim.Config{DQO: true, Pairs: 2}))
	pool, address := newPool(t, rt, 0), device.Address()
	for want, c := range map[string]struct {
		args string
		ethdev.Config
	}{
		"the device has 2":    {address, ethdev.Config{Pool: pool, Queues: 3}},
		"choose 64 to 4096":   {address, ethdev.Config{Pool: pool, Depth: 32}},
		"use a larger pool":   {address, ethdev.Config{Pool: pool, Depth: 4096}},
		"DataRoom":            {address, ethdev.Config{Pool: newPool(t, rt, 512)}},
		"colour":              {address + ",colour=red", ethdev.Config{Pool: pool}},
		"takes a PCI address": {"net_gve0", ethdev.Config{Pool: pool}},
	} {
		_, err := ethdev.Open(rt, c.args, c.Config)
		testenv.WantError(t, err, want)
	}
}
