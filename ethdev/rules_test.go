package ethdev_test

import (
	"context"
	"errors"
	"io"
	"math"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

func toPort(port uint16) flow.Match {
	return flow.Match{Outer: flow.Headers{EtherType: flow.Is(packet.EtherTypeIPv4), Protocol: flow.Is(packet.ProtocolUDP), DstPort: flow.Is(port)}}
}

func datagramTo(port uint16) []byte {
	frame := make([]byte, 60)
	frame[12], frame[14], frame[23], frame[36], frame[37] = 8, 0x45, byte(packet.ProtocolUDP), byte(port>>8), byte(port)
	return frame
}

func wantIs(t *testing.T, err, target error, text string) {
	t.Helper()
	if testenv.WantError(t, err, text); !errors.Is(err, target) {
		t.Errorf("%v does not wrap %v", err, target)
	}
}

func TestRuleErrors(t *testing.T) {
	r := openRuled(t, newWire(), ethdev.Config{})
	_, err := r.AddRule(flow.Rule{Queues: []int{1}})
	testenv.WantError(t, err, "net_fake0: the rule names queue 1, but the last receive queue is 0")
	_, err = r.AddRule(flow.Rule{Priority: -1})
	testenv.WantError(t, err, "priority -1")
	_, err = r.AddRule(flow.Rule{Place: flow.Hardware})
	wantIs(t, err, errors.ErrUnsupported, "net_fake cannot offload flow rules")
	_, err = r.ValidateRule(flow.Rule{Place: flow.Hardware})
	wantIs(t, err, errors.ErrUnsupported, "cannot run in hardware")
	if place, err := r.ValidateRule(flow.Rule{}); place != flow.Software || err != nil || len(r.RuleIDs()) > 0 {
		t.Errorf("validating gave %v, %v, and left the rules %v", place, err, r.RuleIDs())
	}
	id := r.add(flow.Rule{})
	testenv.Must(t, r.RemoveRule(id))
	wantIs(t, r.RemoveRule(id), ethdev.ErrNoRule, "rule 0")
	if r.add(flow.Rule{}) == id {
		t.Error("an id was reused")
	}
	testenv.Must(t, r.Close())
	_, err = r.AddRule(flow.Rule{})
	wantIs(t, err, ethdev.ErrClosed, "closed")
}

func TestRuleDisplacesThoseBeneathIt(t *testing.T) {
	n := newNIC()
	n.refuses = func(r flow.Rule) bool { return r.Match.Outer.TTL.Used() }
	r := openRuled(t, n, ethdev.Config{})
	beneath := r.add(flow.Rule{Priority: 1, Match: toPort(1), Drop: true, Count: true})
	apart := r.add(flow.Rule{Priority: 1, Match: toPort(2), Drop: true, Place: flow.Hardware})
	n.arrive(datagramTo(1))
	above := flow.Rule{Match: toPort(2)}
	above.Match.Outer.TTL = flow.Is[uint8](0)
	_, err := r.ValidateRule(above)
	wantIs(t, err, errors.ErrUnsupported, "push rule 1")
	_, err = r.AddRule(above)
	wantIs(t, err, errors.ErrUnsupported, "push rule 1")

	above.Match.Outer.DstPort.Value, n.stuck = 1, true
	_, err = r.AddRule(above)
	wantIs(t, err, errNIC, "taking rule 0 out")
	wantIs(t, r.RemoveRule(beneath), errNIC, "removing rule 0")
	if n.stuck = false; len(r.RuleIDs()) != 2 || r.query(beneath).Place != flow.Hardware {
		t.Fatalf("failures left the rules %v", r.RuleIDs())
	}
	r.add(above)
	n.arrive(datagramTo(1))
	if s := r.query(beneath); len(r.collect()) != 1 || s.Place != flow.Software || s.Packets != 1 || r.query(apart).Place != flow.Hardware {
		t.Errorf("the rule beneath is %+v", s)
	}
}

// Both the old rules and the new drop the frames, which wait in the device meanwhile.
func TestWaitingPacketsAreStillJudged(t *testing.T) {
	n := newNIC()
	r := openRuled(t, n, ethdev.Config{})
	r.add(flow.Rule{Priority: 1, Match: toPort(1), Drop: true})
	above := r.add(flow.Rule{Match: toPort(1), Drop: true, Place: flow.Software})
	for range 300 {
		n.arrive(datagramTo(1))
	}
	testenv.Must(t, r.RemoveRule(above))
	if got := r.collect(); len(got) > 0 || r.Stats().RxFiltered != 300 {
		t.Errorf("%d frames came through: %+v", len(got), r.Stats())
	}
	n.wire.arrive(datagramTo(1)) // past the device's rules
	if len(r.collect()) != 1 {
		t.Error("software is still at work, with no rule left in it")
	}
}

func TestRuleAppliesToABurstUnderWay(t *testing.T) {
	f := newFake()
	var r *ruled
	f.receiver = receiverFunc(func(q *ethdev.Queue, bufs []mbuf.Buf) (int, int) {
		r.add(flow.Rule{Drop: true})
		return generate(q, bufs)
	})
	if r = openRuled(t, f, ethdev.Config{}); r.drain(r.rx[0], 4) != 0 {
		t.Error("packets that arrived after AddRule escaped the rule")
	}
}

func TestFullInboxCountsItsLossAndLeaksNothing(t *testing.T) {
	w := newWire()
	r := openRuled(t, w, ethdev.Config{RxQueues: 2})
	r.add(flow.Rule{Queues: []int{1}})
	for range 1500 {
		w.arrive(datagramTo(1))
		r.drain(r.rx[0], 1)
	}
	testenv.Must(t, r.RemoveAllRules())
	if got, s := r.drain(r.rx[1], 24), r.Stats(); got != 24 || s.RxPackets != 24 || s.Drops[ethdev.RxHandoffFull] != 1500-1024 {
		t.Errorf("queue 1 got %d: %+v", got, s)
	}
	r.release()
	if testenv.Must(t, r.Close()); r.Stats().RxMissed != 1500-24 || r.pool.Available() != r.pool.Size() {
		t.Errorf("%d of %d buffers are back: %+v", r.pool.Available(), r.pool.Size(), r.Stats())
	}
}

func TestRecordedPortLosesNothingBetweenQueues(t *testing.T) {
	w := newWire()
	w.info.Recorded, w.ended = true, true
	r := openRuled(t, w, ethdev.Config{RxQueues: 2})
	r.add(flow.Rule{Queues: []int{1}})
	for range 3000 {
		w.arrive(datagramTo(1))
	}
	got := r.drain(r.rx[1], 32)
	for r.rx[1].Err() == nil {
		r.drain(r.rx[0], 512)
		got += r.drain(r.rx[1], 32)
	}
	if got != 3000 || !errors.Is(r.rx[1].Err(), io.EOF) {
		t.Errorf("%d frames arrived before %v", got, r.rx[1].Err())
	}
}

func TestRulesSurviveARestart(t *testing.T) {
	n := newNIC()
	r := openRuled(t, n, ethdev.Config{RxQueues: 2})
	hard := r.add(flow.Rule{Match: toPort(1), Drop: true, Count: true})
	soft := r.add(flow.Rule{Match: toPort(2), Queues: []int{1}, Count: true, Place: flow.Software})
	for round := range uint64(3) {
		n.arrive(datagramTo(1))
		n.arrive(datagramTo(2))
		got, h, s := r.collect(), r.query(hard), r.query(soft)
		if len(got) != 1 || got[0].queue != 1 || h.Place != flow.Hardware || h.Packets != round+1 || s.Packets != round+1 || len(n.rules) != 2 {
			t.Fatalf("round %d delivered %v, with %+v and %+v", round, got, h, s)
		}
		r.release()
		testenv.Must(t, r.Stop())
		_, err := r.AddRule(flow.Rule{})
		wantIs(t, err, ethdev.ErrStopped, "stopped")
		testenv.WantError(t, r.Start(t.Context(), ethdev.QueueConfig{RxQueues: 1}), "rule 1: the rule names queue 1")
		testenv.Must(t, r.Start(t.Context(), ethdev.QueueConfig{RxQueues: 3 + int(round)}))
		r.leaseAll()
	}
}

// idle is a queue with nothing to receive, which says when it is slept on.
type idle struct {
	never eventfd.FD
	armed chan struct{}
}

func (idle) Receive(*ethdev.Queue, []mbuf.Buf) (n, bytes int) { return 0, 0 }
func (idle) Disarm(*ethdev.Queue)                             {}

func (i idle) Arm(*ethdev.Queue) (fd int, ready bool) {
	select {
	case i.armed <- struct{}{}:
	default:
	}
	return int(i.never), false
}

type halfIdle struct {
	*wire
	idle idle
}

func (h halfIdle) Receiver(queue int) ethdev.Receiver {
	if queue == 1 {
		return h.idle
	}
	return h.wire.Receiver(queue)
}

func TestHandOffWakesASleeper(t *testing.T) {
	event, err := eventfd.New()
	testenv.Must(t, err)
	defer event.Close()
	device := halfIdle{newWire(), idle{event, make(chan struct{}, 1)}}
	r := openRuled(t, device, ethdev.Config{RxQueues: 2})
	r.add(flow.Rule{Queues: []int{1}})
	ctx, cancel := context.WithCancel(t.Context())
	sleeper, err := ethdev.NewSleeper(ctx, r.rx[1])
	testenv.Must(t, err)
	defer sleeper.Close()
	arrived := make(chan struct{})
	var wg sync.WaitGroup
	defer func() { cancel(); wg.Wait() }()
	wg.Go(func() {
		for room := make([]mbuf.Buf, 1); ctx.Err() == nil; {
			n := r.rx[1].Receive(room)
			if sleeper.Polled(n); n > 0 {
				mbuf.Free(room...)
				arrived <- struct{}{}
			}
		}
	})
	// Unwoken, it looks again after a second. A busy machine may slow any one attempt.
	for deadline, prompt := time.Now().Add(testenv.Patience), 0; prompt < 3; {
		<-device.idle.armed
		time.Sleep(20 * time.Millisecond)
		start := time.Now()
		device.arrive(datagramTo(1))
		r.drain(r.rx[0], 1)
		<-arrived
		if prompt++; time.Since(start) > 500*time.Millisecond {
			if prompt = 0; time.Now().After(deadline) {
				t.Fatal("the sleeper is not woken")
			}
		}
	}
}

func TestSleeperStaysUpWhileRulesDrop(t *testing.T) {
	f := newFake()
	armed := make(chan struct{}, 1)
	f.receiver = struct {
		receiverFunc
		ethdev.Waker
	}{generate, idle{-1, armed}}
	r := openRuled(t, f, ethdev.Config{Isolated: true})
	sleeper, err := ethdev.NewSleeper(t.Context(), r.rx[0])
	testenv.Must(t, err)
	defer sleeper.Close()
	for start, turns := time.Now(), 0; turns < 1000 || time.Since(start) < 5*time.Millisecond; turns++ {
		sleeper.Polled(r.drain(r.rx[0], 8))
	}
	if len(armed) > 0 {
		t.Error("it slept on a busy queue")
	}
}

// One rule after another takes over a flow, among others that come and go.
func TestRulesChangeUnderTraffic(t *testing.T) {
	const frames = 6000
	n := newNIC()
	n.refuses = func(r flow.Rule) bool { return r.Match.Outer.DstPort.Value > 1 }
	r := openRuled(t, n, ethdev.Config{RxQueues: 2})
	r.release()
	r.add(flow.Rule{Priority: 9, Match: toPort(1), Drop: true})
	holder := r.add(flow.Rule{Match: toPort(1), Mark: 1})
	var received, unmarked atomic.Int64
	ctx, cancel := context.WithTimeout(t.Context(), 4*testenv.Patience)
	var wg sync.WaitGroup
	defer func() { cancel(); wg.Wait() }()
	for queue := range 2 {
		cache := pooltest.Cache(t, r.pool)
		rx, err := r.LeaseRx(queue, cache)
		testenv.Must(t, err)
		wg.Go(func() {
			defer rx.Release()
			for room := make([]mbuf.Buf, 8); ctx.Err() == nil; runtime.Gosched() {
				got := room[:rx.Receive(room)]
				for _, b := range got {
					if _, marked := b.Mark(); !marked {
						unmarked.Add(1)
					}
				}
				cache.Free(got...)
				received.Add(int64(len(got)))
			}
		})
	}
	wg.Go(func() {
		for sent := int64(0); sent < frames && ctx.Err() == nil; runtime.Gosched() {
			for ; sent < min(received.Load()+64, frames); sent++ {
				n.arrive(datagramTo(1))
			}
		}
	})
	var others []ethdev.RuleID
	for i := 0; received.Load() < frames && ctx.Err() == nil && r.Stats().RxFiltered == 0; i++ {
		next := r.add(flow.Rule{Priority: i % 3, Match: toPort(1), Mark: 1, Queues: []int{i % 2}, Place: []flow.Place{flow.Software, 4: 0}[i%5]})
		testenv.Must(t, r.RemoveRule(holder))
		if holder, others = next, append(others, r.add(flow.Rule{Match: toPort(uint16(2 + len(others))), Drop: true})); len(others) > i%97 {
			for _, id := range others {
				testenv.Must(t, r.RemoveRule(id))
			}
			others = nil
		}
		runtime.Gosched()
	}
	if received.Load() != frames || unmarked.Load() > 0 {
		t.Errorf("%d of %d frames arrived, %d without a mark: %+v", received.Load(), frames, unmarked.Load(), r.Stats())
	}
}

// connection is one of many rules that do not overlap.
func connection(i int) flow.Rule {
	rule := flow.Rule{Match: toPort(uint16(i % 1000)), Count: true, Mark: uint32(i)}
	rule.Match.Outer.Src = flow.Addr(netip.AddrFrom4([4]byte{0, 0, 0, byte(i / 1000)}))
	return rule
}

func TestRuleLimit(t *testing.T) {
	if testing.Short() {
		t.Skip("it adds every rule that a port takes")
	}
	w := newWire()
	r := openRuled(t, w, ethdev.Config{})
	for i := range flow.MaxRules {
		r.add(connection(i))
	}
	_, err := r.AddRule(flow.Rule{})
	testenv.WantError(t, err, "65536 rules, which is the limit")
	if w.arrive(datagramTo(999)); r.collect()[0].mark != 999 {
		t.Error("the wrong rule won")
	}
}

func TestRulesAllocateNothingPerBurst(t *testing.T) {
	r := openRuled(t, newFake(), ethdev.Config{RxQueues: 2})
	for i := range 100 {
		r.add(connection(i))
	}
	r.add(flow.Rule{Priority: 1, Queues: []int{1, 0}, Count: true, Mark: 1})
	bufs := make([]mbuf.Buf, 32)
	least := math.Inf(1)
	for range 5 { // the rules are merged once in the background
		least = min(least, testing.AllocsPerRun(20, func() {
			for _, rx := range r.rx {
				r.cache.Free(bufs[:rx.Receive(bufs)]...)
			}
		}))
	}
	if least > 0 {
		t.Errorf("%v allocations a burst", least)
	}
}
