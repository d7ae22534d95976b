package iavfsim

import (
	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim"
)

// Registers, from Linux's iavf_register.h.
const (
	qtxTail1  = 0x0000
	qrxTail1  = 0x2000
	tailsEnd  = qrxTail1 + 4*maxPairs
	dynCtlN1  = 0x3800
	icr01     = 0x4800
	dynCtl01  = 0x5c00
	arqBAH1   = 0x6000
	atqH1     = 0x6400
	atqLen1   = 0x6800
	arqBAL1   = 0x6c00
	arqT1     = 0x7000
	arqH1     = 0x7400
	atqBAH1   = 0x7800
	atqBAL1   = 0x7c00
	arqLen1   = 0x8000
	atqT1     = 0x8400
	vfgenStat = 0x8800

	vfActive = 2 // VFGEN_RSTAT counts up to it
)

// adminRing is the registers of one of the mailbox's rings.
type adminRing struct{ low, high, length, head, tail uint32 }

func (r *adminRing) ready() bool {
	return r.length>>31 != 0 && r.size() > max(r.head, r.tail) && r.head != r.tail
}
func (r *adminRing) size() uint32 { return r.length & 0x3ff }
func (r *adminRing) at() uint64   { return uint64(r.high)<<32 + uint64(r.low) + 32*uint64(r.head) }

type message struct {
	op     uint32
	status int32
	body   []byte
}

type vector struct{ enabled, cause bool }

// function is what a reset clears.
type function struct {
	resetState       uint32
	requests, unread []message
	vectors          [1 + maxPairs]vector
	rx, tx           [maxPairs]queue

	asked, granted uint32 // capabilities; the PF grants some at least
	linkUp         bool   // as last reported
	addresses      map[packet.MAC]bool
	vlans          map[uint16]bool
	promiscuous    uint16
	strip          [2]bool // by tag: inner, outer
	insertOuter    bool
	key, table     []byte
	hashed         uint64
	hasher         *packet.Hasher
	stats          [12]uint64
}

// Connect implements [sim.Model].
func (m *Model) Connect(bus sim.Bus) {
	memory := bus.Doorbells(0)
	if memory == nil {
		memory = make([]byte, tailsEnd)
	}
	m.bus = bus
	m.tails, _ = barrier.NewRegion(memory, le) // both are aligned
	m.Reset()
}

// Close lets go of the host's doorbells, so that the PF's controls can outlast the host.
func (m *Model) Close() (err error) {
	m.bus.Do(func() { m.tails, err = barrier.NewRegion(make([]byte, tailsEnd), le) })
	return err
}

// Reset implements [sim.Model].
func (m *Model) Reset() {
	m.function = function{addresses: map[packet.MAC]bool{}, vlans: map[uint16]bool{}}
	if m.mac != (packet.MAC{}) {
		m.addresses[m.mac] = true
	}
	m.toPF.length, m.toVF.length = 0, 0
	for i := range maxPairs {
		m.tails.Write32(qrxTail1+4*i, 0)
	}
}

func (m *Model) resetByPF(warn bool) {
	if warn {
		m.event(eventResetImpending, 0, false)
		m.deliverMessages()
	}
	m.Reset()
}

func (m *Model) adminRegister(offset int) *uint32 {
	return map[int]*uint32{
		atqBAL1: &m.toPF.low, atqBAH1: &m.toPF.high, atqLen1: &m.toPF.length, atqH1: &m.toPF.head, atqT1: &m.toPF.tail,
		arqBAL1: &m.toVF.low, arqBAH1: &m.toVF.high, arqLen1: &m.toVF.length, arqH1: &m.toVF.head, arqT1: &m.toVF.tail,
	}[offset]
}

// ReadRegister implements [sim.Model]. A reset takes a step each time a driver looks.
func (m *Model) ReadRegister(bar, offset int, p []byte) {
	switch register := m.adminRegister(offset); {
	case bar != 0 || len(p) != 4:
	case register != nil:
		le.PutUint32(p, *register)
	case offset == vfgenStat:
		le.PutUint32(p, m.resetState)
		m.resetState = min(m.resetState+1, vfActive)
	case offset == icr01 && m.toVF.length != 0:
		le.PutUint32(p, 1<<30) // the mailbox
	}
}

// WriteRegister implements [sim.Model].
func (m *Model) WriteRegister(bar, offset int, p []byte) {
	if bar != 0 {
		return
	} else if len(p) != 4 || offset%4 != 0 {
		m.object("a write of %d bytes to register %#x", len(p), offset)
		return
	}
	switch value := le.Uint32(p); {
	case offset < tailsEnd:
		m.tails.Write32(offset, value)
	case offset == dynCtl01:
		m.controlVector(0, value)
	case offset >= dynCtlN1 && offset < dynCtlN1+4*maxPairs:
		m.controlVector(1+(offset-dynCtlN1)/4, value)
	default:
		if register := m.adminRegister(offset); register != nil {
			// Drivers shut a ring down by clearing its head and then its tail, while it is enabled.
			if *register = value; offset == atqH1 || offset == arqH1 {
				*m.adminRegister(map[int]int{atqH1: atqT1, arqH1: arqT1}[offset]) = value
			}
			m.serveMailbox()
		}
	}
}

func (m *Model) controlVector(n int, value uint32) {
	const enable, clearPending, trigger, keepEnable = 1, 2, 4, 1 << 31
	v := &m.vectors[n]
	if value&keepEnable == 0 {
		v.enabled = value&enable != 0
	}
	if v.cause = v.cause && (value&clearPending == 0 || n == 0); v.cause || value&trigger != 0 {
		m.raise(n)
	}
}

// raise interrupts, which masks the vector, or leaves that until it is enabled.
func (m *Model) raise(n int) {
	v := &m.vectors[n]
	if v.cause = !v.enabled; v.enabled {
		v.enabled = false
		m.bus.Interrupt(n)
	}
}

// Poll implements [sim.Poller].
func (m *Model) Poll() (worked bool) {
	if m.granted != 0 && m.linkUp != m.cable.Up() {
		m.reportLink()
	}
	m.serveMailbox()
	for i := range m.pairs {
		worked = m.transmit(i) || worked
	}
	return m.cable.Deliver(64, m.receive) || worked
}

// Of a mailbox descriptor: see struct iavf_aq_desc.
const (
	aqDone, aqLarge, aqRead, aqBuffer = 3, 1 << 9, 1 << 10, 1 << 12
	aqShutdown, aqToPF, aqToVF        = 3, 0x801, 0x802
)

func bufferOf(d []byte) uint64 { return uint64(le.Uint32(d[24:]))<<32 | uint64(le.Uint32(d[28:])) }

func (m *Model) serveMailbox() {
	for r := &m.toPF; r.ready(); r.head = (r.head + 1) % r.size() {
		d := make([]byte, 32)
		if m.bus.Read(r.at(), d) != nil {
			return
		}
		flags, opcode, body := le.Uint16(d), le.Uint16(d[2:]), make([]byte, le.Uint16(d[4:]))
		switch {
		case opcode == aqShutdown:
		case opcode != aqToPF || len(body) > 4096 || len(body) > 0 && flags&(aqBuffer|aqRead) != aqBuffer|aqRead || len(body) > 512 && flags&aqLarge == 0:
			m.object("the mailbox descriptor %x", d)
		case m.resetState != vfActive: // the PF is not listening yet
		case len(body) == 0 || m.bus.Read(bufferOf(d), body) == nil:
			m.requests = append(m.requests, message{op: le.Uint32(d[8:]), body: body})
		}
		le.PutUint16(d, flags|aqDone)
		if m.bus.Write(r.at(), d) != nil {
			return
		}
	}
	for len(m.requests) > 0 && !m.silent {
		request := m.requests[0]
		m.requests = m.requests[1:]
		m.answer(request.op, request.body)
	}
	m.deliverMessages()
}

func (m *Model) deliverMessages() {
	for r := &m.toVF; len(m.unread) > 0 && r.ready(); r.head, m.unread = (r.head+1)%r.size(), m.unread[1:] {
		d, next := make([]byte, 32), m.unread[0]
		if m.bus.Read(r.at(), d) != nil {
			return
		}
		if le.Uint16(d)&(aqBuffer|aqDone) != aqBuffer || int(le.Uint16(d[4:])) < len(next.body) {
			m.object("the mailbox descriptor %x offers no room for a message", d)
			return
		}
		le.PutUint16(d, le.Uint16(d)|aqDone)
		le.PutUint16(d[2:], aqToVF)
		le.PutUint16(d[4:], uint16(len(next.body)))
		le.PutUint32(d[8:], next.op)
		le.PutUint32(d[12:], uint32(next.status))
		if m.bus.Write(bufferOf(d), next.body) != nil || !m.writeBack(r.at(), d, 0) {
			return
		}
		m.raise(0)
	}
}

// writeBack stores a descriptor, and last of all the byte that says that it is done.
func (m *Model) writeBack(iova uint64, d []byte, doneAt int) bool {
	done := d[doneAt]
	d[doneAt] = 0
	err := m.bus.Write(iova, d)
	d[doneAt] = done
	return err == nil && m.bus.Write(iova+uint64(doneAt), d[doneAt:][:1]) == nil
}
