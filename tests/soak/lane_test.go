package soak

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
)

const (
	burstSize = 32
	depth     = 256 // of every ring of the ports under test and their peers
	poolSize  = 2048
)

// lane is the soak of one driver, which one goroutine at a time runs:
//
//	tester ⇄ inner [forwarder] outer ⇄ peer
//
// The outer port is the one under test, and stays open throughout. Its peer
// sends everything back. The other two are a pair of ring ports.
type lane struct {
	t    *testing.T
	name string
	cpu  int // for testpmd
	// plan chooses faults, and random all else, whose order depends on timing.
	plan, random *rand.Rand

	tester, inner, outer end
	// own is of the outer port's pool, and spare of one that is never starved.
	own, spare *mbuf.Cache
	hoard      []mbuf.Buf
	stocked    int // buffers that the outer port keeps for receiving, at most

	peer   peer
	faults []fault
	dpdk   *dpdkPeer // nil if there is none
	// window, unless 0, limits the packets under way.
	window uint64

	sent, back uint64
	newest     uint64 // number that has come back; they start at 1
	lost       uint64 // with killed peers and downed links
	strays     uint64 // frames that reached the outer port from elsewhere, to be dropped
	happened   map[string]int

	burst [burstSize]mbuf.Buf
	frame [overlongFrame]byte
}

// peer is what a lane needs of the far end.
type peer interface {
	// drops returns how many packets it has counted as dropped, in all its lives.
	drops() uint64
	// poll gives it a turn, if it has no process of its own.
	poll()
	// stop ends it for good.
	stop()
}

// end is a port with its queues.
type end struct {
	*ethdev.Port
	rx *ethdev.RxQueue
	tx *ethdev.TxQueue
}

func lease(port *ethdev.Port, cache *mbuf.Cache) (e end, err error) {
	e.Port = port
	if e.rx, err = port.LeaseRx(0, cache); err == nil {
		e.tx, err = port.LeaseTx(0, cache)
	}
	return e, err
}

func (e end) close() error {
	e.rx.Release()
	e.tx.Release()
	return e.Close()
}

func dropsOf(s ethdev.Stats) uint64 { return s.RxMissed + s.RxErrors + s.TxDropped }

// newLane opens the outer port with open. The caller adds the peer and the faults.
func newLane(t *testing.T, name string, rt *eal.Runtime, open func(ethdev.Config) (*ethdev.Port, error)) *lane {
	l := &lane{t: t, name: name, cpu: rt.Config().CPUs[0], happened: map[string]int{}, hoard: make([]mbuf.Buf, 0, poolSize), stocked: depth}
	for _, cache := range []**mbuf.Cache{&l.own, &l.spare} {
		pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: poolSize})
		l.must(err)
		*cache = pool.NewCache()
		t.Cleanup((*cache).Close)
	}
	config := ethdev.Config{Pool: l.own.Pool(), Depth: depth, MTU: 1500}
	outer, err := open(config)
	l.must(err)
	config.MTU = overlongFrame
	tester, inner, err := ringnet.OpenPair(rt, ringnet.Options{}, ringnet.Options{}, config)
	l.must(err)
	for e, port := range map[*end]*ethdev.Port{&l.tester: tester, &l.inner: inner, &l.outer: outer} {
		*e, err = lease(port, l.own)
		l.must(err)
		t.Cleanup(func() { l.must(e.close()) })
	}
	t.Cleanup(func() { l.refill() })
	return l
}

// failf ends the calling goroutine.
func (l *lane) failf(format string, args ...any) {
	l.t.Helper()
	state := ""
	if l.outer.Port != nil && l.peer != nil {
		s := l.outer.Stats()
		state = fmt.Sprintf("\nsent %d, back %d, newest %d, lost %d, dropped by the peer %d\nport: tx %d, rx %d, %v, %+v\nafter %v",
			l.sent, l.back, l.newest, l.lost, l.peer.drops(), s.TxPackets, s.RxPackets, s.Drops, l.outer.Link(), l.happened)
	}
	l.t.Errorf("%s: %s%s", l.name, fmt.Sprintf(format, args...), state)
	runtime.Goexit()
}

func (l *lane) must(err error) {
	l.t.Helper()
	if err != nil {
		l.failf("%v", err)
	}
}

// packet makes the next packet, of either pool and sometimes in two segments.
func (l *lane) packet(size int) mbuf.Buf {
	l.sent++
	frame, split := l.frame[:size], size
	fillFrame(frame, l.sent)
	if l.random.IntN(16) == 0 {
		split = len(frameHeader) + l.random.IntN(size-len(frameHeader))
	}
	b := l.segment(frame[:split])
	if split < size {
		b.Chain(l.segment(frame[split:]))
	}
	return b
}

func (l *lane) segment(data []byte) (b mbuf.Buf) {
	ok := false
	if len(l.hoard) == 0 && l.random.IntN(8) > 0 {
		b, ok = l.own.Alloc()
	}
	if !ok {
		if b, ok = l.spare.Alloc(); !ok {
			l.failf("the spare pool is empty, so buffers have leaked")
		}
	}
	copy(b.SetLen(len(data)), data)
	return b
}

// offer sends a burst of mixed sizes, as far as the window allows.
func (l *lane) offer() {
	if l.window > 0 && l.unaccounted()+burstSize > int64(l.window) {
		return
	}
	burst := l.burst[:1+l.random.IntN(burstSize)]
	for i := range burst {
		burst[i] = l.packet(frameSize(l.random))
	}
	l.tester.tx.SendOrDrop(burst)
}

// turn forwards a burst each way, checks what has come back, and returns how many did.
func (l *lane) turn() int {
	burst := l.burst[:]
	l.outer.tx.SendOrDrop(burst[:l.inner.rx.Receive(burst)])
	l.peer.poll()
	if len(l.hoard) > 0 {
		l.starve()
	}
	l.inner.tx.SendOrDrop(burst[:l.outer.rx.Receive(burst)])
	burst = burst[:l.tester.rx.Receive(burst)]
	defer l.own.Free(burst...)
	for _, b := range burst {
		frame := l.frame[:b.CopyTo(l.frame[:], 0)]
		switch number, err := frameNumber(frame); {
		case err != nil:
			l.failf("a packet of %d bytes is corrupt: %v: %.48x", b.Len(), err, frame)
		case number <= l.newest || number > l.sent:
			l.failf("packet %d is a duplicate or out of order", number)
		default:
			l.newest = number
			l.back++
		}
	}
	return len(burst)
}

// until forwards until done, which may send, reports true.
func (l *lane) until(what string, done func() bool) {
	l.t.Helper()
	for deadline, idle := time.Now().Add(testenv.Patience), 0; !done(); {
		if l.turn() > 0 {
			idle = 0
		} else if idle++; idle > 4 { // the peer may need this CPU
			time.Sleep(100 * time.Microsecond)
		}
		if time.Now().After(deadline) {
			l.failf("timed out waiting until %s", what)
		}
	}
}

// flow sends until n more packets have come back, and leaves others under way.
func (l *lane) flow(n uint64) {
	goal := l.back + n
	l.until("traffic flows", func() bool { l.offer(); return l.back >= goal })
}

// push sends n packets, whatever becomes of them.
func (l *lane) push(n uint64) {
	goal := l.sent + n
	l.until("packets are sent", func() bool { l.offer(); return l.sent >= goal })
	l.turn()
}

// drain returns when nothing is under way. Packets keep their order, so that is
// when the last one sent has come back; if it is dropped, another follows.
func (l *lane) drain() {
	var again time.Time
	pause, first := time.Millisecond, l.sent+1
	l.until("the last packet comes back", func() bool {
		if l.newest == l.sent && l.sent >= first {
			return true
		}
		if time.Now().After(again) {
			l.tester.tx.SendOrDrop([]mbuf.Buf{l.packet(shortestFrame)})
			pause = min(2*pause, time.Second)
			again = time.Now().Add(pause)
		}
		return false
	})
}

// unaccounted returns how many packets are neither back, counted as dropped, nor written off.
func (l *lane) unaccounted() int64 {
	return int64(l.sent + l.strays - l.back - l.lost - dropsOf(l.outer.Stats()) - l.peer.drops())
}

// audit checks that traffic has resumed, and balances the books. No more than
// allowed packets may have vanished since the last audit.
func (l *lane) audit(after string, allowed uint64) {
	l.t.Helper()
	l.drain()
	l.drain() // a peer publishes its drops before it takes another packet
	tester, inner, outer := l.tester.Stats(), l.inner.Stats(), l.outer.Stats()
	switch {
	case inner.RxPackets != outer.TxPackets+outer.TxDropped:
		l.failf("after %s, the forwarder took in %d packets, but sent %d and dropped %d", after, inner.RxPackets, outer.TxPackets, outer.TxDropped)
	case outer.RxPackets != inner.TxPackets+inner.TxDropped:
		l.failf("after %s, the forwarder got back %d packets, but passed on %d and dropped %d", after, outer.RxPackets, inner.TxPackets, inner.TxDropped)
	case inner.RxPackets != l.sent || tester.RxPackets != l.back || outer.RxPackets != l.back:
		l.failf("after %s, the ring ports have %+v and %+v", after, tester, inner)
	}
	missing := l.unaccounted()
	if missing < 0 || uint64(missing) > allowed {
		l.failf("after %s, %d packets are unaccounted for, where 0 to %d may be", after, missing, allowed)
	}
	l.lost += uint64(missing)
}

func outOf(cache *mbuf.Cache) int { return cache.Pool().Size() - cache.Pool().Available() }

// finish closes the port, requires every buffer back, and reports.
func (l *lane) finish() {
	l.audit("the last round", 0)
	l.peer.stop()
	s := l.outer.Stats()
	l.must(l.outer.close())
	if own, spare := outOf(l.own), outOf(l.spare); own != 0 || spare != 0 {
		l.failf("%d and %d buffers have not returned to their pools", own, spare)
	}
	for _, f := range l.faults {
		if l.happened[f.name] < leastRounds {
			l.failf("%q was not in every round", f.name)
		}
	}
	l.t.Logf("%s: sent %d + strays %d = back %d + dropped %d + dropped by peers %d + lost in faults %d\n\t%v\n\t%v",
		l.name, l.sent, l.strays, l.back, dropsOf(s), l.peer.drops(), l.lost, s.Drops, l.happened)
}
