package intel

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

// The mailbox of the 82576's and the 82599's virtual functions, from Linux's igbvf/mbx.h
// and ixgbevf/mbx.h. "The PF" is the driver of the physical function.

// The control register.
const (
	mailRequest   = 1 << 0 // REQ
	mailAck       = 1 << 1 // ACK
	mailOurs      = 1 << 2 // VFU
	mailArrived   = 1 << 4 // PFSTS
	mailResetting = 1 << 6 // RSTI
	mailWasReset  = 1 << 7 // RSTD

	mailClearedByReading = mailArrived | mailWasReset
)

// A message's first word has its type, a small argument from bit 16 on, and flags.
const (
	messageReset     = 1
	messageAddress   = 2
	messageMulticast = 3
	messageVLAN      = 4
	messageMaxFrame  = 5
	messageUnicast   = 6

	messageClear   = 1 << 29 // CTS: the PF knows that we have been reset
	messageRefused = 1 << 30
	messageDone    = 1 << 31
)

// MaxGroups is how many multicast hashes a message holds.
const MaxGroups = 30

const mailTimeout, resendAfter, resetTimeout = 3 * time.Second, 50 * time.Millisecond, 100 * time.Millisecond

var (
	// ErrRefused means that the PF answered a request with no.
	ErrRefused = errors.New("the physical function's driver refused")
	// ErrGone means that the device's registers read as all ones.
	ErrGone = errors.New("the device does not answer: it was removed, or its PCI link failed")

	errNoPF = errors.New("the physical function's driver does not answer: bring its interface up")
)

// Mailbox carries a virtual function's requests to the PF. It needs no interrupt. One
// goroutine at a time may use it.
type Mailbox struct {
	Regs            vfio.Registers
	Control, Memory int    // the registers' offsets
	seen            uint32 // bits that reading has cleared
	stale           bool   // the PF wants a reset
}

func (m *Mailbox) status() uint32 {
	now := m.Regs.Read32(m.Control)
	if now == math.MaxUint32 {
		return mailResetting
	}
	m.seen |= now & mailClearedByReading
	return now | m.seen
}

func (m *Mailbox) await(done func() bool) error {
	if kit.Await(mailTimeout, func() bool { return done() || m.stale }) && !m.stale {
		return nil
	}
	m.stale = true // a late answer could be taken for that of the next request
	return errNoPF
}

func (m *Mailbox) lock() error {
	return m.await(func() bool {
		m.Regs.Write32(m.Control, mailOurs)
		return m.status()&mailOurs != 0
	})
}

// receive reads and acknowledges a message, if one has arrived.
func (m *Mailbox) receive() (message [16]uint32, ok bool) {
	if m.status()&mailArrived == 0 || m.lock() != nil {
		return message, false
	}
	m.seen &^= mailArrived
	for i := range message {
		message[i] = m.Regs.Read32(m.Memory + 4*i)
	}
	m.Regs.Write32(m.Control, mailAck)
	return message, true
}

// send marks the mailbox stale if it fails.
func (m *Mailbox) send(request []uint32) {
	if m.lock() != nil {
		return
	}
	m.seen &^= mailArrived
	for i, word := range request {
		m.Regs.Write32(m.Memory+4*i, word)
	}
	m.Regs.Write32(m.Control, mailRequest)
}

// Call sends a request of up to 16 words, and returns the answer. The PF may get the request twice:
// it writes its own messages, as for a link change, over a request or an answer that is still unread.
func (m *Mailbox) Call(request ...uint32) (answer [16]uint32, err error) {
	greeting := request[0] == messageReset // until which no message has messageClear
	if !greeting && m.NeedsReset() {
		return answer, errNoPF
	}
	m.send(request)
	var disturbed time.Time
	err = m.await(func() (arrived bool) {
		switch answer, arrived = m.receive(); {
		case arrived && !greeting && answer[0]&messageClear == 0:
			m.stale = true
		case arrived && uint16(answer[0]) == uint16(request[0]) && answer[0]&(messageDone|messageRefused) != 0:
			return true
		case arrived && disturbed.IsZero():
			disturbed = time.Now()
		case !disturbed.IsZero() && time.Since(disturbed) > resendAfter:
			disturbed = time.Time{}
			m.send(request)
		}
		return false
	})
	if err == nil && answer[0]&messageRefused != 0 {
		err = ErrRefused
	}
	return answer, err
}

// NeedsReset reports whether the PF has been reset, has forgotten this function, or has
// failed to answer. Call it regularly: it also takes the PF's own messages.
func (m *Mailbox) NeedsReset() bool {
	if m.stale || m.status()&(mailResetting|mailWasReset) != 0 {
		m.stale = true
	} else if message, ok := m.receive(); ok && message[0]&messageClear == 0 {
		m.stale = true
	}
	return m.stale
}

// Reset resets the function, which stops its queues, and greets the PF. It returns the address
// that the PF has assigned, which is zero if there is none.
func (m *Mailbox) Reset() (packet.MAC, error) {
	const control, reset = 0, 1 << 26
	if m.Regs.Read32(m.Control) == math.MaxUint32 {
		return packet.MAC{}, ErrGone
	}
	m.Regs.Write32(control, reset)
	if m.stale = !kit.Await(resetTimeout, func() bool { return m.status()&mailResetting == 0 }); m.stale {
		return packet.MAC{}, errNoPF
	}
	m.seen = 0
	answer, err := m.Call(messageReset)
	if errors.Is(err, ErrRefused) {
		return packet.MAC{}, nil
	}
	return addressOf(answer[1], answer[2]), err
}

func (m *Mailbox) ask(what string, request ...uint32) error {
	if _, err := m.Call(request...); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

// SetAddress asks for the function's own address.
func (m *Mailbox) SetAddress(mac packet.MAC) error {
	low, high := wordsOf(mac)
	return m.ask("setting the address "+mac.String(), messageAddress, low, high)
}

// Unicast asks about further addresses. What op means differs between the PFs.
func (m *Mailbox) Unicast(op int, mac packet.MAC) error {
	low, high := wordsOf(mac)
	return m.ask("adding the address "+mac.String(), messageUnicast|uint32(op)<<16, low, high)
}

// SetMulticast asks for up to [MaxGroups] groups, and others of the same hash.
func (m *Mailbox) SetMulticast(groups []packet.MAC) error {
	request := make([]uint32, 1+(len(groups)+1)/2)
	request[0] = messageMulticast | uint32(len(groups))<<16
	for i, mac := range groups {
		request[1+i/2] |= uint32(MulticastHash(mac)) << (i % 2 * 16)
	}
	return m.ask("joining multicast groups", request...)
}

// SetVLAN joins or leaves a VLAN.
func (m *Mailbox) SetVLAN(id uint16, member bool) error {
	request := uint32(messageVLAN)
	if member {
		request |= 1 << 16
	}
	return m.ask(fmt.Sprintf("setting VLAN %d", id), request, uint32(id))
}

// SetMaxFrame asks to receive frames of up to so many bytes, with the FCS.
func (m *Mailbox) SetMaxFrame(length int) error {
	return m.ask(fmt.Sprintf("asking for frames of %d bytes", length), messageMaxFrame, uint32(length))
}
