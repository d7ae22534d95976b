package mlx5model

import (
	"math/bits"
	"slices"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// delivery is the command queue's verdict on an entry, apart from the command's own.
type delivery uint32

// As in Linux's cmd.c.
const (
	delivered       delivery = 0x0
	badToken        delivery = 0x2
	badBlockNumber  delivery = 0x3
	badOutputChain  delivery = 0x4
	badInputChain   delivery = 0x5
	badInputLength  delivery = 0x7
	badOutputLength delivery = 0x8
	badEntryType    delivery = 0x10
)

const minCommand, maxCommand = 8, 16 << 20

func (m *Model) runCommands(slots uint32) {
	for ; slots != 0 && !m.health.failed; slots &= slots - 1 {
		m.runSlot(bits.TrailingZeros32(slots))
	}
}

func (m *Model) runSlot(slot int) {
	address, entry := m.queueAddress+uint64(slot)<<logCommandStride, prm.Entry.New()
	if err := m.bus.Read(address, entry); err != nil {
		m.complain("command slot %d: %v", slot, err)
		return
	}
	if !prm.EntryOwnership.Get(entry) {
		m.complain("the doorbell rang for command slot %d, which software owns", slot)
		return
	}
	// The command that makes the queue for these events gets none.
	listening := slices.ContainsFunc(m.eqs, func(q *eq) bool { return q.wants(prm.EventCommand) })
	verdict, answered := m.deliver(entry)
	if !answered {
		m.held |= 1 << slot
		return
	}
	if verdict != delivered {
		m.complain("command slot %d: delivery status %#x", slot, uint32(verdict))
	}
	prm.EntryStatus.Set(entry, uint32(verdict))
	prm.EntryOwnership.Set(entry, false)
	last := len(entry) - 1
	if m.bus.Write(address, entry[:last]) == nil && m.bus.Write(address+uint64(last), entry[last:]) == nil && listening {
		var event prm.EQE
		be.PutUint32(event.Data[:], 1<<slot)
		m.raise(prm.EventCommand, event)
	}
}

// deliver runs the command of an entry and stores its output.
func (m *Model) deliver(entry []byte) (verdict delivery, answered bool) {
	inLength, outLength := prm.EntryInputLength.Get(entry), prm.EntryOutputLength.Get(entry)
	switch {
	case prm.EntryType.Get(entry) != prm.EntryTypePCI:
		return badEntryType, true
	case inLength < minCommand || inLength > maxCommand:
		return badInputLength, true
	case outLength < minCommand || outLength > maxCommand:
		return badOutputLength, true
	}
	token := prm.EntryToken.Get(entry)
	inBoxes, verdict := m.readMailboxes(be.Uint64(entry[prm.EntryInputHigh.Offset():]), int(inLength), token, badInputChain)
	if verdict != delivered {
		return verdict, true
	}
	outBoxes, verdict := m.readMailboxes(be.Uint64(entry[prm.EntryOutputHigh.Offset():]), int(outLength), token, badOutputChain)
	if verdict != delivered {
		return verdict, true
	}
	in := append([]byte(nil), prm.EntryInput.In(entry)...)
	for _, box := range inBoxes {
		in = append(in, box.data...)
	}
	out := m.execute(in[:inLength], int(outLength))
	if out == nil {
		return delivered, false
	}
	out = out[copy(prm.EntryOutput.In(entry), out):]
	for _, box := range outBoxes {
		n := min(len(out), len(box.data))
		if m.bus.Write(box.address, out[:n]) != nil {
			return badOutputChain, true
		}
		out = out[n:]
	}
	return delivered, true
}

type mailbox struct {
	address uint64
	data    []byte
}

// readMailboxes returns the mailboxes of a message of so many bytes.
func (m *Model) readMailboxes(address uint64, length int, token uint32, broken delivery) (chain []mailbox, _ delivery) {
	for left := length - prm.EntryInput.Size; left > 0; left -= prm.MailboxData.Size {
		box := prm.Mailbox.New()
		switch {
		case address == 0 || address%prm.MailboxAlign != 0 || m.bus.Read(address, box) != nil:
			return nil, broken
		case prm.MailboxBlockNumber.Get(box) != uint32(len(chain)):
			return nil, badBlockNumber
		case prm.MailboxToken.Get(box) != token:
			return nil, badToken
		}
		chain = append(chain, mailbox{address, prm.MailboxData.In(box)})
		address = be.Uint64(box[prm.MailboxNextHigh.Offset():])
	}
	return chain, delivered
}
