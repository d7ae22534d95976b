package mlx5_test

import (
	"math/rand/v2"
	"slices"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/regextest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/regex/mlx5regex"
	"github.com/gopmd/gopmd/regexdev"
	"github.com/gopmd/gopmd/sim/mlx5sim"
)

func init() { overUverbs("regex", (*uverbsGuest).checkRegex) }

// checkRegex takes the ring round with inputs of one to three segments.
func (g *uverbsGuest) checkRegex() {
	random := rand.New(rand.NewPCG(1, 2))
	rules := regextest.Rules(random, 10)
	database, err := mlx5sim.CompileRules(rules)
	g.must(err)
	pool, err := mbuf.NewPool(g.rt.Memory(), mbuf.PoolConfig{Size: 64, DataRoom: 64})
	g.keep(pool, err)
	device, err := regexdev.Open(g.rt, g.address, regexdev.Config{RuleSet: regexdev.RuleSet{Compiled: database}, Depth: 4})
	g.keep(device, err)
	cache, reference, groups := pooltest.Cache(g, pool), regextest.NewReference(rules), [4]uint16{1, 2, 3}
	qp, err := device.Lease(0)
	g.must(err)
	defer qp.Release()
	for size := 10; size < 190; size += 15 {
		data := regextest.Input(random, size)
		op := &regexdev.Op{Src: pooltest.Packet(g, cache, data), Groups: groups}
		burst := []*regexdev.Op{op}
		qp.Enqueue(burst)
		testenv.Eventually(g, "the scan", func() bool { return qp.Dequeue(burst) == 1 })
		cache.Free(op.Src)
		if want := reference.Scan(data, groups); op.Status != regexdev.OK || !slices.Equal(op.Matches, want) {
			g.Errorf("%d bytes: got %v with %v, want %v", size, op.Status, op.Matches, want)
		}
	}
	if device.Stats().Matches == 0 {
		g.Error("nothing matched")
	}
}
