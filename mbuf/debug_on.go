//go:build gopmd_debug

package mbuf

import (
	"bytes"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
)

const debugging = true

// life counts a buffer's allocations and frees, so it is odd while the buffer
// is held. A handle remembers it, which exposes a stale one even after the
// buffer has been allocated again.
type life uint32

type trace struct {
	life             life
	poisoned         bool
	allocated, freed site
}

// user exposes two goroutines that are in one cache's methods at once.
type user struct{ inside atomic.Bool }

func (u *user) enter() {
	if u.inside.Swap(true) {
		panic(fmt.Sprintf("mbuf: two goroutines use one Cache; give each its own, from Worker.Cache or Pool.NewCache. One is at%v", here()))
	}
}

func (u *user) leave() { u.inside.Store(false) }

// site is the top of a call stack.
type site [10]uintptr

func here() (s site) {
	runtime.Callers(3, s[:])
	return s
}

func (s site) String() string {
	var text strings.Builder
	frames := runtime.CallersFrames(slices.DeleteFunc(s[:], func(pc uintptr) bool { return pc == 0 }))
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if !strings.Contains(frame.Function, "gopmd/mbuf.") && !strings.HasPrefix(frame.Function, "runtime.") {
			fmt.Fprintf(&text, "\n\t%s (%s:%d)", frame.Function, frame.File, frame.Line)
		}
	}
	return text.String()
}

func (b Buf) header() *header {
	b.checkLive("use after free")
	return headerAt(b.addr)
}

func (h *header) handle() Buf { return Buf{life: h.trace.life, addr: h.address()} }

func (b Buf) checkLive(mistake string) {
	if t := &headerAt(b.addr).trace; b.life != t.life || t.life%2 == 0 {
		panic(fmt.Sprintf("mbuf: %s at%v\nlast freed at%v\nlast allocated at%v", mistake, here(), t.freed, t.allocated))
	}
}

const poisonByte = 0x6b

var poisonBytes = bytes.Repeat([]byte{poisonByte}, maxRoom)

func (h *header) ownRoom() []byte { return h.span(0, int(h.pool().template.roomSize)) }

func (h *header) poison() {
	copy(h.ownRoom(), poisonBytes)
	h.trace.poisoned = true
}

func (h *header) markAllocated() Buf {
	if h.trace.poisoned && !bytes.HasPrefix(poisonBytes, h.ownRoom()) {
		panic(fmt.Sprintf("mbuf: write after free to a buffer freed at%v\nand allocated at%v", h.trace.freed, h.trace.allocated))
	}
	h.trace.life++
	h.trace.allocated = here()
	return h.handle()
}

func (h *header) markFreed() {
	h.handle().checkLive("double free")
	h.trace.life++
	h.trace.freed = here()
}

func (p *Pool) describeLeaks() string {
	counts := map[string]int{}
	for i := range p.Size() {
		if t := &p.headerOf(i).trace; t.life%2 == 1 {
			counts[t.allocated.String()]++
		}
	}
	var text strings.Builder
	for _, at := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(&text, "\n%d allocated at%s", counts[at], at)
	}
	return text.String()
}
