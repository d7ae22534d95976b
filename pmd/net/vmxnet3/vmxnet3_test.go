package vmxnet3_test

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
	"github.com/gopmd/gopmd/internal/sim/cable"
	"github.com/gopmd/gopmd/internal/sim/vmxnet3model"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
	"github.com/gopmd/gopmd/pmd/net/vmxnet3"
	"github.com/gopmd/gopmd/sim"
)

func newModel(t testing.TB) *vmxnet3model.Model {
	if !barrier.HasDMA || !barrier.HasMMIO {
		t.Skip("this architecture cannot drive PCI devices")
	}
	m := vmxnet3model.New()
	t.Cleanup(func() { testenv.Must(t, m.Err()) })
	return m
}

// One port has the first revision, and the other a device that skips buffers.
func TestConformance(t *testing.T) {
	var devices [2]*sim.Device
	ethdevtest.Run(t, ethdevtest.Harness{
		Queues: 3, Pads: true,
		Configure: func(t testing.TB, config *eal.Config) {
			host, a, b := sim.New(sim.Config{}), newModel(t), newModel(t)
			t.Cleanup(func() { testenv.Must(t, host.Close()) })
			a.Revisions, b.Revisions, b.Skip = 1, 0x1ff, 7
			cable.Join(&a.End, &b.End)
			for i, model := range []sim.Model{a, b} {
				var err error
				devices[i], err = host.Attach(model, sim.Slot{})
				testenv.Must(t, err)
			}
			config.Host = host
		},
		Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
			a, err := ethdev.Open(rt, devices[0].Address(), config)
			testenv.Must(t, err)
			b, err = ethdev.Open(rt, devices[1].Address(), config)
			testenv.Must(t, err)
			return a, b
		},
	})
}

// rig is a port on a model that moves only in Step, with a pool that must be whole at the end.
type rig struct {
	*ethdev.Port
	device *sim.Device
	cache  *mbuf.Cache
	rx     []*ethdev.RxQueue
	tx     *ethdev.TxQueue
}

func newRig(t testing.TB, model *vmxnet3model.Model, config ethdev.Config) *rig {
	rt, device := sim.Start(t, model)
	device.SetManual(true)
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 1024})
	testenv.Must(t, err)
	config.Pool, config.Depth, config.MTU = pool, 64, 9000
	r := &rig{device: device, cache: pool.NewCache(), rx: make([]*ethdev.RxQueue, max(config.Queues, 1))}
	r.Port, err = vmxnet3.Open(rt, vmxnet3.Options{Address: device.Address()}, config)
	testenv.Must(t, err)
	for i := range r.rx {
		r.rx[i], err = r.LeaseRx(i, r.cache)
		testenv.Must(t, err)
	}
	r.tx, err = r.LeaseTx(0, r.cache)
	testenv.Must(t, err)
	t.Cleanup(func() {
		for _, rx := range r.rx {
			rx.Release()
		}
		r.tx.Release()
		r.cache.Close()
		testenv.Must(t, r.Close(), pool.Close())
	})
	return r
}

func (r *rig) awaitLink(t *testing.T, up bool, reason string) {
	t.Helper()
	if !kit.Await(testenv.Patience, func() bool { return r.Link().Up == up && strings.Contains(r.Link().Reason, reason) }) {
		t.Fatalf("the link is %+v, want up %v and the reason %q", r.Link(), up, reason)
	}
}

func datagram(to packet.MAC, size int, port uint16) []byte {
	frame, from := make([]byte, size), netip.MustParseAddr("192.0.2.1")
	ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: to, Type: packet.EtherTypeIPv4})
	udp := packet.UDP(packet.IPv4(ip).Encode(packet.IPv4Fields{Source: from, Destination: from.Next(), Protocol: packet.ProtocolUDP, TTL: 1}))
	udp.Encode(packet.UDPFields{SourcePort: port, DestinationPort: 9})
	udp.FillChecksum(from, from.Next())
	return frame
}

func TestHashesAndChecksums(t *testing.T) {
	const noUDP = packet.HashAll &^ (packet.HashUDPv4 | packet.HashUDPv6)
	for revisions, fields := range map[uint32]packet.HashFields{7: noUDP, 15: packet.HashAll, 8: noUDP} {
		model, key := newModel(t), packet.SymmetricRSSKey()
		model.Revisions = revisions
		r := newRig(t, model, ethdev.Config{Queues: 3, RSS: &ethdev.RSS{Key: key}})
		if err := r.SetRSS(ethdev.RSS{Key: packet.DefaultRSSKey()}); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("a new key gave %v", err)
		}
		if got := r.Info().RSSFields; (got == packet.HashAll) != (revisions >= 8) {
			t.Errorf("revisions %#b hash fields %#x", revisions, got)
		}
		table := []uint16{2, 1, 1, 0}
		hasher, err := packet.NewHasher(key, fields)
		testenv.Must(t, err, r.SetRSS(ethdev.RSS{Table: table, Fields: fields}))
		for port := range uint16(200) {
			frame, checksum := datagram(model.MAC, 100+int(port%2)*5000, port), mbuf.ChecksumGood
			if port%3 == 0 {
				frame[99], checksum = 1, mbuf.ChecksumUnknown
			}
			want, _ := hasher.Frame(frame)
			model.Inject(frame)
			r.device.Step()
			var got [1]mbuf.Buf
			if r.rx[table[want%4]].Receive(got[:]) != 1 {
				t.Fatalf("revisions %#b: flow %d did not reach queue %d", revisions, port, table[want%4])
			}
			if hash, _ := got[0].RSSHash(); hash != want || got[0].Checksum() != checksum || got[0].Len() != len(frame) {
				t.Errorf("flow %d: %v, hash %#x and checksum %v, want %#x and %v", port, got[0], hash, got[0].Checksum(), want, checksum)
			}
			r.cache.Free(got[0])
		}
		r.device.Do(func() { model.Missed = 5 })
		if counters := r.DeviceCounters(); counters["rx_unicast_packets"] != 200 || r.Stats().RxMissed != 5 {
			t.Errorf("counters %v and %+v", counters, r.Stats())
		}
	}
}

func TestLinkAndFailures(t *testing.T) {
	model := newModel(t)
	r := newRig(t, model, ethdev.Config{})
	model.SetLink(false)
	r.awaitLink(t, false, "disconnected")
	model.SetLink(true)
	r.awaitLink(t, true, "")
	r.device.Do(func() { model.StopQueue(0x80000007) })
	r.awaitLink(t, false, "error 0x80000007")

	r = newRig(t, newModel(t), ethdev.Config{})
	r.device.Remove()
	r.awaitLink(t, false, "removed")
	testenv.WantError(t, r.SetMAC(packet.RandomMAC()), "removed")
}

// forwardCorrupted returns frames while the model changes bits of its completions. The rig checks for leaks.
func forwardCorrupted(t *testing.T, seed uint64, rarity uint8) (broken bool) {
	model, random := newModel(t), rand.New(rand.NewPCG(seed, 0))
	model.Skip, model.Corrupt = 5, func(completion []byte) {
		for random.IntN(int(rarity)+2) == 0 {
			completion[random.IntN(len(completion))] ^= 1 << random.IntN(8)
		}
	}
	r := newRig(t, model, ethdev.Config{})
	var burst [8]mbuf.Buf
	for i := range 100 {
		model.Inject(datagram(model.MAC, []int{60, 1514, 9000}[i%3], 1))
		r.device.Step()
		got := burst[:r.rx[0].Receive(burst[:])]
		for _, b := range got {
			if b.Len() < packet.EthernetLen || b.Len() > r.Info().MaxFrame() {
				t.Errorf("seed %d: received %v", seed, b)
			}
		}
		r.tx.SendOrDrop(got)
	}
	return !r.Link().Up
}

func TestBadCompletions(t *testing.T) {
	const seeds = 60
	broken := 0
	for seed := range uint64(seeds) {
		t.Run("", func(t *testing.T) {
			if forwardCorrupted(t, seed, uint8(seed*4)) {
				broken++
			}
		})
	}
	if barrier.HasDMA && barrier.HasMMIO && (broken == 0 || broken == seeds) {
		t.Errorf("%d of %d devices broke a ring", broken, seeds)
	}
}

func FuzzCompletions(f *testing.F) {
	f.Add(uint64(1), uint8(20))
	f.Fuzz(func(t *testing.T, seed uint64, rarity uint8) { forwardCorrupted(t, seed, rarity) })
}

func TestEveryCallMayFail(t *testing.T) {
	rt, device := sim.Start(t, newModel(t))
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 512})
	testenv.Must(t, err)
	for n, call := 1, "none yet"; call != ""; n++ {
		finish := device.Host().FailCall(n, unix.EIO)
		port, err := ethdev.Open(rt, device.Address(), ethdev.Config{Pool: pool, Queues: 2, Depth: 64})
		if call = finish(); err == nil {
			testenv.Must(t, port.Close())
		} else if call == "" {
			t.Fatal(err)
		}
		if leaks := device.Host().Leaks(); len(leaks) > 0 || pool.Available() != pool.Size() || call == "" && n < 10 {
			t.Fatalf("after call %d, %q, failed: %v, and %d buffers out", n, call, leaks, pool.Size()-pool.Available())
		}
	}
}

func TestOpenErrors(t *testing.T) {
	model := newModel(t)
	rt, device := sim.Start(t, model)
	refuses := func(args string, layout mbuf.PoolConfig, config ethdev.Config, want string) {
		t.Helper()
		var err error
		config.Pool, err = mbuf.NewPool(rt.Memory(), layout)
		testenv.Must(t, err)
		_, err = ethdev.Open(rt, args, config)
		testenv.WantError(t, err, want)
		testenv.Must(t, config.Pool.Close())
	}
	at, usual := device.Address(), mbuf.PoolConfig{}
	refuses("net_vmxnet3", usual, ethdev.Config{}, "takes a PCI address")
	refuses(at+",speed=1", usual, ethdev.Config{}, "speed")
	refuses(at, usual, ethdev.Config{Queues: 9, Depth: 64}, "has 8")
	refuses(at, usual, ethdev.Config{Depth: 32}, "64 to 4096")
	refuses(at, mbuf.PoolConfig{DataRoom: 64}, ethdev.Config{}, "DataRoom")
	refuses(at, mbuf.PoolConfig{Size: 600}, ethdev.Config{}, "pool")
	device.Do(func() { model.Revisions = 1 << 8 })
	refuses(at, usual, ethdev.Config{}, "revision up to 4")
}
