package soak

import (
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sim/cable"
	"github.com/gopmd/gopmd/internal/sim/vmxnet3model"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/net/vmxnet3"
	"github.com/gopmd/gopmd/sim"
)

// plug is the peer of a model whose cable is a loop.
type plug struct {
	lane *lane
	end  loop
	slot *sim.Device
}

type loop interface {
	SetLink(up bool)
	Err() error
}

// openPlugged returns the lane of a model, whose address must be that of frameHeader.
func openPlugged(t *testing.T, name string, model sim.Model, end *cable.End) *lane {
	cable.Join(end, end)
	return openLooped(t, name, model, end)
}

// openLooped is openPlugged for a model that is in loopback already.
func openLooped(t *testing.T, name string, model sim.Model, end loop) *lane {
	rt, slot := sim.Start(t, model)
	l := newLane(t, name, rt, func(config ethdev.Config) (*ethdev.Port, error) { return ethdev.Open(rt, slot.Address(), config) })
	p := &plug{l, end, slot}
	l.peer, l.faults = p, []fault{l.starvation(), {"flap", p.flap}}
	l.awaitLink(true)
	return l
}

func openVmxnet3(t *testing.T) *lane {
	m := vmxnet3model.New()
	m.MAC, m.Skip = packet.MAC([]byte(frameHeader)), 101
	l := openPlugged(t, "vmxnet3", m, &m.End)
	l.stocked = 2 * depth
	return l
}

func (p *plug) drops() uint64 { return 0 }
func (p *plug) stop()         {}

func (p *plug) poll() {
	p.slot.Step()
	p.lane.must(p.end.Err())
}

// flap pulls the plug. Only the packets under way may vanish.
func (p *plug) flap() uint64 {
	l := p.lane
	underWay := uint64(l.unaccounted())
	p.end.SetLink(false)
	l.awaitLink(false)
	l.push(2 * burstSize)
	p.end.SetLink(true)
	l.awaitLink(true)
	return underWay
}
