package ring

import (
	"fmt"
	"math"
	"math/bits"
	"reflect"

	"github.com/gopmd/gopmd/internal/sys/memlimit"
)

const (
	maxSize  = 1 << 28
	maxBytes = min(1<<32, math.MaxInt/2+1)
)

// Config describes a ring. The modes' zero values are safe for any use.
type Config struct {
	// Size is the exact capacity in elements, from 1 to 1<<28. Storage is
	// rounded up to a power of two and may not exceed 4 GiB (1 GiB on 32-bit
	// machines).
	Size int
	// SingleProducer promises that enqueues never overlap, which makes them cheaper.
	SingleProducer bool
	// SingleConsumer promises the same of dequeues.
	SingleConsumer bool
}

// Ring is a bounded queue, made by [New]. Any goroutine may call any method,
// within the promises of its [Config].
type Ring[T any] struct {
	_        pad
	slots    []T // a power of two long
	size     int
	pointers bool // T holds pointers, so vacated slots are cleared
	wideFrom int  // the fewest elements that moveWide may copy
	_        pad
	prod     side
	cons     side
}

// New returns an empty ring.
func New[T any](cfg Config) (*Ring[T], error) {
	if cfg.Size < 1 || cfg.Size > maxSize {
		return nil, fmt.Errorf("ring: size %d is out of range: set Size between 1 and %d", cfg.Size, maxSize)
	}
	element := reflect.TypeFor[T]()
	slots := 1 << bits.Len(uint(cfg.Size-1))
	if uint64(element.Size()) > maxBytes/uint64(slots) {
		return nil, fmt.Errorf("ring: %d slots of %d bytes exceed %d GiB: lower Size or queue pointers",
			slots, element.Size(), maxBytes>>30)
	}
	storage, err := memlimit.Make[T](slots)
	if err != nil {
		return nil, fmt.Errorf("ring: size %d: %w", cfg.Size, err)
	}
	r := &Ring[T]{slots: storage, size: cfg.Size, pointers: holdsPointers(element)}
	r.wideFrom = math.MaxInt
	if !r.pointers {
		r.wideFrom = wideMinimum(element.Size())
	}
	r.prod = side{single: cfg.SingleProducer, opposite: &r.cons.tail, lead: uint64(cfg.Size)}
	r.cons = side{single: cfg.SingleConsumer, opposite: &r.prod.tail}
	return r, nil
}

func holdsPointers(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return t.Len() > 0 && holdsPointers(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if holdsPointers(field.Type) {
				return true
			}
		}
		return false
	case reflect.Chan, reflect.Func, reflect.Interface, reflect.Map,
		reflect.Pointer, reflect.Slice, reflect.String, reflect.UnsafePointer:
		return true
	default:
		return false
	}
}

// Cap returns the number of elements that the ring can hold.
func (r *Ring[T]) Cap() int { return r.size }

// Len returns the number of elements in the ring. While other calls are under
// way it is an estimate between 0 and Cap.
func (r *Ring[T]) Len() int {
	n := int64(loadRelaxed(&r.prod.tail) - loadRelaxed(&r.cons.tail))
	return int(min(max(n, 0), int64(r.size)))
}

// Enqueue adds one element and reports whether there was room.
func (r *Ring[T]) Enqueue(v T) bool {
	start, n := r.prod.claim(1, 1)
	if n == 0 {
		return false
	}
	r.slots[r.index(start)] = v
	r.prod.publish(start, 1)
	return true
}

// EnqueueBulk adds all of src and returns true, or adds nothing.
func (r *Ring[T]) EnqueueBulk(src []T) bool { return r.transfer(&r.prod, src, len(src)) == len(src) }

// EnqueueBurst adds as long a prefix of src as fits and returns its length.
func (r *Ring[T]) EnqueueBurst(src []T) int { return r.transfer(&r.prod, src, 1) }

// Dequeue removes the oldest element and reports whether there was one.
func (r *Ring[T]) Dequeue() (T, bool) {
	var zero T
	start, n := r.cons.claim(1, 1)
	if n == 0 {
		return zero, false
	}
	slot := &r.slots[r.index(start)]
	v := *slot
	if r.pointers {
		*slot = zero
	}
	r.cons.publish(start, 1)
	return v, true
}

// DequeueBulk fills dst with the oldest elements and returns true, or removes nothing.
func (r *Ring[T]) DequeueBulk(dst []T) bool { return r.transfer(&r.cons, dst, len(dst)) == len(dst) }

// DequeueBurst moves up to len(dst) of the oldest elements to dst and returns how many.
func (r *Ring[T]) DequeueBurst(dst []T) int { return r.transfer(&r.cons, dst, 1) }

// transfer moves between least and len(buf) elements through one side. It spells
// out side.claim and side.publish, which are too big to inline.
func (r *Ring[T]) transfer(s *side, buf []T, least int) (n int) {
	var start uint64
	if s.single {
		start, n = s.claimSingle(least, len(buf))
	} else if start, n = s.tryShared(least, len(buf), false); n == busy {
		start, n = s.claimShared(least, len(buf), false)
	}
	if n == 0 {
		return 0
	}
	switch i := r.index(start); {
	case n < r.wideFrom || i+n > len(r.slots):
		r.copySpan(s, buf[:n], start)
	case s == &r.cons:
		moveWide(buf[:n], r.slots[i:i+n], &buf[0]) // no hint
	default:
		// Free slots sit in the consumer's cache. Asking early for those of the
		// call after next keeps its stores from waiting on them. Only a single
		// producer knows that this core will be the one to write them.
		next := i // no hint
		if s.single && s.limit-start >= uint64(3*n) && i+3*n <= len(r.slots) {
			next += 2 * n
		}
		moveWide(r.slots[i:i+n], buf[:n], &r.slots[next])
	}
	if !s.isTurn(start) {
		s.awaitTurn(start)
	}
	s.moveTail(start + uint64(n))
	s.wakeIfWatched()
	return n
}

// copySpan is the copy in transfer for any slots, which may wrap or hold pointers.
func (r *Ring[T]) copySpan(s *side, buf []T, start uint64) {
	first, second := r.span(start, len(buf))
	if s == &r.prod {
		move(second, buf[move(first, buf):])
		return
	}
	move(buf[move(buf, first):], second)
	if r.pointers {
		r.vacate(start, len(buf))
	}
}

func (r *Ring[T]) index(position uint64) int { return int(position) & (len(r.slots) - 1) }

// span returns n slots from a position on, split where the storage wraps.
func (r *Ring[T]) span(start uint64, n int) (first, second []T) {
	i := r.index(start)
	end := min(i+n, len(r.slots))
	rest := i + n - end
	return r.slots[i:end:end], r.slots[:rest:rest]
}

// vacate drops the references in n slots that the caller owns.
func (r *Ring[T]) vacate(start uint64, n int) {
	first, second := r.span(start, n)
	clear(first)
	clear(second)
}
