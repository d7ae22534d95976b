package sim_test

import (
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/virtionet"
)

func TestStartNamesEveryDevice(t *testing.T) {
	left, leftErr := virtionet.New(virtionet.Config{})
	right, rightErr := virtionet.New(virtionet.Config{})
	testenv.Must(t, leftErr, rightErr)
	rt, first := sim.Start(t, left, right)
	all, names := sim.Devices(rt), rt.Config().Devices
	if len(all) != 2 || all[0] != first || len(names) != 2 || names[0] != first.Address() || names[1] != all[1].Address() {
		t.Errorf("%d devices are named %q", len(all), names)
	}
}
