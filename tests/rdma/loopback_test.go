package rdma_test

import (
	"net/netip"
	"os"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/abi/hns"
	vt "github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/rdma"
)

const loopbackVariable = "HNS_ROCE_LOOPBACK"

// loopbackProbe sends datagrams to its own queue pair's number at another host.
type loopbackProbe struct {
	*vt.Side
	t     *testing.T
	cable *ethdev.Port
}

func (p loopbackProbe) handle(l rdma.Loopback) *rdma.AH {
	return vt.Must(p.PD.NewAH(rdma.AHConfig{Addr: netip.MustParseAddr("192.0.2.2"), Loopback: l}))(p.t)
}

// want checks that a datagram comes back inside the adapter or leaves it, not both.
func (p loopbackProbe) want(inside bool, ah *rdma.AH, when string) {
	p.t.Helper()
	before := p.cable.Stats().TxBytes
	const size = 1000 // far more than any ARP traffic
	p.Send(rdma.Send{SGEs: p.At(0, size), Dest: rdma.Dest{AH: ah, QPN: p.QP.Number()}})
	var sent, received, left bool
	testenv.Eventually(p.t, "the datagram", func() bool {
		completions := make([]rdma.Completion, 2)
		for _, c := range completions[:p.CQ.Poll(completions)] {
			if c.Op == rdma.OpReceive {
				received = true
				p.Holds(2*size+rdma.GRHSize, p.MR.Bytes()[:size])
				p.Recv(0, p.MR.SGE(2*size, 2*size))
			}
			sent = sent || c.Op == rdma.OpSend
		}
		left = p.cable.Stats().TxBytes >= before+size
		return sent && (received || left)
	})
	if received != inside || left == inside {
		p.t.Errorf("%s: delivered inside %v, and sent on the wire %v; want inside %v", when, received, left, inside)
	}
}

func TestLoopback(t *testing.T) {
	rt, cable := cabledHns(t, false)
	open := func(variable, settings string, l rdma.Loopback) loopbackProbe {
		if t.Setenv(loopbackVariable, variable); variable == "unset" {
			vt.Check(t, os.Unsetenv(loopbackVariable))
		}
		s := vt.NewSide(t, vt.Must(rdma.Open(rt, "hns_0"+settings, rdma.Config{Loopback: l}))(t), rdma.QPConfig{Transport: rdma.UD, SendDepth: hns.MinDepth})
		s.Recv(0, s.MR.SGE(2000, 2000))
		return loopbackProbe{s, t, cable}
	}

	// The original patch to libhns had true turn it off, and all else turn it on.
	for value, on := range map[string]bool{"true": true, "1": true, "TRUE": true, "false": false, "0": false, "F": false, "": false, "unset": false} {
		p := open(value, "", rdma.LoopbackDefault)
		p.want(on, p.handle(rdma.LoopbackDefault), "with "+value)
	}
	for _, value := range []string{"yes", "2", "true "} {
		t.Setenv(loopbackVariable, value)
		_, err := rdma.Open(rt, "hns_0", rdma.Config{})
		vt.Refused(t, err, loopbackVariable+`="`+value+`": set it to true or false`)
	}

	// It also kept the setting in a global, which each open overwrote.
	on, off := open("true", "", rdma.LoopbackDefault), open("false", "", rdma.LoopbackDefault)
	on.want(true, on.handle(rdma.LoopbackDefault), "after a later open with false")
	open("true", "", rdma.LoopbackDefault)
	off.want(false, off.handle(rdma.LoopbackDefault), "after a later open with true")

	for when, c := range map[string]struct {
		probe  loopbackProbe
		handle rdma.Loopback
		inside bool
	}{
		"the device on":  {open("false", "", rdma.LoopbackOn), rdma.LoopbackDefault, true},
		"the device off": {open("true", "", rdma.LoopbackOff), rdma.LoopbackDefault, false},
		"loopback=1":     {open("false", ",loopback=1", rdma.LoopbackDefault), rdma.LoopbackDefault, true},
		"the handle on":  {off, rdma.LoopbackOn, true},
		"the handle off": {on, rdma.LoopbackOff, false},
	} {
		c.probe.want(c.inside, c.probe.handle(c.handle), "with "+when)
	}

	// A slot of the ring must not remember the indicator.
	for _, l := range []rdma.Loopback{rdma.LoopbackOn, rdma.LoopbackOff} {
		ah := on.handle(l)
		for range hns.MinDepth {
			on.want(l == rdma.LoopbackOn, ah, "in a reused slot")
		}
	}
}
