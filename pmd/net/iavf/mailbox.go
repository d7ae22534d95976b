package iavf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/pmd/kit"
)

// The mailbox is a ring to the PF and a ring from it. See Linux's iavf_adminq.c and iavf_register.h.

var le = binary.LittleEndian

type ringRegisters struct{ low, high, length, head, tail int }

var (
	toPF   = ringRegisters{low: 0x7c00, high: 0x7800, length: 0x6800, head: 0x6400, tail: 0x8400} // ATQ
	fromPF = ringRegisters{low: 0x6c00, high: 0x6000, length: 0x8000, head: 0x7400, tail: 0x7000} // ARQ
)

const (
	mailSlots, mailDescriptorLen, mailBufferLen = 32, 32, 4096
	mailEnabled, mailErrors                     = 1 << 31, 7 << 28 // in a length register
	mailTimeout                                 = 3 * time.Second

	flagLarge, flagRead, flagBuffer, flagInterrupt = 1 << 9, 1 << 10, 1 << 12, 1 << 13
	largeFrom                                      = 513 // bytes
	opcodeToPF, opcodeFromPF                       = 0x801, 0x802
)

// The areas of the mailbox's memory.
const areaToPF, areaFromPF, areaRequest, areaReplies = 0, 1, 2, 3

// mailDescriptor is struct iavf_aq_desc.
type mailDescriptor struct {
	Flags, Opcode, Length, _ uint16
	Operation                operation
	Status                   int32
	_                        [2]uint32
	High, Low                uint32
}

var (
	errResetting = errors.New("the physical function is resetting the device")
	errSilent    = errors.New("the physical function's driver does not answer: see that it is loaded, and the host's kernel log")
	errRefused   = errors.New("the physical function's driver refused")
)

// mailbox carries one request at a time, as replies have nothing but an operation to tell them apart.
type mailbox struct {
	regs    vfio.Registers
	memory  *kit.Rings
	observe func(operation, []byte) // sees every event and successful reply

	started        bool
	sent, received uint32    // slots
	awaited        operation // or 0
	status         int32     // of the last reply
	reply          []byte
}

func (m *mailbox) describe(area int, slot uint32, d mailDescriptor, buffer uint64) {
	if d.Length > 0 {
		d.Flags, d.High, d.Low = d.Flags|flagBuffer, uint32(buffer>>32), uint32(buffer)
	}
	if d.Length >= largeFrom {
		d.Flags |= flagLarge
	}
	ring, _ := m.memory.Area(0, area)
	copy(ring[slot*mailDescriptorLen:], encode(d))
	barrier.ToDevice()
}

func (m *mailbox) offer(slot uint32) {
	_, buffers := m.memory.Area(0, areaReplies)
	m.describe(areaFromPF, slot, mailDescriptor{Length: mailBufferLen}, buffers+uint64(slot)*mailBufferLen)
}

// start follows a reset.
func (m *mailbox) start() {
	m.started, m.sent, m.received, m.awaited = true, 0, 0, 0
	for slot := range uint32(mailSlots) {
		m.offer(slot)
	}
	for area, r := range []ringRegisters{areaToPF: toPF, areaFromPF: fromPF} {
		_, iova := m.memory.Area(0, area)
		m.regs.Write32(r.head, 0)
		m.regs.Write32(r.tail, 0)
		m.regs.Write32(r.low, uint32(iova))
		m.regs.Write32(r.high, uint32(iova>>32))
		m.regs.Write32(r.length, mailSlots|mailEnabled)
	}
	m.regs.Write32(fromPF.tail, mailSlots-1)
}

// live reports that there has been no reset since start. A reset disables the rings.
func (m *mailbox) live() bool {
	m.started = m.started && m.regs.Read32(fromPF.length)&^mailErrors == mailSlots|mailEnabled
	return m.started
}

// drain takes the messages that have come.
func (m *mailbox) drain() {
	ring, _ := m.memory.Area(0, areaFromPF)
	buffers, _ := m.memory.Area(0, areaReplies)
	for head := m.regs.Read32(fromPF.head); head < mailSlots && m.received != head; m.received = (m.received + 1) % mailSlots {
		barrier.FromDevice()
		d, _ := decode[mailDescriptor](ring[m.received*mailDescriptorLen:]) // it is long enough
		body := slices.Clone(buffers[m.received*mailBufferLen:][:min(d.Length, mailBufferLen)])
		m.offer(m.received)
		m.regs.Write32(fromPF.tail, m.received)
		if d.Opcode != opcodeFromPF {
			continue
		}
		if d.Operation == m.awaited {
			m.awaited, m.status, m.reply = 0, d.Status, body
		}
		if d.Status == 0 {
			m.observe(d.Operation, body)
		}
	}
}

// post sends a request. Unless it has no body, the one before must have been answered.
func (m *mailbox) post(op operation, body []byte) {
	if m.regs.Read32(toPF.head) == (m.sent+1)%mailSlots {
		return // the ring is full of requests for a reset
	}
	buffer, iova := m.memory.Area(0, areaRequest)
	d := mailDescriptor{Flags: flagInterrupt, Opcode: opcodeToPF, Operation: op, Length: uint16(copy(buffer, body))}
	if len(body) > 0 {
		d.Flags |= flagRead
	}
	m.describe(areaToPF, m.sent, d, iova)
	m.sent, m.awaited = (m.sent+1)%mailSlots, op
	m.regs.Write32(toPF.tail, m.sent)
}

// await waits until no reply is due.
func (m *mailbox) await(timeout time.Duration) error {
	answered := kit.Await(timeout, func() bool {
		if m.live() {
			m.drain()
		}
		return !m.started || m.awaited == 0
	})
	if !m.started {
		return errResetting
	} else if !answered {
		return errSilent
	}
	return nil
}

// call sends a request, whose body is parts end to end, and returns the reply.
func (m *mailbox) call(op operation, parts ...any) ([]byte, error) {
	err := m.await(mailTimeout)
	if err == nil {
		m.post(op, encode(parts...))
		err = m.await(mailTimeout)
	}
	if err == nil && m.status != 0 {
		err = fmt.Errorf("%w virtchnl operation %d, with status %d", errRefused, op, m.status)
	}
	return m.reply, err
}

func (m *mailbox) tell(op operation, parts ...any) error {
	_, err := m.call(op, parts...)
	return err
}

// ask is call for a reply of a known layout.
func ask[T any](m *mailbox, op operation, parts ...any) (reply T, _ error) {
	body, err := m.call(op, parts...)
	if err != nil {
		return reply, err
	}
	return decode[T](body)
}

// encode takes values of a fixed size, and slices of them.
func encode(parts ...any) (body []byte) {
	for _, part := range parts {
		var err error
		if body, err = binary.Append(body, le, part); err != nil {
			panic(err)
		}
	}
	return body
}

func decode[T any](body []byte) (value T, _ error) {
	if _, err := binary.Decode(body, le, &value); err != nil {
		return value, fmt.Errorf("the physical function's driver sent %d bytes for a message of %d", len(body), binary.Size(value))
	}
	return value, nil
}
