package regexdev_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/regex/softregex"
	"github.com/gopmd/gopmd/regexdev"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func Example() {
	rt := must(eal.Init(eal.Config{Memory: hugepage.Config{Policy: hugepage.Never}}))
	defer rt.Close()
	var config regexdev.Config
	config.Rules = []regexdev.Rule{
		{ID: 1, Pattern: `get /\S*`, Flags: regexdev.Caseless},
		{ID: 2, Pattern: `\x90{3,}`},
	}
	device := must(regexdev.Open(rt, "regex_soft0", config)) // or "03:00.0,database=rules.rof"
	qp := must(device.Lease(0))
	defer qp.Release()

	cache := must(mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 64})).NewCache()
	defer cache.Close()
	b, _ := cache.Alloc()
	defer cache.Free(b)
	cache.Write(b, []byte("GET /index \x90\x90\x90\x90"))

	burst := []*regexdev.Op{{Src: b}}
	for qp.Enqueue(burst); qp.InFlight() > 0; {
		qp.Dequeue(burst)
	}
	fmt.Printf("%v %+v\n", burst[0].Status, burst[0].Matches)
	// Output: ok [{Rule:1 Start:0 Length:10} {Rule:2 Start:11 Length:4}]
}
