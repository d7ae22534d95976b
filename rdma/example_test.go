//go:build amd64 || arm64

package rdma_test

import (
	"fmt"
	"runtime"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/hugepage"
	_ "github.com/gopmd/gopmd/pmd/hns"
	"github.com/gopmd/gopmd/rdma"
	_ "github.com/gopmd/gopmd/sim/hnssim"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A queue pair that is connected to itself writes to memory, on a model of an adapter.
func Example() {
	rt := must(eal.Init(eal.Config{Sim: []string{"hns"}, Memory: hugepage.Config{Policy: hugepage.Never}}))
	defer rt.Close()
	device := must(rdma.Open(rt, "hns_0", rdma.Config{}))
	pd, cq := must(device.NewPD()), must(device.NewCQ(rdma.CQConfig{}))
	memory := must(pd.Alloc(5, rdma.MRConfig{Access: rdma.RemoteWrite}))
	qp := must(pd.NewQP(rdma.QPConfig{SendCQ: cq, Inline: 32}))
	if err := qp.Connect(qp.Endpoint()); err != nil {
		panic(err)
	}

	must(qp.PostSend([]rdma.Send{{Op: rdma.OpWrite, Inline: []byte("hello"), Remote: memory.Remote()}}))
	done := make([]rdma.Completion, 1)
	for cq.Poll(done) == 0 {
		runtime.Gosched()
	}
	fmt.Println(done[0].Op, done[0].Status, string(memory.Bytes()))
	// Output: write ok hello
}

// Two counters share a word, and the low one wraps without touching the other.
func ExampleAtomic_Apply() {
	both := rdma.Atomic{Add: 1<<32 | 1, NoCarryMask: 1 << 31}
	fmt.Printf("%016x\n", both.Apply(rdma.OpMaskedFetchAdd, 0x00000001_ffffffff))
	// Output: 0000000200000000
}
