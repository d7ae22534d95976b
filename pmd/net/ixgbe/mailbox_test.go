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
)

// pinger is a PF that writes a ping over every other request, or over its answer.
type pinger struct {
	*ixgbesim.Model
	overAnswer, arrived bool
	requests            int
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
		const ping = 0x2000_0100
		for _, w := range [][2]int{{mailControl, mailOurs}, {mailMemory, ping}, {mailControl, 0}} {
			p.Model.WriteRegister(bar, w[0], binary.LittleEndian.AppendUint32(nil, uint32(w[1])))
		}
		p.arrived = true
	}
}

func (p *pinger) ReadRegister(bar, at int, value []byte) {
	if p.Model.ReadRegister(bar, at, value); at == mailControl && p.arrived {
		value[0], p.arrived = value[0]|mailArrived, false
	}
}

func TestAPingLosesNoRequestOrAnswer(t *testing.T) {
	t.Parallel()
	for _, overAnswer := range []bool{false, true} {
		p := &pinger{Model: newModel(t, ixgbesim.Config{Virtual: true, Trusted: true}), overAnswer: overAnswer}
		b := openOn(t, p, p.Model, "", ethdev.Config{})
		b.awaitSpeed(10000)
		testenv.Must(t, b.SetMAC(packet.MAC{2, 1}))
		b.checkBothWays()
	}
}
