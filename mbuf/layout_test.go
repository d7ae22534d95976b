package mbuf

import (
	"os"
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func TestLayoutProperties(t *testing.T) {
	testenv.Seeded(t)
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.IntRange(1, 2000).Draw(t, "count")
		room := rapid.OneOf(rapid.IntRange(1, maxRoom), rapid.IntRange(1900, 4200), rapid.Just(4096)).Draw(t, "room")
		page := rapid.SampledFrom([]int{4 << 10, 16 << 10, 64 << 10, 2 << 20, 1 << 30}).Draw(t, "page")
		l := newLayout(count, room, page)
		noRoomAt := func(offset int) {
			if i, ok := l.roomAt(offset); ok {
				t.Fatalf("offset %d is in no room, but finds room %d", offset, i)
			}
		}
		end := 0
		for i := range count {
			start := l.offsetOf(i)
			if start < end || start%cacheLine != 0 || room <= page && start/page != (start+room-1)/page {
				t.Fatalf("room %d at %d overlaps, is misaligned or crosses a page", i, start)
			}
			if start > end {
				noRoomAt(end)
				noRoomAt(start - 1)
			}
			end = start + room
			for _, offset := range [...]int{start, end - 1} {
				if got, ok := l.roomAt(offset); !ok || got != i {
					t.Fatalf("offset %d of room %d finds %d, %t", offset, i, got, ok)
				}
			}
		}
		if int64(end) > l.size() {
			t.Fatalf("the rooms end at %d of %d", end, l.size())
		}
		noRoomAt(-1)
		noRoomAt(end)
		noRoomAt(l.offsetOf(count))
	})
}

func TestRoomsUseEveryCacheSet(t *testing.T) {
	for _, room := range []int{1024, 2048, 2176} {
		l, sets := newLayout(1024, room, 2<<20), map[int]bool{}
		for i := range l.count {
			sets[l.offsetOf(i)%4096/cacheLine] = true
		}
		if len(sets) != 4096/cacheLine {
			t.Errorf("rooms of %d start in only %d sets", room, len(sets))
		}
	}
}

func TestBlockHoldsTheRooms(t *testing.T) {
	for _, config := range []hugepage.Config{{Policy: hugepage.Never}, {}} {
		mem, err := hugepage.New(config)
		if err != nil {
			t.Fatal(err)
		}
		pool, err := NewPool(mem, PoolConfig{Size: 1000})
		if err != nil {
			t.Fatal(err)
		}
		c, bufs, block := pool.NewCache(), make([]Buf, 1000), pool.Block()
		c.AllocBulk(bufs)
		page := max(block.PageSize(), os.Getpagesize())
		for _, b := range bufs {
			offset := int(b.Addr() - block.Addr())
			if pool.BufAt(offset) != b || b.IOVA() != block.IOVA(offset) || (offset-b.Headroom())/page != (offset+b.Tailroom()-1)/page {
				t.Fatalf("the buffer at %d is not found there, or crosses a page", offset)
			}
			if b.addr%cacheLine != 0 || b.addr-block.Addr() < uintptr(block.Size()) {
				t.Fatalf("the header at %#x is misaligned or in the shared block", b.addr)
			}
		}
		if !pool.BufAt(block.Size()).IsZero() {
			t.Error("there is a buffer past the block")
		}
		c.Free(bufs...)
		c.Close()
		if err := mem.Close(); err != nil {
			t.Error(err)
		}
	}
}

func TestHotFieldsShareACacheLine(t *testing.T) {
	for _, name := range []string{"fresh", "room", "owner", "roomIOVA", "hash", "mark", "headers", "vlan", "checksumStart", "checksumOffset"} {
		if f, ok := reflect.TypeFor[header]().FieldByName(name); !ok || f.Offset+f.Type.Size() > cacheLine {
			t.Errorf("%s is at offset %d", name, f.Offset)
		}
	}
	if reflect.TypeFor[fresh]().Size() != reflect.TypeFor[freshWords]().Size() {
		t.Error("freshWords does not cover fresh")
	}
}

func hasPointers(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return hasPointers(t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			if hasPointers(f.Type) {
				return true
			}
		}
		return false
	}
	return t.Kind() > reflect.Complex128
}

func TestHandlesAndHeadersHoldNoPointer(t *testing.T) {
	handle := reflect.TypeFor[Buf]()
	if hasPointers(handle) || hasPointers(reflect.TypeFor[header]()) || !hasPointers(reflect.TypeFor[Cache]()) {
		t.Error("the collector would scan a Buf, or miss a pointer in a header")
	}
	if !debugging && handle.Size() != reflect.TypeFor[uintptr]().Size() {
		t.Errorf("a Buf has %d bytes", handle.Size())
	}
}

func TestWithinPageHoldsOnAnyMemory(t *testing.T) {
	mem, err := hugepage.New(hugepage.Config{})
	testenv.Must(t, err)
	defer func() { testenv.Must(t, mem.Close()) }()
	page := uintptr(os.Getpagesize())
	p, err := NewPool(mem, PoolConfig{Size: 2000, WithinPage: true})
	testenv.Must(t, err)
	for i := range p.Size() {
		if h := p.headerOf(i); h.room/page != (h.room+uintptr(p.template.roomSize)-1)/page {
			t.Fatalf("buffer %d crosses a page", i)
		}
	}
	large, err := NewPool(mem, PoolConfig{Size: 4, DataRoom: 65000, WithinPage: true})
	testenv.Must(t, err)
	if !p.WithinPage() || large.WithinPage() != (page > 65128) {
		t.Errorf("default rooms are within a page: %t; large ones: %t", p.WithinPage(), large.WithinPage())
	}
}
