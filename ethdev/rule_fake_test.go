package ethdev_test

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"sync"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/testing/flowtest"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// wire is a device that receives the frames that a test gives it, on queue 0.
type wire struct {
	*fake
	mu      sync.Mutex
	waiting map[int][]arrival
	ended   bool
	// dress turns the bytes of a frame into a packet.
	dress func(c *mbuf.Cache, frame []byte) mbuf.Buf
}

type arrival struct {
	frame   []byte
	verdict flowtest.Verdict
}

func newWire() *wire { return &wire{fake: newFake(), waiting: map[int][]arrival{}, dress: plainPacket} }

func plainPacket(c *mbuf.Cache, frame []byte) mbuf.Buf {
	b, ok := c.Alloc()
	if !ok || !c.Write(b, frame) {
		panic("the pool is empty")
	}
	return b
}

func (w *wire) arrive(frame []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting[0] = append(w.waiting[0], arrival{frame: frame})
}

func (w *wire) Receiver(queue int) ethdev.Receiver {
	return receiverFunc(func(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
		w.mu.Lock()
		defer w.mu.Unlock()
		n = min(len(bufs), len(w.waiting[queue]))
		for i, a := range w.waiting[queue][:n] {
			bufs[i], bytes = w.dress(q.Cache(), a.frame), bytes+len(a.frame)
			if a.verdict.Marked {
				bufs[i].SetMark(a.verdict.Mark)
			}
		}
		if w.waiting[queue] = w.waiting[queue][n:]; w.ended && len(w.waiting[queue]) == 0 {
			q.End(io.EOF)
		}
		return n, bytes
	})
}

// nic is a wire that offloads rules. Of two that are equal in priority and tier, the
// later wins, so that a Port that gives it overlapping ones gets wrong verdicts.
type nic struct {
	*wire
	rules             []*nicRule // the winner first
	refuses, fails    func(flow.Rule) bool
	stuck, isolated   bool
	dropped, toKernel uint64
}

type nicRule struct {
	flow.Rule
	nic            *nic
	tier           int
	packets, bytes uint64
}

func never(flow.Rule) bool { return false }

func newNIC() *nic { return &nic{wire: newWire(), refuses: never, fails: never} }

var errNIC = errors.New("the firmware says no")

func (n *nic) Isolated() bool { return n.isolated }

func (n *nic) Drops() map[ethdev.DropReason]uint64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	return map[ethdev.DropReason]uint64{ethdev.RxRuleDrop: n.dropped}
}

func (n *nic) CheckRule(rule flow.Rule, _ int) error {
	if n.refuses(rule) {
		return errNIC
	}
	return nil
}

func (n *nic) AddRule(rule flow.Rule, tier int) (ethdev.OffloadedRule, error) {
	if n.fails(rule) {
		return nil, errNIC
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	r := &nicRule{Rule: rule, nic: n, tier: tier}
	at, _ := slices.BinarySearchFunc(n.rules, r, func(a, b *nicRule) int { return cmp.Or(a.Priority-b.Priority, a.tier-b.tier) })
	n.rules = slices.Insert(n.rules, at, r)
	return r, nil
}

func (r *nicRule) Count() (packets, bytes uint64, err error) {
	r.nic.mu.Lock()
	defer r.nic.mu.Unlock()
	return r.packets, r.bytes, nil
}

func (r *nicRule) Remove() error {
	if r.nic.stuck {
		return errNIC
	}
	r.nic.mu.Lock()
	defer r.nic.mu.Unlock()
	r.nic.rules = slices.DeleteFunc(r.nic.rules, func(other *nicRule) bool { return other == r })
	return nil
}

func (n *nic) arrive(frame []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	var verdict flowtest.Verdict
	if i := slices.IndexFunc(n.rules, func(r *nicRule) bool { return r.Match.Matches(frame) }); i >= 0 {
		r := n.rules[i]
		r.packets, r.bytes, verdict = r.packets+1, r.bytes+uint64(len(frame)), flowtest.Judge([]flow.Rule{r.Rule}, frame)
	} else if n.isolated {
		n.toKernel++
		return
	}
	if queue := max(verdict.Queue, 0); verdict.Dropped {
		n.dropped++
	} else {
		n.waiting[queue] = append(n.waiting[queue], arrival{frame, verdict})
	}
}

// ruled is a port with all its receive queues leased.
type ruled struct {
	host
	*ethdev.Port
	rx []*ethdev.RxQueue
}

func openRuled(t *testing.T, device ethdev.Backend, config ethdev.Config) *ruled {
	h := newHost(t)
	pool, err := mbuf.NewPool(h.rt.Memory(), mbuf.PoolConfig{Size: 4096, CacheSize: 8})
	if err != nil {
		t.Fatal(err)
	}
	h.pool, h.cache = pool, pooltest.Cache(t, pool)
	r := &ruled{host: h, Port: h.open(device, config)}
	t.Cleanup(func() { r.release(); r.Close() })
	r.leaseAll()
	return r
}

func (r *ruled) leaseAll() {
	queues, _ := r.QueueCounts()
	for i := range queues {
		rx, err := r.LeaseRx(i, r.cache)
		testenv.Must(r, err)
		r.rx = append(r.rx, rx)
	}
}

func (r *ruled) release() {
	for _, rx := range r.rx {
		rx.Release()
	}
	r.rx = nil
}

func (r *ruled) add(rule flow.Rule) ethdev.RuleID {
	r.Helper()
	id, err := r.AddRule(rule)
	testenv.Must(r, err)
	return id
}

func (r *ruled) query(id ethdev.RuleID) ethdev.RuleStatus {
	r.Helper()
	status, err := r.QueryRule(id)
	testenv.Must(r, err)
	return status
}

// delivery is a frame as the program got it.
type delivery struct {
	frame  string
	queue  int
	marked bool
	mark   uint32
}

// collect polls every queue often enough for a few hundred frames.
func (r *ruled) collect() (got []delivery) {
	bufs := make([]mbuf.Buf, 100)
	for range 8 {
		for queue, rx := range r.rx {
			for _, b := range bufs[:rx.Receive(bufs)] {
				b, _ = packet.InsertVLAN(r.cache, b)
				mark, marked := b.Mark()
				got = append(got, delivery{string(pooltest.Bytes(b)), queue, marked, mark})
				r.cache.Free(b)
			}
		}
	}
	return got
}
