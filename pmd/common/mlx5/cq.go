package mlx5

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// counterMask covers the consumer counter of a completion or event queue.
const counterMask = 1<<24 - 1

// CQConfig describes a completion queue.
type CQConfig struct {
	// Entries is rounded up to a power of two.
	Entries int
	UAR     *UAR
	// Events allows Arm.
	Events bool
	// Edit, unless nil, may change the prm.Cqc before the queue is made.
	Edit func(cqc []byte)
}

// CQ is a completion queue. Close it after the queues that use it.
type CQ struct {
	entries  []prm.CQE
	consumed uint32
	record   *prm.BE32

	armRecord *prm.BE32
	sequence  uint32 // of events taken; the adapter ignores an Arm that is behind
	uar       *UAR
	events    *Subscription
	object    Object
	parts     Closers
}

// NewCQ makes a completion queue.
func (d *Device) NewCQ(config CQConfig) (_ *CQ, err error) {
	if limit := d.caps.General.MaxCQEntries; config.Entries < 1 || uint64(config.Entries) > limit || config.UAR == nil {
		return nil, fmt.Errorf("a completion queue needs a UAR and from 1 to %d entries, not %d", limit, config.Entries)
	}
	eqn, err := d.backend.eqn()
	if err != nil {
		return nil, err
	}
	logSize := log2(config.Entries)
	memory, err := d.NewQueueMemory(prm.CQESize << logSize)
	if err != nil {
		return nil, err
	}
	q := &CQ{
		entries: prm.Array[prm.CQE](memory.Ring), uar: config.UAR, parts: Closers{memory},
		record: memory.Counter(prm.RecordCQConsumer), armRecord: memory.Counter(prm.RecordCQArm),
	}
	defer q.parts.CloseIfFailed(&err)
	for i := range q.entries {
		q.entries[i].OpOwn = prm.CQEUnused
	}
	in := prm.CreateCQIn.Command(prm.OpCreateCQ, 0)
	prm.CreateCQUmemValid.Set(in, true)
	prm.CreateCQUmemID.Set(in, memory.Umem)
	cqc := prm.CreateCQContext.In(in)
	prm.CqcLogSize.Set(cqc, logSize)
	prm.CqcLogPageSize.Set(cqc, d.logQueuePage())
	prm.CqcUARPage.Set(cqc, config.UAR.Number())
	prm.CqcEQN.Set(cqc, eqn)
	prm.CqcDBRUmemValid.Set(cqc, true)
	prm.CqcDBRUmemID.Set(cqc, memory.Umem)
	prm.CqcDBRAddr.Set(cqc, memory.RecordOffset)
	if config.Edit != nil {
		config.Edit(cqc)
	}
	if q.object, err = d.Create(in, nil); err != nil {
		return nil, err
	}
	q.parts.Push(q.object)
	if config.Events {
		if q.events, err = d.Subscribe(q.object, prm.EventCompletion); err != nil {
			return nil, err
		}
		q.parts.Push(q.events)
	}
	return q, nil
}

// Number returns the number by which queues name q.
func (q *CQ) Number() uint32 { return q.object.Number() }

// Close destroys the queue. A second call does nothing.
func (q *CQ) Close() error { return q.parts.Close() }

// Peek returns the next completion without taking it, or nil.
func (q *CQ) Peek() *prm.CQE { return q.At(q.consumed) }

// At returns the completion that follows so many others, or nil if it has not come.
// Any goroutine may call it.
func (q *CQ) At(count uint32) *prm.CQE {
	size := uint32(len(q.entries))
	c := &q.entries[count&(size-1)]
	// The owner bit flips with each lap, and an unused entry has that of the second.
	if owner(barrier.LoadAcquire32(c.Tail())) != (count&size != 0) {
		return nil
	}
	AfterCompletions()
	return c
}

// AfterCompletions is barrier.FromDevice for a completion ring, next to an acquiring
// load or a releasing store. The ring is ordinary memory, whose loads x86 keeps in
// order, so like Linux and DPDK it spends no fence there.
func AfterCompletions() {
	if runtime.GOARCH != "amd64" && runtime.GOARCH != "386" {
		barrier.FromDevice()
	}
}

// owner returns the low bit of the last byte of a word in memory.
func owner(word uint32) bool {
	if cpu.IsBigEndian {
		return word&1 != 0
	}
	return word&(1<<24) != 0
}

// Next takes the next completion, or returns nil. It is valid until Release.
func (q *CQ) Next() *prm.CQE {
	c := q.Peek()
	if c != nil {
		q.consumed++
	}
	return c
}

// Ring returns the entries and the count of those taken, for a driver that polls
// them in a loop of its own and then calls Skip.
func (q *CQ) Ring() (entries []prm.CQE, consumed uint32) { return q.entries, q.consumed }

// Skip takes n completions.
func (q *CQ) Skip(n int) { q.consumed += uint32(n) }

// SkipUnwritten takes n entries that need not be completions, as those of a compressed
// session. It gives each this lap's owner bit, or the next lap might find it written.
func (q *CQ) SkipUnwritten(n int) {
	for size := uint32(len(q.entries)); n > 0; {
		run, taken := q.entries[q.consumed&(size-1):], prm.CQEUnused
		if q.consumed&size == 0 {
			taken &^= 1
		}
		run = run[:min(n, len(run))]
		q.consumed, n = q.consumed+uint32(len(run)), n-len(run)
		for ; len(run) > 8; run = run[8:] {
			markEight((*[8]prm.CQE)(run), taken)
		}
		if len(run) == 8 {
			markEight((*[8]prm.CQE)(run), taken)
			continue
		}
		for i := range run {
			run[i].OpOwn = taken
		}
	}
}

func markEight(e *[8]prm.CQE, opOwn uint8) {
	e[0].OpOwn, e[1].OpOwn, e[2].OpOwn, e[3].OpOwn = opOwn, opOwn, opOwn, opOwn
	e[4].OpOwn, e[5].OpOwn, e[6].OpOwn, e[7].OpOwn = opOwn, opOwn, opOwn, opOwn
}

// Release gives the entries that have been taken back to the adapter. Call it
// once for a burst.
func (q *CQ) Release() {
	AfterCompletions()
	barrier.ToDevice()
	q.record.Publish(q.consumed & counterMask)
}

// Drain discards all completions, as after a queue's reset.
func (q *CQ) Drain() {
	for range q.entries {
		if q.Next() == nil {
			break
		}
	}
	q.Release()
}

// Arm asks for one event as soon as there is a completion that has not been taken.
func (q *CQ) Arm() {
	request := q.sequence&3<<28 | q.consumed&counterMask
	q.armRecord.Publish(request)
	q.uar.Ring(prm.UARArmCQ, uint64(request)<<32|uint64(q.Number()))
}

// Fd returns a descriptor that is readable from that event until TakeEvent.
func (q *CQ) Fd() int { return q.events.Fd() }

// TakeEvent clears the event, if it has come. There is no other until it has been
// taken and the queue armed again.
func (q *CQ) TakeEvent() bool {
	came := q.events.Take()
	if came {
		q.sequence++
	}
	return came
}
