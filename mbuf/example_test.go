package mbuf_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/mbuf"
)

func Example() {
	mem, err := hugepage.New(hugepage.Config{}) // or a runtime's Memory
	if err != nil {
		log.Fatal(err)
	}
	defer mem.Close()
	pool, err := mbuf.NewPool(mem, mbuf.PoolConfig{Size: 64})
	if err != nil {
		log.Fatal(err)
	}
	cache := pool.NewCache()
	defer cache.Close()

	b, ok := cache.Alloc()
	if !ok {
		return
	}
	copy(b.Append(7), "payload")
	copy(b.Prepend(7), "header+")

	// A clone shares the bytes, so neither may change them until it has its own.
	clone, ok := cache.Clone(b)
	fmt.Println(ok, b.Writable())
	if clone, ok = cache.MakeWritable(clone); ok {
		copy(clone.Bytes(), "HEADER")
	}
	fmt.Printf("%s %s\n", b.Bytes(), clone.Bytes())
	cache.Free(b, clone)
	// Output:
	// true false
	// header+payload HEADER+payload
}
