//go:build amd64 || 386 || arm64 || arm.7 || loong64 || ppc64le || riscv64 || mips64le

package sim_test

import (
	"slices"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

func TestPoolIsNearItsFunctions(t *testing.T) {
	rt, err := initWith(t, "--sim greeter,node=3 --sim greeter,node=1 --sim greeter,node=3")
	testenv.Must(t, err)
	pool, err := ethdev.FitPool(rt, mbuf.PoolConfig{}, ethdev.Config{}, ethdev.Devices(rt)...)
	if err != nil || !slices.Equal(pool.Near, []int{3, 1}) {
		t.Errorf("the pool is near %v: %v", pool.Near, err)
	}
}
