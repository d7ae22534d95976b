// Package flow_test holds every kind of port to one meaning of flow rules.
package flow_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/testing/flowtest"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// batch is how many frames a subject's rings must hold.
const batch = 32

// subject is a port whose rules are compared with the reference. It must be promiscuous,
// and have no queue leased.
type subject struct {
	port *ethdev.Port
	// inject puts a frame on the wire, and reports false if that cannot carry it.
	inject func(frame []byte) bool
	// place returns where a rule must run, or flow.Anywhere if either will do.
	place    func(flow.Rule) flow.Place
	isolated bool
	// linux, if the port shares its link, returns how many frames Linux has got so far.
	linux func() int
	// adjust, if set, may change a rule before it is added.
	adjust func(*flow.Rule)
	// pad, if set, may lengthen a frame.
	pad func(frame []byte) []byte
}

// trial is a subject with its rules, and what the reference says it has done so far.
type trial struct {
	*testing.T
	subject
	cache  *mbuf.Cache
	queues []*ethdev.RxQueue

	rules  []flow.Rule
	status []ethdev.RuleStatus // of each rule, with the counts that it must have
	total  struct{ delivered, dropped, droppedEarly, unmatched, inHardware uint64 }
}

// compare sends batches of frames through the subject. Before each round it removes a
// third of the rules, and adds others until there are so many.
func (s subject) compare(t *testing.T, g *flowtest.Generator, rounds, rules int) {
	const batches = 8
	if testing.Short() {
		rounds = min(rounds, 3)
	}
	tr := &trial{T: t, subject: s, cache: pooltest.Cache(t, s.port.Pool())}
	receivers, _ := s.port.QueueCounts()
	for i := range receivers {
		rx, err := s.port.LeaseRx(i, tr.cache)
		testenv.Must(t, err)
		defer rx.Release()
		tr.queues = append(tr.queues, rx)
	}
	for range rounds {
		for range len(tr.rules) / 3 {
			tr.remove(g.IntN(len(tr.rules)))
		}
		for len(tr.rules) < rules {
			tr.add(g.Rule())
		}
		tr.checkPlaces()
		for range batches {
			tr.exchange(g)
		}
	}
	t.Logf("%+v", tr.total)
	if tr.total.delivered == 0 || tr.total.dropped == 0 || s.isolated && tr.total.unmatched == 0 {
		t.Error("some verdict never occurred")
	}
}

func (tr *trial) add(rule flow.Rule) {
	if tr.adjust != nil {
		tr.adjust(&rule)
	}
	id, err := tr.port.AddRule(rule)
	if err != nil {
		tr.Fatalf("%v: %v", rule, err)
	}
	tr.rules, tr.status = append(tr.rules, rule), append(tr.status, ethdev.RuleStatus{ID: id})
}

func (tr *trial) remove(i int) {
	testenv.Must(tr, tr.port.RemoveRule(tr.status[i].ID))
	tr.rules, tr.status = slices.Delete(tr.rules, i, i+1), slices.Delete(tr.status, i, i+1)
}

func (tr *trial) query() []ethdev.RuleStatus {
	all, err := tr.port.Rules()
	if err != nil || len(all) != len(tr.rules) {
		tr.Fatalf("the port lists %d of %d rules: %v", len(all), len(tr.rules), err)
	}
	return all
}

func (tr *trial) checkPlaces() {
	for i, got := range tr.query() {
		if want := tr.place(tr.rules[i]); want != flow.Anywhere && got.Place != want {
			tr.Fatalf("%v runs in %v (%s), want %v", tr.rules[i], got.Place, got.Reason, want)
		}
		tr.status[i].Place = got.Place
	}
}

// exchange sends a batch, and checks the fate of every frame.
func (tr *trial) exchange(g *flowtest.Generator) {
	before := slices.Clone(tr.status)
	pending := map[string]flowtest.Verdict{}
	sent := map[string]flowtest.Verdict{}
	for len(sent) < batch {
		frame := g.Frame(tr.rules...)
		if tr.pad != nil {
			frame = tr.pad(frame)
		}
		if _, again := sent[string(frame)]; again || !tr.inject(frame) {
			continue
		}
		v := flowtest.Judge(tr.rules, frame)
		if sent[string(frame)] = v; tr.expect(v, len(frame)) {
			pending[string(frame)] = v
		}
	}

	// While nobody polls, the rules in hardware must do all their work, and the others none.
	for i, now := range tr.status {
		if now.Place == flow.Hardware {
			before[i] = now
		}
	}
	tr.await(sent, func() string { return tr.countsDiffer(before, tr.total.droppedEarly) })
	tr.await(sent, func() string {
		tr.receive(pending, sent)
		for frame, v := range pending {
			return fmt.Sprintf("%.200x has not arrived: %+v", frame, v)
		}
		unmatched := tr.port.Stats().Drops[ethdev.RxUnmatched]
		if tr.linux != nil {
			unmatched = uint64(tr.linux())
		}
		if unmatched != tr.total.unmatched {
			return fmt.Sprintf("%d frames were unmatched, want %d", unmatched, tr.total.unmatched)
		}
		return tr.countsDiffer(tr.status, tr.total.dropped)
	})
	tr.total.droppedEarly = tr.total.dropped
}

// expect notes a verdict, and reports whether the frame must arrive.
func (tr *trial) expect(v flowtest.Verdict, length int) bool {
	if v.Winner >= 0 {
		status := &tr.status[v.Winner]
		if tr.rules[v.Winner].Count {
			status.Packets++
			status.Bytes += uint64(length)
		}
		if status.Place == flow.Hardware {
			if tr.total.inHardware++; v.Dropped {
				tr.total.droppedEarly++
			}
		}
	}
	switch {
	case v.Dropped:
		tr.total.dropped++
	case v.Winner < 0 && tr.isolated:
		tr.total.unmatched++
	default:
		tr.total.delivered++
		return true
	}
	return false
}

func (tr *trial) countsDiffer(want []ethdev.RuleStatus, dropped uint64) string {
	for i, got := range tr.query() {
		if got.Packets != want[i].Packets || got.Bytes != want[i].Bytes {
			return fmt.Sprintf("rule %d in %v has counted %d packets and %d bytes, want %d and %d", i, got.Place, got.Packets, got.Bytes, want[i].Packets, want[i].Bytes)
		}
	}
	if got := tr.port.Stats().Drops[ethdev.RxRuleDrop]; got != dropped {
		return fmt.Sprintf("rules have dropped %d frames, want %d", got, dropped)
	}
	return ""
}

func (tr *trial) receive(pending, sent map[string]flowtest.Verdict) {
	var burst [batch]mbuf.Buf
	for queue, rx := range tr.queues {
		for _, b := range burst[:rx.Receive(burst[:])] {
			frame := string(pooltest.Bytes(b))
			mark, marked := b.Mark()
			tr.cache.Free(b)
			v, awaited := pending[frame]
			if !awaited || v.Queue >= 0 && v.Queue != queue || marked != v.Marked || marked && mark != v.Mark {
				tr.Errorf("%.200x arrived on queue %d with mark %d (%v); awaited: %v, %+v", frame, queue, mark, marked, awaited, sent[frame])
			}
			delete(pending, frame)
		}
	}
}

// await ends the test, and shows the batch, unless check soon finds nothing wrong.
func (tr *trial) await(sent map[string]flowtest.Verdict, check func() (wrong string)) {
	deadline := time.Now().Add(testenv.Patience)
	wrong := check()
	for ; wrong != "" && !tr.Failed() && time.Now().Before(deadline); wrong = check() {
		time.Sleep(time.Millisecond)
	}
	if wrong == "" && !tr.Failed() {
		return
	}
	for i, rule := range tr.rules {
		tr.Logf("rule %d, in %v: %v", i, tr.status[i].Place, rule)
	}
	for _, frame := range slices.Sorted(maps.Keys(sent)) {
		tr.Logf("%.200x: %+v", frame, sent[frame])
	}
	tr.Fatalf("%s\n%+v", wrong, tr.port.Stats())
}
