package mlx5_test

import (
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// exchangeMany takes rings of several 64 KiB pages round.
func (r *netRig) exchangeMany() {
	for serial := range uint16(4200) {
		frame := wireDatagram(netOwnMAC, 60+int(serial)%100, serial)
		r.expectFrames([][]byte{r.arriveOne(frame).frame}, frame)
		r.expectFrames(r.send(r.packet(frame)), frame)
	}
}

func TestNetOnLargePages(t *testing.T) {
	r := newNetRig(t, nil)
	mlx5.Tune(r.rt, mlx5.Tuning{PageSize: 64 << 10})
	r.open("", ethdev.Config{Depth: 2048}).exchangeMany()
	for _, cq := range r.model.Objects(mlx5model.CQ) {
		if log := prm.CqcLogPageSize.Get(cq.Context) + prm.PageShift; log != 16 {
			t.Errorf("%v has pages of %d bytes", cq, 1<<log)
		}
	}
}

func TestNetWithoutQueueCounter(t *testing.T) {
	r := newNetRig(t, nil)
	r.model.FailCommand(mlx5model.CommandFault{Opcode: prm.OpAllocQCounter, Status: prm.StatusLimitExceeded})
	r.open("", ethdev.Config{}).arriveOne(wireDatagram(netOwnMAC, 60, 1))
	if n := len(r.model.Objects(mlx5model.QueueCounter)); n != 0 || r.port.Stats().Drops[ethdev.RxMissed] != 0 {
		t.Errorf("%d queue counters, and %+v", n, r.port.Stats())
	}
}

func TestQueuePairsChooseSourcePortsOverVFIO(t *testing.T) {
	b := newBareModel(t, mlx5model.Config{RoCE: true})
	if !prm.RoCECapOwnSourcePort.Get(b.open(t).Caps().Page(prm.CapTypeRoCE)) {
		t.Error("sw_r_roce_src_udp_port is off")
	}
}

func TestRepresentorsNeedTheKernel(t *testing.T) {
	b := newBareModel(t, mlx5model.Config{})
	_, err := ethdev.Open(b.rt, b.address+"_representor_vf0", ethdev.Config{})
	testenv.WantError(t, err, "bind the function to mlx5_core")
	_, err = ethdev.Open(b.rt, b.address+",representor=vf0", ethdev.Config{})
	testenv.WantError(t, err, b.address+"_representor_vf0")
	b.checkClean(t)
}
