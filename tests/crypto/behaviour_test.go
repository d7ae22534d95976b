package crypto_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

var (
	sector     = counting(512)
	sectorKey  = cryptodev.SessionConfig{Algorithm: xts, Key: counting(64), DataUnit: 512}
	packetsKey = cryptodev.SessionConfig{Algorithm: gcm, Key: counting(16)}
)

// sectors returns n operations that each encrypt a sector in place.
func (r *rig) sectors(s *cryptodev.Session, n int) (ops []*cryptodev.Op) {
	for range n {
		ops = append(ops, &cryptodev.Op{Session: s, Src: r.packet(sector), Length: len(sector)})
	}
	return ops
}

// sealed returns what one of those gives.
func (r *rig) sealed(s *cryptodev.Session) []byte {
	op := r.sectors(s, 1)[0]
	if r.run(op); op.Status != cryptodev.OK {
		r.Fatal(op.Status, r.model.Errors())
	}
	return pooltest.Bytes(op.Src)
}

func TestBadOperationsFailAlone(t *testing.T) {
	eachTarget(t, func(r *rig) {
		s, closed := r.session(sectorKey), r.session(sectorKey)
		sealed := r.sealed(s)
		must(0, closed.Close())
		other := must(cryptodev.Open(r.rt, "crypto_soft9", cryptodev.Config{}))
		shared, _ := r.cache.Clone(r.packet(sector))
		defer r.cache.Free(shared)
		type spoiler struct {
			status cryptodev.Status
			spoil  func(*cryptodev.Op)
		}
		cases := map[string]spoiler{
			"no session":      {cryptodev.BadSession, func(op *cryptodev.Op) { op.Session = nil }},
			"closed session":  {cryptodev.BadSession, func(op *cryptodev.Op) { op.Session = closed }},
			"foreign session": {cryptodev.BadSession, func(op *cryptodev.Op) { op.Session = must(other.NewSession(sectorKey)) }},
			"partial unit":    {cryptodev.BadLength, func(op *cryptodev.Op) { op.Length = 496 }},
			"no length":       {cryptodev.BadLength, func(op *cryptodev.Op) { op.Length = 0 }},
			"negative length": {cryptodev.BadLength, func(op *cryptodev.Op) { op.Length = -512 }},
			"AAD with XTS":    {cryptodev.BadLength, func(op *cryptodev.Op) { op.AAD = sector }},
			"past the end":    {cryptodev.BadBuffer, func(op *cryptodev.Op) { op.Offset = 1 }},
			"negative offset": {cryptodev.BadBuffer, func(op *cryptodev.Op) { op.Offset = -1 }},
			"no source":       {cryptodev.BadBuffer, func(op *cryptodev.Op) { op.Src, op.Dst = mbuf.Buf{}, op.Src }},
			"short source":    {cryptodev.BadBuffer, func(op *cryptodev.Op) { op.Src, op.Dst = r.packet(sector[1:]), op.Src }},
			"read-only":       {cryptodev.BadBuffer, func(op *cryptodev.Op) { op.Dst = shared }},
		}
		if limit := r.capability(xts).MaxSegments; limit > 0 {
			var cuts []int
			for i := range limit {
				cuts = append(cuts, i+1)
			}
			cases["too many segments"] = spoiler{cryptodev.BadBuffer, func(op *cryptodev.Op) { op.Dst = r.packet(sector, cuts...) }}
		}
		r.device.ResetStats()
		for what, c := range cases {
			ops := r.sectors(s, 3)
			c.spoil(ops[1])
			r.run(ops...)
			r.expect("before "+what, ops[0], cryptodev.OK, sealed)
			r.expect(what, ops[1], c.status, sector)
			r.expect("after "+what, ops[2], cryptodev.OK, sealed)
		}
		n := uint64(len(cases))
		want := cryptodev.Stats{Enqueued: 3 * n, Dequeued: 3 * n, Bytes: 2 * 512 * n, Invalid: n}
		if got := r.device.Stats(); got != want || r.device.QueueStats(0) != want || r.device.QueueStats(1) != (cryptodev.Stats{}) {
			r.Errorf("counted %+v, want %+v", got, want)
		}
	})
}

// Go's AES-GCM panics if the AAD is where it writes.
func TestAADInsideTheOutput(t *testing.T) {
	eachTarget(t, func(r *rig) {
		opening := packetsKey
		opening.Decrypt = true
		seal, open := r.session(packetsKey), r.session(opening)
		if seal == nil {
			return // the device has no AES-GCM
		}
		op := r.sectors(seal, 1)[0]
		op.AAD = op.Src.Bytes()[:32]
		r.run(op)
		op.Session, op.Dst = open, r.packet(sector)
		op.AAD = op.Dst.Bytes()[:32]
		r.run(op)
		r.expect("good tag", op, cryptodev.OK, sector)

		op.Tag[0]++
		r.run(op)
		r.expect("bad tag", op, cryptodev.AuthFailed, make([]byte, len(sector)))
	})
}

func TestBadSessionsNameTheCauseAndNotTheKey(t *testing.T) {
	eachTarget(t, func(r *rig) {
		key := func(n int) []byte { return bytes.Repeat([]byte("Z"), n) }
		for _, c := range []cryptodev.SessionConfig{
			{Key: key(32)},
			{Algorithm: xts, Key: key(33)},
			{Algorithm: xts, Key: key(32), DataUnit: 8},
			{Algorithm: xts, Key: key(32), TagSize: 16},
			{Algorithm: xts, Key: key(48), Wrapped: true},
			{Algorithm: gcm, Key: key(16), TagSize: 4},
			{Algorithm: gcm, Key: key(16), DataUnit: 512},
		} {
			_, err := r.device.NewSession(c)
			text := fmt.Sprintf("%v %v %#v %x %s", err, c, c, c.Key, c.Key)
			if err == nil || !strings.HasPrefix(text, r.device.Name()) || strings.Contains(text, "ZZ") || strings.Contains(text, "5a5a") || strings.Contains(text, "90 90") {
				r.Error(text)
			}
		}
	})
}

func TestLeases(t *testing.T) {
	eachTarget(t, func(r *rig) {
		for _, index := range []int{-1, 0, 2} {
			if _, err := r.device.Lease(index); err == nil {
				r.Errorf("leased queue %d", index)
			}
		}
		if _, err := cryptodev.Open(r.rt, r.name, cryptodev.Config{}); err == nil {
			r.Error("opened twice")
		}
		s := r.session(sectorKey)
		ops, sealed := r.sectors(s, depth+1), r.sealed(s)
		r.slot.SetManual(true)
		if n := r.qp.Enqueue(ops); n != depth || r.qp.InFlight() != depth {
			r.Errorf("took %d", n)
		}
		r.qp.Release()
		r.slot.SetManual(false)
		if r.qp.Enqueue(ops) != 0 || r.qp.Dequeue(ops) != 0 || !errors.Is(r.qp.Err(), cryptodev.ErrClosed) {
			r.Error("a released queue pair works")
		}
		must(0, r.rt.Run(context.Background(), func(w *eal.Worker) (err error) {
			if w.Index() == 0 {
				_, err = r.device.QueuePair(w)
			}
			return err
		}))
		r.qp = must(r.device.Lease(0))
		if !bytes.Equal(r.sealed(s), sealed) {
			r.Error("the next lease gives another result")
		}
		for _, op := range ops[:depth] {
			if r.device.Driver() == "crypto_soft" {
				r.expect("released", op, cryptodev.OK, sealed)
			} else {
				r.expect("released", op, cryptodev.Aborted, make([]byte, 512))
			}
		}
	})
}

// Whatever is closed under a running worker, no result is wrong and none is lost.
func TestClosingUnderRunningBursts(t *testing.T) {
	eachTarget(t, func(r *rig) {
		first, second := r.session(sectorKey), r.session(sectorKey)
		sealed := r.sealed(first)
		ops := append(r.sectors(first, 4), r.sectors(second, 4)...)
		var worker sync.WaitGroup
		defer worker.Wait()
		defer r.device.Close()
		worker.Go(func() {
			for r.qp.Err() == nil {
				for _, op := range ops {
					copy(op.Src.Bytes(), sector)
				}
				n := r.qp.Enqueue(ops)
				for got := make([]*cryptodev.Op, 3); r.qp.InFlight() > 0; runtime.Gosched() {
					r.qp.Dequeue(got)
				}
				for _, op := range ops[:n] {
					want := map[cryptodev.Status][]byte{cryptodev.OK: sealed, cryptodev.BadSession: sector, cryptodev.Aborted: make([]byte, 512)}[op.Status]
					if !bytes.Equal(op.Src.Bytes(), want) {
						r.Errorf("%v with %.16x", op.Status, op.Src.Bytes())
					}
				}
				runtime.Gosched()
			}
		})
		testenv.Eventually(r, "operations flow", func() bool { return r.device.Stats().Dequeued > 100 })
		must(0, first.Close())
		testenv.Eventually(r, "the closed session is refused", func() bool { return r.device.Stats().Invalid > 20 })
		must(0, r.device.Close())
		worker.Wait()
		if _, err := r.device.NewSession(sectorKey); !errors.Is(err, cryptodev.ErrClosed) || second.Close() != nil {
			r.Error(err)
		}
		if s := r.device.Stats(); s.Enqueued != s.Dequeued || s.DeviceErrors != 0 {
			r.Errorf("%+v", s)
		}
	})
}

func TestNoAllocation(t *testing.T) {
	eachTarget(t, func(r *rig) {
		r.slot.SetManual(true)
		defer r.slot.SetManual(false)
		ops, got := r.sectors(r.session(sectorKey), 4), make([]*cryptodev.Op, depth)
		if s := r.session(packetsKey); s != nil {
			ops = append(ops, r.sectors(s, 4)...)
		}
		ops[0].Dst, ops[len(ops)-1].Dst = r.packet(sector, 100), r.packet(sector, 100)
		// The model allocates, so each call is counted alone. Another goroutine may
		// add to a round, but not to all.
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
		count := func(f func([]*cryptodev.Op) int, burst []*cryptodev.Op) uint64 {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			n := f(burst)
			if runtime.ReadMemStats(&after); n != len(ops) {
				r.Fatalf("moved %d", n)
			}
			return after.Mallocs - before.Mallocs
		}
		for range 10 {
			n := count(r.qp.Enqueue, ops)
			for range 3 {
				r.slot.Step()
			}
			if n+count(r.qp.Dequeue, got) == 0 {
				return
			}
		}
		r.Error("every burst allocated")
	})
}
