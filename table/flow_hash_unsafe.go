package table

import (
	"encoding/binary"
	"hash/maphash"
	"math/rand/v2"
	"reflect"
	"unsafe"
)

// flowMaxWords limits the keys that are hashed as words. Longer ones are faster with maphash.
const flowMaxWords = 8

// flowHasher hashes keys under a secret. Those that are plain words take a
// pair-multiply-shift hash, which is universal: any two keys chosen without the
// secret collide about once in 2^32 tables. The rest take the hash of Go's maps.
type flowHasher[K comparable] struct {
	plain  bool
	secret [flowMaxWords][2]uint64
	seed   maphash.Seed
}

func newFlowHasher[K comparable]() flowHasher[K] {
	t := reflect.TypeFor[K]()
	h := flowHasher[K]{
		plain: t.Size()%4 == 0 && t.Size() <= 8*flowMaxWords && flowComparedBytes(t) == t.Size(),
		seed:  maphash.MakeSeed(),
	}
	for i := range h.secret {
		h.secret[i] = [2]uint64{rand.Uint64(), rand.Uint64()} // ChaCha8, seeded by the kernel
	}
	return h
}

func (h *flowHasher[K]) hash(key *K) uint32 {
	if !h.plain {
		return uint32(maphash.Comparable(h.seed, *key))
	}
	// The compiler knows size, and drops the steps that do not apply.
	size, p := unsafe.Sizeof(*key), unsafe.Pointer(key)
	var sum uint64
	for i := range min(size/8, flowMaxWords) {
		sum += flowTerm(&h.secret[i], flowWord(p, i))
	}
	if size%8 == 4 {
		sum += h.secret[flowMaxWords-1][0] * uint64(binary.NativeEndian.Uint32((*[4]byte)(unsafe.Add(p, size-4))[:]))
	}
	return flowScatter(sum)
}

// flowScatter is needed as keys in a row give sums in a row, which would crowd linear probing.
func flowScatter(sum uint64) uint32 {
	const odd = 0x9e3779b97f4a7c15
	sum = (sum ^ sum>>32) * odd
	return uint32((sum ^ sum>>32) * odd >> 32)
}

// hashEach is hash for each key. The compiler unrolls no loop, so the usual sizes are written out.
func (h *flowHasher[K]) hashEach(keys []K, hashes []uint32) {
	size := unsafe.Sizeof(keys[0])
	if hashes = hashes[:len(keys)]; !h.plain || size%8 != 0 || size == 0 || size > 40 {
		for i := range keys {
			hashes[i] = h.hash(&keys[i])
		}
		return
	}
	for i := range keys {
		p := unsafe.Pointer(&keys[i])
		sum := flowTerm(&h.secret[0], flowWord(p, 0))
		if size > 8 {
			sum += flowTerm(&h.secret[1], flowWord(p, 1))
		}
		if size > 16 {
			sum += flowTerm(&h.secret[2], flowWord(p, 2))
		}
		if size > 24 {
			sum += flowTerm(&h.secret[3], flowWord(p, 3))
		}
		if size > 32 {
			sum += flowTerm(&h.secret[4], flowWord(p, 4))
		}
		hashes[i] = flowScatter(sum)
	}
}

func flowTerm(secret *[2]uint64, word uint64) uint64 {
	return (secret[0] + word>>32) * (secret[1] + uint64(uint32(word)))
}

// equal is ==, but reads plain keys a word at a time. Wider loads would stall
// on a key that was only just stored.
func (h *flowHasher[K]) equal(a, b *K) bool {
	size := unsafe.Sizeof(*a)
	if size%8 != 0 || !h.plain {
		return *a == *b
	}
	var differ uint64
	for i := range size / 8 {
		differ |= flowWord(unsafe.Pointer(a), i) ^ flowWord(unsafe.Pointer(b), i)
	}
	return differ == 0
}

func flowWord(p unsafe.Pointer, i uintptr) uint64 {
	return binary.NativeEndian.Uint64((*[8]byte)(unsafe.Add(p, 8*i))[:])
}
