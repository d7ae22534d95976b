package mlx5rdma_test

import (
	"fmt"
	"log"
	"runtime"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/pmd/rdma/mlx5rdma"
	"github.com/gopmd/gopmd/rdma"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/mlx5sim"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// This adds to two 32-bit counters in one word, on a model connected to itself.
func Example() {
	host := sim.New(sim.Config{})
	defer host.Close()
	address := must(host.Attach(must(mlx5sim.New(mlx5sim.Config{})), sim.Slot{})).Address()
	rt := must(eal.Init(eal.Config{Host: host, Memory: hugepage.Config{Policy: hugepage.Never}}))
	defer rt.Close()

	device := must(mlx5rdma.Open(rt, mlx5rdma.Options{Address: address}, rdma.Config{}))
	pd, cq := must(device.NewPD()), must(device.NewCQ(rdma.CQConfig{}))
	mr, qp := must(pd.Alloc(16, rdma.MRConfig{Access: rdma.FullAccess})), must(pd.NewQP(rdma.QPConfig{SendCQ: cq}))
	if err := qp.Connect(qp.Endpoint()); err != nil {
		panic(err)
	}
	must(qp.PostSend([]rdma.Send{{
		Op: rdma.OpMaskedFetchAdd, SGEs: []rdma.SGE{mr.SGE(8, 8)}, Remote: mr.Remote(),
		Atomic: rdma.Atomic{Add: 1<<32 | 1, NoCarryMask: 1 << 31},
	}}))
	done := make([]rdma.Completion, 1)
	for cq.Poll(done) == 0 {
		runtime.Gosched()
	}
	fmt.Println(device.Capabilities().MaskedAtomics, done[0].Op, done[0].Status)
	// Output: native masked fetch-add ok
}
