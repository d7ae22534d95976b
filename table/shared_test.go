package table

import (
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
)

func TestSharedAgreesWithAMap(t *testing.T) {
	for _, capacity := range []int{1, 4, 5, 100, 3000} {
		table, _ := NewShared[uint32, int](capacity)
		want, random := map[uint32]int{}, rand.New(rand.NewPCG(1, uint64(capacity)))
		for step := range 40_000 {
			key := uint32(random.IntN(3 * capacity))
			old, has := want[key]
			full := !has && len(want) == capacity
			switch random.IntN(6) {
			case 0, 1:
				if err := table.Store(key, step); errors.Is(err, ErrFull) != full {
					t.Fatalf("Store with %d of %d: %v", len(want), capacity, err)
				} else if !full {
					want[key] = step
				}
			case 2:
				if got, found, err := table.LookupOrStore(key, step); found != has || has && got != old || (err != nil) != full {
					t.Fatalf("LookupOrStore gave %d, %v, %v", got, found, err)
				} else if !has && !full {
					want[key] = step
				}
			case 3:
				if delete(want, key); table.Delete(key) != has {
					t.Fatalf("Delete of %d", key)
				}
			case 4:
				place := random.IntN(table.Places())
				table.Sweep(place, place+1, func(key uint32, value int) bool {
					if want[key] != value {
						t.Fatalf("Sweep saw %d at %d", value, key)
					} else if value%5 == 0 {
						delete(want, key)
					}
					return value%5 != 0
				})
			default:
				keys, values, found := make([]uint32, 40), make([]int, 40), make([]bool, 40)
				for i := range keys {
					keys[i] = key + uint32(i)
				}
				table.LookupBurst(keys, values, found)
				for i, key := range keys {
					if value, has := want[key]; found[i] != has || has && values[i] != value {
						t.Fatalf("key %d: got %d, %v", key, values[i], found[i])
					}
				}
			}
			if table.Len() != len(want) {
				t.Fatalf("%d entries, want %d", table.Len(), len(want))
			}
		}
		table.Sweep(0, table.Places(), func(uint32, int) bool { return false })
		for i := range table.groups {
			if word := table.groups[i].Load(); word != 0 {
				t.Fatalf("an empty table has a group of %#x", word)
			}
		}
	}
}

// Even keys stay and odd ones come and go. A value is its key and one number, many times over.
func TestSharedLookupsNeitherMissNorTear(t *testing.T) {
	const keys = 16
	table, _ := NewShared[uint64, [16]uint64](keys)
	store := func(key, n uint64) {
		var value [16]uint64
		for i := range value {
			value[i] = n*keys + key
		}
		if err := table.Store(key, value); err != nil {
			t.Error(err)
		}
	}
	for key := range uint64(keys) {
		store(key, 0)
	}
	var done atomic.Bool
	var writers sync.WaitGroup
	for range 2 {
		writers.Go(func() {
			for n := uint64(0); !done.Load(); n++ {
				table.Delete(n*7%keys | 1)
				store(n%keys, n)
			}
		})
	}
	for n := range uint64(1_000_000) {
		key := n % keys
		value, found := table.Lookup(key)
		if n/keys%2 == 1 {
			values, founds := [1][16]uint64{}, [1]bool{}
			table.LookupBurst([]uint64{key}, values[:], founds[:])
			value, found = values[0], founds[0]
		}
		if found && (value[0]%keys != key || value[0] != value[15]) || !found && key%2 == 0 {
			t.Errorf("key %d: %v, %v", key, value, found)
			break
		}
	}
	done.Store(true)
	writers.Wait()
}

func TestBurstsHashAsSingleKeysDo(t *testing.T) {
	checkHashEach(t, [1]uint64{1})
	checkHashEach(t, [2]uint64{1, 2})
	checkHashEach(t, [3]uint64{1, 2, 3})
	checkHashEach(t, [4]uint64{1, 2, 3, 4})
	checkHashEach(t, [5]uint64{1, 2, 3, 4, 5})
	checkHashEach(t, [6]uint64{1, 2, 3, 4, 5, 6})
	checkHashEach(t, [3]uint32{1, 2, 3})
	checkHashEach(t, struct{}{})
}

func checkHashEach[K comparable](t *testing.T, key K) {
	hasher, hashes := newFlowHasher[K](), [2]uint32{}
	if hasher.hashEach([]K{*new(K), key}, hashes[:]); hashes[1] != hasher.hash(&key) {
		t.Errorf("%T has two hashes", key)
	}
}

func BenchmarkSharedLookupBurst(b *testing.B) {
	const n = 1 << 20
	table, _ := NewShared[[16]byte, uint64](n)
	keys := make([][16]byte, n)
	for i := range keys {
		keys[i] = [16]byte{byte(i), byte(i >> 8), byte(i >> 16)}
		_ = table.Store(keys[i], uint64(i))
	}
	var values [32]uint64
	var found [32]bool
	for at := 0; b.Loop(); at = (at + 32) % n {
		table.LookupBurst(keys[at:at+32], values[:], found[:])
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(32*b.N), "ns/key")
}
