package mlx5_test

import (
	"testing"

	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

func TestTimestampFormatFollowsRoCE(t *testing.T) {
	const realTimeOnly = 1
	for roce, want := range map[bool]uint32{false: 0, true: 1} {
		r := newRig(t, mlx5model.Config{RoCE: roce, Adjust: func(c mlx5model.Capabilities) {
			prm.RoCECapQPTSFormat.Set(c.Page(prm.CapTypeRoCE), realTimeOnly)
		}})
		keep(t, must(r.NewQP(mlx5.QPConfig{})))
		if got := prm.QpcTSFormat.Get(r.model.Objects(mlx5model.QP)[0].Context); got != want {
			t.Errorf("with RoCE %t, ts_format is %d", roce, got)
		}
	}
}
