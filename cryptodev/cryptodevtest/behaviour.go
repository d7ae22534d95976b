package cryptodevtest

import (
	"bytes"
	"errors"
	"runtime"
	"sync"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

var sector = classrig.Counting(512)

func checkBadOperationsFailAlone(r *rig) {
	s, closed := r.Session(r.usual), r.Session(r.usual)
	sealed := r.Sealed(s)
	classrig.Check(r, closed.Close())
	shared, _ := r.Cache.Clone(r.Packet(sector))
	defer r.Cache.Free(shared)
	type spoiler struct {
		status cryptodev.Status
		spoil  func(*cryptodev.Op)
	}
	cases := map[string]spoiler{
		"no session":      {cryptodev.BadSession, func(op *cryptodev.Op) { op.Session = nil }},
		"closed session":  {cryptodev.BadSession, func(op *cryptodev.Op) { op.Session = closed }},
		"negative length": {cryptodev.BadLength, func(op *cryptodev.Op) { op.Length = -512 }},
		"past the end":    {cryptodev.BadBuffer, func(op *cryptodev.Op) { op.Offset = 1 }},
		"negative offset": {cryptodev.BadBuffer, func(op *cryptodev.Op) { op.Offset = -1 }},
		"no source":       {cryptodev.BadBuffer, func(op *cryptodev.Op) { op.Src, op.Dst = mbuf.Buf{}, op.Src }},
		"short source":    {cryptodev.BadBuffer, func(op *cryptodev.Op) { op.Src, op.Dst = r.Packet(sector[1:]), op.Src }},
		"read-only":       {cryptodev.BadBuffer, func(op *cryptodev.Op) { op.Dst = shared }},
	}
	if r.usual.Algorithm == xts {
		cases["no length"] = spoiler{cryptodev.BadLength, func(op *cryptodev.Op) { op.Length = 0 }}
		cases["AAD with XTS"] = spoiler{cryptodev.BadLength, func(op *cryptodev.Op) { op.AAD = sector }}
		if units := r.Session(cryptodev.SessionConfig{Algorithm: xts, Key: r.usual.Key, DataUnit: 512}); units != nil {
			cases["partial unit"] = spoiler{cryptodev.BadLength, func(op *cryptodev.Op) { op.Session, op.Length = units, 496 }}
		}
	}
	if limit := r.can.MaxSegments; limit > 0 && limit < 128 { // the pool has room for no more
		var cuts []int
		for i := range limit {
			cuts = append(cuts, i+1)
		}
		cases["too many segments"] = spoiler{cryptodev.BadBuffer, func(op *cryptodev.Op) { op.Dst = r.Packet(sector, cuts...) }}
	}
	r.Device.ResetStats()
	for what, c := range cases {
		ops := r.Sectors(s, 3)
		c.spoil(ops[1])
		r.Do(ops...)
		r.Expect("before "+what, ops[0], cryptodev.OK, sealed)
		r.Expect(what, ops[1], c.status, sector)
		r.Expect("after "+what, ops[2], cryptodev.OK, sealed)
	}
	n := uint64(len(cases))
	want := cryptodev.Stats{Enqueued: 3 * n, Dequeued: 3 * n, Bytes: 2 * 512 * n, Invalid: n}
	if got := r.Device.Stats(); got != want || r.Device.QueueStats(0) != want || r.Device.QueueStats(1) != (cryptodev.Stats{}) {
		r.Errorf("counted %+v, want %+v", got, want)
	}
}

// The AAD may lie where the output goes, which Go's own AES-GCM does not allow.
func checkAADInsideTheOutput(r *rig) {
	opening := r.usual
	opening.Decrypt = true
	seal, open := r.Session(r.usual), r.Session(opening)
	if r.can.MaxAAD < 32 {
		r.Skip("the device takes too little AAD")
	}
	op := r.Sectors(seal, 1)[0]
	op.AAD = op.Src.Bytes()[:32]
	r.Do(op)
	op.Session, op.Dst = open, r.Packet(sector)
	op.AAD = op.Dst.Bytes()[:32]
	r.Do(op)
	r.Expect("good tag", op, cryptodev.OK, sector)

	op.Tag[0]++
	r.Do(op)
	r.Expect("bad tag", op, cryptodev.AuthFailed, make([]byte, len(sector)))
}

// Releasing a queue pair ends what is in flight, and the next lease starts afresh.
func checkRelease(r *rig) {
	s := r.Session(r.usual)
	ops, sealed := r.Sectors(s, classrig.CryptoDepth), r.Sealed(s)
	r.QP.Enqueue(ops)
	r.QP.Release()
	r.QP = classrig.Must(r.Device.Lease(0))(r)
	if !bytes.Equal(r.Sealed(s), sealed) {
		r.Error("the next lease gives another result")
	}
	for _, op := range ops {
		if op.Status == cryptodev.OK {
			r.Expect("finished before the release", op, cryptodev.OK, sealed)
		} else {
			r.Expect("released", op, cryptodev.Aborted, make([]byte, len(sector)))
		}
	}
}

// Whatever is closed under a running worker, no result is wrong and none is lost.
func checkClosingUnderRunningBursts(r *rig) {
	first, second := r.Session(r.usual), r.Session(r.usual)
	sealed := r.Sealed(first)
	ops := append(r.Sectors(first, 4), r.Sectors(second, 4)...)
	var worker sync.WaitGroup
	defer worker.Wait()
	defer r.Device.Close()
	worker.Go(func() {
		for r.QP.Err() == nil {
			for _, op := range ops {
				copy(op.Src.Bytes(), sector)
			}
			n := r.QP.Enqueue(ops)
			if !classrig.Drain(r, r.QP) {
				return
			}
			for _, op := range ops[:n] {
				want := map[cryptodev.Status][]byte{cryptodev.OK: sealed, cryptodev.BadSession: sector, cryptodev.Aborted: make([]byte, 512)}[op.Status]
				if !bytes.Equal(op.Src.Bytes(), want) {
					r.Errorf("an operation is %v with %.16x", op.Status, op.Src.Bytes())
				}
			}
			runtime.Gosched()
		}
	})
	testenv.Eventually(r, "operations flow", func() bool { return r.Device.Stats().Dequeued > 100 })
	classrig.Check(r, first.Close())
	testenv.Eventually(r, "the closed session is refused", func() bool { return r.Device.Stats().Invalid > 20 })
	classrig.Check(r, r.Device.Close())
	worker.Wait()
	if _, err := r.Device.NewSession(r.usual); !errors.Is(err, cryptodev.ErrClosed) || second.Close() != nil {
		r.Errorf("a closed device answered %v, or closing its session failed", err)
	}
	if s := r.Device.Stats(); s.Enqueued != s.Dequeued || s.DeviceErrors != 0 {
		r.Errorf("operations were lost or failed: %+v", s)
	}
}

func checkNoAllocation(r *rig) {
	ops := r.Sectors(r.Session(r.usual), 4)
	if ops[0].Dst = r.Packet(sector); r.can.MaxSegments != 1 {
		ops[3].Dst = r.Packet(sector, 100)
	}
	classrig.WantNoAllocation(r, r.QP, ops)
}
