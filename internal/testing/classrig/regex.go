package classrig

import (
	"slices"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/regexdev"
)

// Regex makes and checks scans.
type Regex struct {
	testing.TB
	cache *mbuf.Cache
}

// Lease leases a device's first queue pair until the test ends, and makes the
// pool for its scans, which holds 1 MiB.
func (r *Regex) Lease(rt *eal.Runtime, device *regexdev.Device) *regexdev.QueuePair {
	r.Helper()
	r.cache = pooltest.Cache(r, Must(mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 2048, DataRoom: 512}))(r))
	qp := Must(device.Lease(0))(r)
	r.Cleanup(qp.Release)
	return qp
}

// Do passes operations through a queue pair.
func (r *Regex) Do(qp *regexdev.QueuePair, ops ...*regexdev.Op) {
	r.Helper()
	Pass(r, qp, ops, 0)
}

// Op scans a packet with these segments, which is freed when the test ends.
func (r *Regex) Op(segments ...string) *regexdev.Op {
	b := pooltest.Packet(r, r.cache, []byte(segments[0]))
	for _, text := range segments[1:] {
		b.Chain(pooltest.Packet(r, r.cache, []byte(text)))
	}
	r.Cleanup(func() { mbuf.Free(b) })
	return &regexdev.Op{Src: b}
}

// Expect checks a status, and the start and length of each match.
func (r *Regex) Expect(op *regexdev.Op, status regexdev.Status, places ...int) {
	r.Helper()
	var got []int
	for _, m := range op.Matches {
		got = append(got, m.Start, m.Length)
	}
	if op.Status != status || !slices.Equal(got, places) {
		r.Errorf("got %v with %v, want %v with %v", op.Status, got, status, places)
	}
}
