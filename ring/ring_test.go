package ring

import (
	"fmt"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"weak"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

var modes = map[string]Config{
	"MPMC": {},
	"SPMC": {SingleProducer: true},
	"MPSC": {SingleConsumer: true},
	"SPSC": {SingleProducer: true, SingleConsumer: true},
}

func eachMode(t *testing.T, size int, test func(*testing.T, Config)) {
	for name, cfg := range modes {
		cfg.Size = size
		t.Run(name, func(t *testing.T) { test(t, cfg) })
	}
}

// newAt returns an empty ring that has already carried position elements.
func newAt[T any](cfg Config, position uint64) *Ring[T] {
	r, err := New[T](cfg)
	if err != nil {
		panic(err)
	}
	for _, s := range []*side{&r.prod, &r.cons} {
		s.head, s.limit, s.tail = position, position, position
	}
	return r
}

// A style is one of the ways to move elements.
type style int

const (
	one style = iota
	bulk
	burst
	inPlace      // reserve, and commit all
	inPlaceSpare // reserve more than is needed, and give the rest back
	styles
)

// batch returns the part of buf that one call can move.
func batch[T any](how style, buf []T) []T {
	if how == one {
		return buf[:1]
	}
	return buf
}

func (how style) toReserve(n int) int {
	if how == inPlaceSpare {
		return n + 2
	}
	return n
}

func allOrNone(ok bool, n int) int {
	if ok {
		return n
	}
	return 0
}

// put enqueues from src and returns how many elements went in.
func put[T any](r *Ring[T], how style, src []T) int {
	switch how {
	case one:
		return allOrNone(r.Enqueue(src[0]), 1)
	case bulk:
		return allOrNone(r.EnqueueBulk(src), len(src))
	case burst:
		return r.EnqueueBurst(src)
	}
	v := r.ReserveEnqueue(how.toReserve(len(src)))
	n := move(v.First, src)
	n += move(v.Second, src[n:])
	v.Commit(n)
	return n
}

// take dequeues into dst and returns how many elements came out.
func take[T any](r *Ring[T], how style, dst []T) int {
	switch how {
	case one:
		var ok bool
		dst[0], ok = r.Dequeue()
		return allOrNone(ok, 1)
	case bulk:
		return allOrNone(r.DequeueBulk(dst), len(dst))
	case burst:
		return r.DequeueBurst(dst)
	}
	v := r.ReserveDequeue(how.toReserve(len(dst)))
	n := move(dst, v.First)
	n += move(dst[n:], v.Second)
	v.Commit(n)
	return n
}

// expected returns how many of the wanted elements a call moves when room could.
func (how style) expected(wanted, room int) int {
	if how == bulk {
		return allOrNone(wanted <= room, wanted)
	}
	return min(wanted, room)
}

func TestMatchesSlice(t *testing.T) {
	testenv.Seeded(t)
	rapid.Check(t, func(t *rapid.T) {
		cfg := Config{
			Size:           rapid.IntRange(1, 20).Draw(t, "size"),
			SingleProducer: rapid.Bool().Draw(t, "single producer"),
			SingleConsumer: rapid.Bool().Draw(t, "single consumer"),
		}
		edge := rapid.SampledFrom([]uint64{0, 1 << 31, 1 << 32, held, 1 << 63, 3 * held}).Draw(t, "edge")
		r := newAt[*int](cfg, edge-rapid.Uint64Range(0, 20).Draw(t, "before the edge"))
		var queue []*int
		draw := func(t *rapid.T) (style, []*int) {
			how := style(rapid.IntRange(0, int(styles)-1).Draw(t, "style"))
			if how == one {
				return how, make([]*int, 1)
			}
			return how, make([]*int, rapid.IntRange(0, cfg.Size+2).Draw(t, "n"))
		}
		t.Repeat(map[string]func(*rapid.T){
			"enqueue": func(t *rapid.T) {
				how, src := draw(t)
				for i := range src {
					src[i] = new(int)
				}
				want := how.expected(len(src), cfg.Size-len(queue))
				if got := put(r, how, src); got != want {
					t.Fatalf("enqueued %d, want %d", got, want)
				}
				queue = append(queue, src[:want]...)
			},
			"dequeue": func(t *rapid.T) {
				how, dst := draw(t)
				want := how.expected(len(dst), len(queue))
				if got := dst[:take(r, how, dst)]; !slices.Equal(got, queue[:want]) {
					t.Fatalf("dequeued %v, want %v", got, queue[:want])
				}
				queue = queue[want:]
			},
			"fill and cancel": func(*rapid.T) {
				v := r.ReserveEnqueue(math.MaxInt)
				for _, part := range [][]*int{v.First, v.Second} {
					for i := range part {
						part[i] = new(int)
					}
				}
				v.Commit(0)
			},
			"": func(t *rapid.T) {
				if r.Len() != len(queue) || r.Cap() != cfg.Size {
					t.Fatalf("Len %d and Cap %d, want %d and %d", r.Len(), r.Cap(), len(queue), cfg.Size)
				}
				live := slices.DeleteFunc(slices.Clone(r.slots), func(p *int) bool { return p == nil })
				if len(live) != len(queue) {
					t.Fatalf("%d slots hold pointers, want %d", len(live), len(queue))
				}
			},
		})
	})
}

func TestNewRefusesBadSizes(t *testing.T) {
	for _, size := range []int{math.MinInt, -1, 0, maxSize + 1, math.MaxInt} {
		if _, err := New[int](Config{Size: size}); err == nil || !strings.Contains(err.Error(), "set Size between") {
			t.Errorf("size %d: %v", size, err)
		}
	}
	if _, err := New[[4096]byte](Config{Size: 1<<20 + 1}); err == nil || !strings.Contains(err.Error(), "GiB") {
		t.Errorf("8 GiB of slots: %v", err)
	}
	if r, err := New[struct{}](Config{Size: maxSize}); err != nil || !r.Enqueue(struct{}{}) {
		t.Errorf("the largest size: %v", err)
	}
}

func TestHoldsPointers(t *testing.T) {
	for want, values := range map[bool][]any{
		false: {0, 1.5, uintptr(0), struct{ addr uintptr }{}, [4]struct{ a, b byte }{}, [0]*int{}},
		true:  {"", new(0), []int{}, map[int]int{}, make(chan int), func() {}, [1]error{}, struct{ a, b [2]struct{ p *int } }{}},
	} {
		for _, v := range values {
			if holdsPointers(reflect.TypeOf(v)) != want {
				t.Errorf("%T: want %v", v, want)
			}
		}
	}
}

func TestDequeuedElementsAreCollected(t *testing.T) {
	for how := range styles {
		r := newAt[*[64]byte](Config{Size: 4}, 0)
		buf := []*[64]byte{new([64]byte)}
		element := weak.Make(buf[0])
		put(r, how, buf)
		clear(buf)
		if runtime.GC(); element.Value() == nil {
			t.Fatalf("style %d: a queued element was collected", how)
		}
		take(r, how, buf)
		clear(buf)
		testenv.Eventually(t, "the element is collected", func() bool {
			runtime.GC()
			return element.Value() == nil
		})
		runtime.KeepAlive(r)
	}
}

func wantPanic(t *testing.T, text string, f func()) {
	t.Helper()
	defer func() {
		if got := fmt.Sprint(recover()); !strings.Contains(got, text) {
			t.Errorf("panic %q, want %q", got, text)
		}
	}()
	f()
}

func TestReservationMisuse(t *testing.T) {
	eachMode(t, 4, func(t *testing.T, cfg Config) {
		r := newAt[int](cfg, 3)
		none := r.ReserveEnqueue(-1)
		v := r.ReserveEnqueue(3)
		if none.Len() != 0 || v.Len() != 3 || cap(v.First) != 1 || cap(v.Second) != 2 {
			t.Fatalf("reserved %+v and %+v", none, v)
		}
		none.Commit(0)
		wantPanic(t, "Commit(4) of a reservation of 3", func() { v.Commit(4) })
		wantPanic(t, "Commit(-1)", func() { v.Commit(-1) })
		if cfg.SingleProducer {
			wantPanic(t, "commit the open reservation", func() { r.Enqueue(1) })
		}
		twin := v
		v.Commit(2)
		v.Commit(0)
		wantPanic(t, "Commit(1) of a reservation of 0", func() { v.Commit(1) })
		wantPanic(t, "already committed", func() { twin.Commit(1) })
		if n := r.EnqueueBurst(make([]int, 4)); n != 2 {
			t.Errorf("afterwards there was room for %d, want 2", n)
		}
	})
}

func TestNoAllocation(t *testing.T) {
	eachMode(t, 50, func(t *testing.T, cfg Config) {
		r := newAt[*int](cfg, 0)
		allocations := testing.AllocsPerRun(100, func() {
			var buf [32]*int
			for how := range styles {
				put(r, how, buf[:])
				take(r, how, buf[:])
			}
		})
		if allocations != 0 {
			t.Errorf("%v allocations", allocations)
		}
	})
}

// TestPlainCopies covers the copy for pointer-free elements at every length and
// alignment, against the slots and the buffer around it.
func TestPlainCopies(t *testing.T) {
	t.Run("1 byte", func(t *testing.T) { plainCopies(t, 300, func(i int) byte { return byte(1 + i%255) }) })
	t.Run("8 bytes", func(t *testing.T) { plainCopies(t, 70, func(i int) int64 { return int64(^i) }) })
	t.Run("68 bytes", func(t *testing.T) { plainCopies(t, 9, func(i int) [17]int32 { return [17]int32{0: 1, 16: int32(i)} }) })
}

func plainCopies[T comparable](t *testing.T, longest int, element func(int) T) {
	const size = 512
	for n := range longest {
		src := make([]T, n)
		for i := range src {
			src[i] = element(i)
		}
		for _, at := range []int{0, 1, 7, size - n, size - n/2} {
			r := newAt[T](Config{Size: size, SingleProducer: true}, uint64(at))
			want := make([]T, size)
			for i, v := range src {
				want[(at+i)%size] = v
			}
			if !r.EnqueueBulk(src) || !slices.Equal(r.slots, want) {
				t.Fatalf("enqueued %d at %d: slots are %v", n, at, r.slots)
			}
			margin, dst := make([]T, 64), make([]T, 64+n+64)
			if r.DequeueBurst(dst[64:]) != n || !slices.Equal(dst, slices.Concat(margin, src, margin)) {
				t.Fatalf("dequeued %d at %d: got %v", n, at, dst)
			}
		}
	}
}
