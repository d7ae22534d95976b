package virtio

import (
	"testing"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// eventRing is a split ring with event indexes, whose device is the test.
type eventRing struct {
	*ring
	t     *testing.T
	kicks int
}

func newEventRing(t *testing.T) *eventRing {
	memory, err := hugepage.New(hugepage.Config{Policy: hugepage.Never})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, memory.Close()) })
	s, err := newSession(t.Context(), memory, plan{features: virtio.Version1 | virtio.InOrder | virtio.EventIndex, pairs: 1, ringSize: 16, shared: true})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, releaseAll(s.rings)) })
	r := &eventRing{ring: s.tx[0], t: t}
	r.kick = func() { r.kicks++ }
	return r
}

func (r *eventRing) post(chains int) {
	for range chains {
		r.offerChain(mbuf.Buf{}, []piece{{length: headerLen}})
	}
	r.publish()
}

// useAll has the device use every chain, and reports whether it must interrupt.
func (r *eventRing) useAll() bool {
	interrupt := virtio.NeedEvent(virtio.LE16(*r.split.UsedEvent), r.offered, r.used)
	*r.split.UsedIndex = virtio.LE16(r.offered)
	slots, err := r.completed()
	testenv.Must(r.t, err)
	r.retire(slots, mbuf.Free)
	return interrupt
}

func TestEventIndexLosesNoWakeUp(t *testing.T) {
	r := newEventRing(t)
	*r.split.AvailEvent = 0xffff // no request yet
	for round := range 50_000 {  // the indices wrap
		r.setInterrupts(true)
		asked, before := r.offered, r.kicks
		r.post(1 + round%3)
		if round%2 == 0 {
			r.kickIfWanted() // too early to see the request
			r.post(1)
			before = r.kicks
		}
		*r.split.AvailEvent = virtio.LE16(asked)
		r.notify()
		if r.kicks == before {
			t.Fatalf("round %d: the device asked for a kick at %d and got none", round, asked)
		}
		if !r.useAll() {
			t.Fatalf("round %d: the device sees no request for an interrupt", round)
		}
	}
}

func TestEventIndexIsQuietWhilePolling(t *testing.T) {
	const laps, burst = 3, 4
	r := newEventRing(t)
	interrupts := 0
	for range laps << 16 / burst {
		r.post(burst)
		if r.notify(); r.useAll() {
			interrupts++
		}
	}
	if flags := r.split.Avail.Flags; r.kicks > laps || interrupts > laps || flags != 0 {
		t.Fatalf("%d kicks and %d interrupts as the indices wrapped %d times, with flags %#x", r.kicks, interrupts, laps, flags)
	}
}
