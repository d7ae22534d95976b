package ringnet_test

import (
	"encoding/hex"
	"errors"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
	"github.com/gopmd/gopmd/ring"
)

// start returns a cache of a pool that must be full again when the test ends.
func start(t testing.TB) (*eal.Runtime, *mbuf.Cache) {
	cache := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{Size: 2048}))
	rt := porttest.RuntimeWith(t, eal.Config{})
	return rt, cache
}

func rxQueue(t testing.TB, p *ethdev.Port, index int, cache *mbuf.Cache) *ethdev.RxQueue {
	rx, err := p.LeaseRx(index, cache)
	testenv.Must(t, err)
	t.Cleanup(rx.Release)
	return rx
}

func txQueue(t testing.TB, p *ethdev.Port, index int, cache *mbuf.Cache) *ethdev.TxQueue {
	tx, err := p.LeaseTx(index, cache)
	testenv.Must(t, err)
	t.Cleanup(tx.Release)
	return tx
}

// segment is, with port 2794, the first example in Microsoft's RSS specification.
func segment(sourcePort uint16) []byte {
	frame := make([]byte, 60)
	ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Type: packet.EtherTypeIPv4})
	tcp := packet.IPv4(ip).Encode(packet.IPv4Fields{
		Source: netip.MustParseAddr("66.9.149.187"), Destination: netip.MustParseAddr("161.142.100.80"), Protocol: packet.ProtocolTCP,
	})
	packet.TCP(tcp).Encode(packet.TCPFields{SourcePort: sourcePort, DestinationPort: 1766})
	return frame
}

func TestRSS(t *testing.T) {
	rt, cache := start(t)
	a, b := openPair(t, rt, ethdev.Config{Pool: cache.Pool(), Queues: 5, RSS: &ethdev.RSS{}})
	tx := txQueue(t, a, 4, cache)
	var queues []*ethdev.RxQueue
	for i := range 5 {
		queues = append(queues, rxQueue(t, b, i, cache))
	}
	firstBit, _ := hex.DecodeString("80" + strings.Repeat("00", 39))
	for _, c := range []struct {
		set    ethdev.RSS
		queue  int
		hash   uint32
		hashed bool
	}{
		{ethdev.RSS{}, 0x51ccc178 % 128 % 5, 0x51ccc178, true},
		{ethdev.RSS{Fields: packet.HashIPv4}, 0x323e8fc2 % 128 % 5, 0x323e8fc2, true},
		{ethdev.RSS{Table: []uint16{1, 1, 3, 1}}, 3, 0x323e8fc2, true},
		{ethdev.RSS{Key: firstBit}, 1, 0, true}, // the source's first bit is clear
		{ethdev.RSS{Fields: packet.HashIPv6}, 0, 0, false},
	} {
		testenv.Must(t, b.SetRSS(c.set))
		one := []mbuf.Buf{pooltest.Packet(t, cache, segment(2794))}
		if tx.Send(one) != 1 || queues[c.queue].Receive(one) != 1 {
			t.Fatalf("%+v: nothing on queue %d", c.set, c.queue)
		}
		if hash, hashed := one[0].RSSHash(); hash != c.hash || hashed != c.hashed {
			t.Errorf("%+v: the hash is %#x, %v", c.set, hash, hashed)
		}
		cache.Free(one...)
	}
	if rss, err := a.RSS(); err != nil || rss.Fields != packet.HashAll {
		t.Errorf("the sender's own settings became %+v, %v", rss, err)
	}
}

// Two senders fill tiny rings while the table changes: each packet arrives once.
func TestRSSUnderTraffic(t *testing.T) {
	const perSender, queueCount = 5000, 4
	rt, cache := start(t)
	p, err := ringnet.Open(rt, ringnet.Options{}, ethdev.Config{Pool: cache.Pool(), RxQueues: queueCount, TxQueues: 2, Depth: 16, RSS: &ethdev.RSS{}})
	testenv.Must(t, err)
	var wg sync.WaitGroup
	defer wg.Wait()
	for sender := range 2 {
		own := pooltest.Cache(t, cache.Pool())
		tx := txQueue(t, p, sender, own)
		wg.Go(func() {
			burst := make([]mbuf.Buf, 20)
			for next := sender * perSender; next < (sender+1)*perSender; runtime.Gosched() {
				n := own.AllocPackets(burst[:min(len(burst), (sender+1)*perSender-next)], mbuf.NoPort, 60)
				for i, b := range burst[:n] {
					copy(b.Bytes(), segment(uint16(next+i)))
				}
				sent := tx.Send(burst[:n])
				own.Free(burst[sent:n]...)
				next += sent
			}
		})
	}
	var queues []*ethdev.RxQueue
	for i := range queueCount {
		queues = append(queues, rxQueue(t, p, i, cache))
	}
	seen, burst := map[uint16]bool{}, make([]mbuf.Buf, 8)
	for turn, total := 0, 0; total < 2*perSender; turn++ {
		if turn%64 == 0 {
			testenv.Must(t, p.SetRSS(ethdev.RSS{Table: []uint16{uint16(turn / 64 % queueCount), 1, 2, 3}}))
		}
		for _, b := range burst[:queues[turn%queueCount].Receive(burst)] {
			seen[packet.TCP(b.Bytes()[34:]).SourcePort()] = true
			total++
			cache.Free(b)
		}
		runtime.Gosched()
	}
	if len(seen) != 2*perSender {
		t.Errorf("%d different packets arrived, want %d", len(seen), 2*perSender)
	}
	for i := range queueCount {
		if p.QueueStats(i).RxPackets == 0 {
			t.Errorf("queue %d received nothing", i)
		}
	}
}

func TestWithoutRSS(t *testing.T) {
	rt, cache := start(t)
	p, err := ethdev.Open(rt, "net_ring0", ethdev.Config{Pool: cache.Pool(), RxQueues: 2, TxQueues: 4})
	testenv.Must(t, err)
	if err := p.SetRSS(ethdev.RSS{}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("SetRSS returned %v", err)
	}
	one := []mbuf.Buf{pooltest.Packet(t, cache, segment(1))}
	if txQueue(t, p, 3, cache).Send(one) != 1 || rxQueue(t, p, 1, cache).Receive(one) != 1 {
		t.Fatal("transmit queue 3 does not feed receive queue 1")
	}
	if _, hashed := one[0].RSSHash(); hashed {
		t.Error("the packet has a hash")
	}
	cache.Free(one...)
}

func TestClosingOneOfAPair(t *testing.T) {
	rt, cache := start(t)
	a, b := openPair(t, rt, ethdev.Config{Pool: cache.Pool()})
	one := []mbuf.Buf{pooltest.Packet(t, cache, segment(1))}
	tx := txQueue(t, a, 0, cache)
	tx.Send(one)
	tx.Release()
	testenv.Must(t, a.Close())
	if rxQueue(t, b, 0, cache).Receive(one) != 1 {
		t.Fatal("what was sent before is lost")
	}
	txQueue(t, b, 0, cache).SendOrDrop(one)
	if b.Link().Up || b.Stats().Drops[ethdev.TxLinkDown] != 1 {
		t.Errorf("got %+v and %+v", b.Link(), b.Stats())
	}
}

func TestOwnRingsKeepTheirPackets(t *testing.T) {
	rt, cache := start(t)
	rings := newRings(t, 1)
	p, err := ringnet.OpenRings(rt, ringnet.Options{}, nil, rings, ethdev.Config{Pool: cache.Pool()})
	testenv.Must(t, err)
	one := []mbuf.Buf{pooltest.Packet(t, cache, segment(1))}
	tx, rx := txQueue(t, p, 0, cache), rxQueue(t, p, 0, cache)
	if tx.Send(one) != 1 || rx.Receive(one) != 0 {
		t.Fatalf("got %+v", p.Stats())
	}
	tx.Release()
	rx.Release()
	if testenv.Must(t, p.Close()); rings[0].Len() != 1 {
		t.Errorf("the ring holds %d packets", rings[0].Len())
	}
}

func TestRefusals(t *testing.T) {
	rt, cache := start(t)
	config, twin := ethdev.Config{Pool: cache.Pool()}, ringnet.Options{Name: "twin"}
	_, _, sameName := ringnet.OpenPair(rt, twin, twin, config)
	_, noRings := ringnet.OpenRings(rt, twin, nil, nil, config) // the name is free again
	_, nilRing := ringnet.OpenRings(rt, twin, []*ring.Ring[mbuf.Buf]{nil}, nil, config)
	_, key := ethdev.Open(rt, "net_ring0,nodeaction=r0:0:CREATE", config)
	for want, err := range map[string]error{"already open": sameName, "at least one": noRings, "none that is nil": nilRing, "unknown key": key} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func BenchmarkLoopback(b *testing.B) {
	for name, rss := range map[string]*ethdev.RSS{"plain": nil, "RSS": {}} {
		b.Run(name, func(b *testing.B) {
			rt, cache := start(b)
			p, err := ringnet.Open(rt, ringnet.Options{}, ethdev.Config{Pool: cache.Pool(), RSS: rss})
			testenv.Must(b, err)
			rx, tx := rxQueue(b, p, 0, cache), txQueue(b, p, 0, cache)
			burst := make([]mbuf.Buf, 32)
			for i := range burst {
				burst[i] = pooltest.Packet(b, cache, segment(uint16(i)))
			}
			for b.Loop() {
				rx.Receive(burst[:tx.Send(burst)])
			}
			cache.Free(burst...)
			b.ReportMetric(float64(p.Stats().RxPackets)/b.Elapsed().Seconds()/1e6, "Mpps")
		})
	}
}

// One port changes its queues again and again, while its peer sends and receives.
func TestPairLosesNothingInARestart(t *testing.T) {
	rt, cache := start(t)
	a, b := openPair(t, rt, ethdev.Config{Pool: cache.Pool(), Queues: 2, Depth: 64})
	var stop atomic.Bool
	var wg sync.WaitGroup
	for i := range 2 {
		own := pooltest.Cache(t, cache.Pool())
		rx, tx := rxQueue(t, a, i, own), txQueue(t, a, i, own)
		wg.Go(func() {
			for burst := make([]mbuf.Buf, 4); !stop.Load() || a.Stats().RxPackets < b.Stats().TxPackets; runtime.Gosched() {
				if own.Free(burst[:rx.Receive(burst)]...); !stop.Load() {
					tx.SendOrDrop(burst[:own.AllocPackets(burst, 0, 60)])
				}
			}
		})
	}
	turn := func(queues int, send bool) {
		for i := range queues {
			rx, rxErr := b.LeaseRx(i, cache)
			tx, txErr := b.LeaseTx(i, cache)
			testenv.Must(t, rxErr, txErr)
			porttest.Receive(rx, cache)
			if porttest.Receive(rx, cache); send {
				porttest.Offer(t, tx, cache, segment(1))
			}
			rx.Release()
			tx.Release()
		}
	}
	for n := range 40 {
		queues := 1 + (n+2)%4
		testenv.Must(t, b.Stop(), b.Start(t.Context(), ethdev.QueueConfig{Queues: queues}))
		before := b.Stats().RxPackets
		testenv.Eventually(t, "packets arrive", func() bool { turn(queues, true); return b.Stats().RxPackets > before })
	}
	stop.Store(true)
	wg.Wait()
	testenv.Eventually(t, "every packet arrives", func() bool { turn(2, false); return b.Stats().RxPackets == a.Stats().TxPackets })
}
