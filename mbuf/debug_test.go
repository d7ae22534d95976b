//go:build gopmd_debug

package mbuf_test

import (
	"context"
	"fmt"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// Reports must name these functions.

func takeBuffer(c *mbuf.Cache) mbuf.Buf  { b, _ := c.Alloc(); b.Append(8); return b }
func giveBack(c *mbuf.Cache, b mbuf.Buf) { c.Free(b) }
func freeAgain(b mbuf.Buf)               { mbuf.Free(b) }
func readStale(b mbuf.Buf)               { b.Len() }

// site matches a call stack whose first line is that function of this file.
func site(function string) string {
	return fmt.Sprintf(`at\n\t\S+\.%s \(\S+/debug_test.go:\d+\)(\n\t.*)*`, function)
}

func wantReport(t *testing.T, got, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(got) {
		t.Errorf("the report does not match %s:\n%s", pattern, got)
	}
}

func TestDebugNamesCallSites(t *testing.T) {
	history := `\nlast freed ` + site("giveBack") + `\nlast allocated ` + site("takeBuffer")
	c := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{Size: 1}))
	b := takeBuffer(c)
	giveBack(c, b)
	mistakes := func() {
		wantReport(t, panicOf(func() { freeAgain(b) }), "double free "+site("freeAgain")+history)
		wantReport(t, panicOf(func() { readStale(b) }), "use after free "+site("readStale")+history)
	}
	mistakes()
	again := takeBuffer(c) // the same buffer, under a new handle
	mistakes()
	giveBack(c, again)
}

func TestDebugSeesFreeOfChainedSegment(t *testing.T) {
	c := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{Size: 2}))
	head, tail := takeBuffer(c), takeBuffer(c)
	head.Chain(tail)
	giveBack(c, head)
	wantReport(t, panicOf(func() { freeAgain(tail) }), "double free "+site("freeAgain"))
}

func TestDebugSeesWriteAfterFree(t *testing.T) {
	mem, err := hugepage.New(hugepage.Config{Policy: hugepage.Never}) // never closed: the panic loses a buffer
	testenv.Must(t, err)
	pool, err := mbuf.NewPool(mem, mbuf.PoolConfig{Size: 1})
	testenv.Must(t, err)
	abandoned = append(abandoned, pool)
	c := pool.NewCache()
	b := takeBuffer(c)
	stale := b.Bytes()
	giveBack(c, b)
	stale[3] = 0
	wantReport(t, panicOf(func() { c.Alloc() }), "write after free to a buffer freed "+site("giveBack")+`\nand allocated `+site("takeBuffer"))
}

func TestDebugSeesTwoGoroutinesOnOneCache(t *testing.T) {
	c := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{Size: 4096}))
	var report atomic.Pointer[string]
	var users sync.WaitGroup
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	for range 2 {
		users.Go(func() {
			for bufs := make([]mbuf.Buf, 64); ctx.Err() == nil; {
				clear(bufs)
				for _, step := range []func(){func() { c.AllocBurst(bufs) }, func() { c.Free(bufs...) }} {
					if text := panicOf(step); text != "" {
						report.Store(&text)
						cancel()
						mbuf.Free(bufs...)
						return
					}
				}
			}
		})
	}
	users.Wait()
	if report.Load() == nil {
		t.Fatal("nothing was reported")
	}
	wantReport(t, *report.Load(), "two goroutines use one Cache")
}

// abandoned keeps pools that cannot be closed from the collector, as they are pinned.
var abandoned []*mbuf.Pool

func TestDebugListsLeaks(t *testing.T) {
	pool := pooltest.New(t, mbuf.PoolConfig{Size: 8})
	c := pool.NewCache()
	var leaked []mbuf.Buf
	for range 3 {
		leaked = append(leaked, takeBuffer(c))
	}
	c.Close()
	wantReport(t, fmt.Sprint(pool.Close()), `\n3 allocated `+site("takeBuffer"))
	mbuf.Free(leaked...)
}
