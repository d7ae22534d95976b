package ixgbe_test

import (
	"encoding/binary"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim/ixgbesim"
)

const (
	mailMemory, mailControl            = 0x200, 0x2fc
	mailRequest, mailOurs, mailArrived = 1 << 0, 1 << 2, 1 << 4
	ping, clearToSend                  = 0x100, 1 << 29
)

// pinger is a PF that writes a ping over every other request, or over its answer.
type pinger struct {
	*ixgbesim.Model
	overAnswer, arrived bool
	requests            int
	ping                int
}

func (p *pinger) WriteRegister(bar, at int, value []byte) {
	isRequest := at == mailControl && value[0]&mailRequest != 0
	if isRequest {
		p.requests++
	}
	pings := isRequest && p.requests%2 == 1
	if !pings || p.overAnswer {
		p.Model.WriteRegister(bar, at, value)
	}
	if pings {
		p.post()
	}
}

func (p *pinger) post() {
	for _, w := range [][2]int{{mailControl, mailOurs}, {mailMemory, p.ping}, {mailControl, 0}} {
		p.Model.WriteRegister(0, w[0], binary.LittleEndian.AppendUint32(nil, uint32(w[1])))
	}
	p.arrived = true
}

func (p *pinger) ReadRegister(bar, at int, value []byte) {
	if p.Model.ReadRegister(bar, at, value); at == mailControl && p.arrived {
		value[0], p.arrived = value[0]|mailArrived, false
	}
}

func TestAPingLosesNoRequestOrAnswer(t *testing.T) {
	t.Parallel()
	for _, overAnswer := range []bool{false, true} {
		p := &pinger{Model: newModel(t, ixgbesim.Config{Virtual: true, Trusted: true}), overAnswer: overAnswer, ping: ping | clearToSend}
		b := openOn(t, p, p.Model, "", ethdev.Config{})
		b.awaitSpeed(10000)
		testenv.Must(t, b.SetMAC(packet.MAC{2, 1}))
		b.checkBothWays()
	}
}

func TestAFunctionThatIsForgottenDuringARequestStartsAgain(t *testing.T) {
	t.Parallel()
	p := &pinger{Model: newModel(t, ixgbesim.Config{Virtual: true, Trusted: true}), ping: ping | clearToSend}
	b := openOn(t, p, p.Model, "", ethdev.Config{})
	b.awaitSpeed(10000)
	b.device.Do(func() { p.ping = ping })
	testenv.WantError(t, b.SetMAC(packet.MAC{2, 1}), "does not answer")
	b.device.Do(func() { p.ping = ping | clearToSend })
	b.until("the address can be set", func() bool { return b.SetMAC(packet.MAC{2, 1}) == nil })
}

// greeter is a PF that pings a function just after its reset, while it is still a stranger.
type greeter struct {
	pinger
	readsLeft int
}

func (g *greeter) WriteRegister(bar, at int, value []byte) {
	if g.Model.WriteRegister(bar, at, value); at == 0 {
		g.readsLeft = 2
	}
}

func (g *greeter) ReadRegister(bar, at int, value []byte) {
	if at == mailControl {
		if g.readsLeft--; g.readsLeft == 0 {
			g.post()
		}
	}
	g.pinger.ReadRegister(bar, at, value)
}

func TestAPingDuringTheResetIsNoFailure(t *testing.T) {
	g := &greeter{pinger: pinger{Model: newModel(t, ixgbesim.Config{Virtual: true}), ping: ping}}
	openOn(t, g, g.Model, "", ethdev.Config{}).awaitSpeed(10000)
}
