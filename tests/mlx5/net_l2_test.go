package mlx5_test

import (
	"slices"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

func TestNetL2TableFollowsAddress(t *testing.T) {
	r := newNetRig(t, func(c mlx5model.Capabilities) {
		prm.CapEswitchManager.Set(c.Page(prm.CapTypeGeneral), true)
		prm.CapLogMaxL2Table.Set(c.Page(prm.CapTypeGeneral), 1)
	})
	expect := func(want ...packet.MAC) {
		t.Helper()
		if got := r.model.L2Table(); !slices.Equal(got, want) {
			t.Fatalf("the L2 table holds %v, want %v", got, want)
		}
	}
	r.open("", ethdev.Config{})
	expect(netOwnMAC)
	for last := range byte(4) { // more than the table holds
		mac := packet.MAC{2, 0, 0, 0, 1, last}
		testenv.Must(t, r.port.SetMAC(mac))
		expect(mac)
	}
	testenv.Must(t, r.port.Close())
	expect()
}

func TestNetRefusesBlueFieldsArmSideOverVFIO(t *testing.T) {
	b := newBareModel(t, mlx5model.Config{Profile: "bf3", EmbeddedCPU: true})
	_, err := ethdev.Open(b.rt, b.address, ethdev.Config{})
	testenv.WantError(t, err, "bind it to mlx5_core")
	b.checkClean(t)
}
