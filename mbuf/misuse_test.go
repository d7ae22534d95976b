package mbuf_test

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"testing"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// The pool closes when the test ends, which shows that each buffer came back once.
func TestDoubleFreePanicsInAnyBuild(t *testing.T) {
	pool := pooltest.New(t, mbuf.PoolConfig{Size: 256})
	c, other := pooltest.Cache(t, pool), pooltest.Cache(t, pool)
	foreign := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{Size: 8}))
	wantPanic := func(free func(...mbuf.Buf), bufs ...mbuf.Buf) {
		t.Helper()
		testenv.WantText(t, panicOf(func() { free(bufs...) }), "mbuf: double free")
	}
	for _, n := range []int{1, 2, 7, 8, 9, 10, 31, 32} {
		bufs := make([]mbuf.Buf, n)
		c.AllocBulk(bufs)
		wantPanic(c.Free, append(bufs, bufs[n/2])...)
		for _, free := range []func(...mbuf.Buf){c.Free, other.Free, foreign.Free, mbuf.Free} {
			wantPanic(free, bufs...)
		}
	}

	head, _ := c.Alloc()
	tail, _ := c.Alloc()
	head.Chain(tail)
	clone, _ := c.Clone(head)
	c.Free(head)
	wantPanic(c.Free, head) // while the clone holds its room
	wantPanic(c.Free, tail)
	c.Free(clone)
	wantPanic(c.Free, clone)
}

type mappings int

func (m *mappings) MapDMA(hugepage.Region) error { *m++; return nil }
func (*mappings) UnmapDMA(hugepage.Region) error { return nil }

func TestImpossiblePoolIsRefusedWholeWithAdviceThatWorks(t *testing.T) {
	for _, policy := range []hugepage.Policy{hugepage.Prefer, hugepage.Never} {
		for _, size := range []int{300, 1000, 9000} {
			var taken mappings
			try := func(limitMiB int) error {
				mem, err := hugepage.New(hugepage.Config{Policy: policy, Limit: int64(limitMiB) << 20})
				testenv.Must(t, err)
				defer func() { testenv.Must(t, mem.Close()) }()
				_, err = mem.Attach(&taken)
				testenv.Must(t, err)
				_, err = mbuf.NewPool(mem, mbuf.PoolConfig{Size: size})
				return err
			}
			err := try(2)
			advice := regexp.MustCompile(`at least (\d+) MiB`).FindStringSubmatch(fmt.Sprint(err))
			if !errors.Is(err, hugepage.ErrNoMemory) || advice == nil || taken != 0 {
				t.Fatalf("%d buffers: got %v after %d segments", size, err, taken)
			}
			limit, err := strconv.Atoi(advice[1])
			testenv.Must(t, err)
			// Hugepages that were free may have gone since, and base pages need more room.
			err = try(limit)
			if again := regexp.MustCompile(`at least (\d+) MiB`).FindStringSubmatch(fmt.Sprint(err)); again != nil && policy == hugepage.Prefer {
				limit, _ = strconv.Atoi(again[1]) // digits only
				err = try(limit)
			}
			testenv.Must(t, err)
		}
	}
}
