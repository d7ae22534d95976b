package mlx5

import (
	"errors"
	"fmt"
	"sync"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// commandQueue uses two slots, because a command may stall until firmware has
// been given pages. Completion is polled, so it needs no event queue.
type commandQueue struct{ ordinary, pages commandSlot }

// commandSlot runs one command at a time.
type commandSlot struct {
	mu        sync.Mutex
	index     int
	entry     []byte
	token     uint8
	mailboxes *hugepage.Block
}

const (
	commandQueueSize = 4096
	// keptMailboxes serve all but long page lists, for which more are borrowed.
	keptMailboxes = 32 * prm.MailboxAlign
)

func (v *vfioBackend) startCommands() error {
	slots, stride := 1<<v.read(prm.InitLogQueueSize), 1<<v.read(prm.InitLogQueueStride)
	if slots < 2 || slots > 32 || stride < prm.Entry.Size || slots*stride > commandQueueSize {
		return fmt.Errorf("firmware describes an impossible command queue: %d slots of %d bytes", slots, stride)
	}
	queue, err := v.allocHeld(commandQueueSize, commandQueueSize)
	if err != nil {
		return err
	}
	v.commands.pages.index = slots - 1
	for _, s := range []*commandSlot{&v.commands.ordinary, &v.commands.pages} {
		s.entry = queue.Bytes()[s.index*stride:][:prm.Entry.Size]
		if s.mailboxes, err = v.allocHeld(keptMailboxes, prm.MailboxAlign); err != nil {
			return err
		}
	}
	// The low word starts the queue, and its zero bits select the full interface.
	v.registers.Write32(prm.InitQueueHigh.Offset(), uint32(queue.IOVA(0)>>32))
	v.registers.Write32(prm.InitQueueLow.Offset(), uint32(queue.IOVA(0)))
	return v.awaitFirmware()
}

// allocHeld returns memory that is freed once the device is closed.
func (v *vfioBackend) allocHeld(size, align int) (*hugepage.Block, error) {
	block, err := v.alloc(size, align)
	if err == nil {
		v.release.Push(CloserFunc(block.Free))
	}
	return block, err
}

func (v *vfioBackend) exec(in, out []byte) error { return v.execOn(&v.commands.ordinary, in, out) }

func (v *vfioBackend) execOn(s *commandSlot, in, out []byte) (err error) {
	if len(in) < prm.In.Size || len(out) < prm.Out.Size {
		return fmt.Errorf("a command has at least %d bytes each way, not %d and %d", prm.In.Size, len(in), len(out))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := v.failure(); err != nil {
		return err
	}
	inBoxes, outBoxes := mailboxesFor(in), mailboxesFor(out)
	block, size := s.mailboxes, (inBoxes+outBoxes)*prm.MailboxAlign
	if size > block.Size() {
		if block, err = v.alloc(size, prm.MailboxAlign); err != nil {
			return fmt.Errorf("%v: %w", prm.OpcodeOf(in), err)
		}
		defer func() { err = errors.Join(err, block.Free()) }()
	}
	// Commands carry secret keys, and the next one expects zeros.
	defer clear(block.Bytes()[:size])
	defer clear(s.entry)

	s.token = s.token%255 + 1
	input, output := chain{block, 0, inBoxes}, chain{block, inBoxes, outBoxes}
	rest := in[copy(prm.EntryInput.In(s.entry), in):]
	for i := range inBoxes {
		rest = rest[copy(prm.MailboxData.In(input.box(i)), rest):]
	}
	s.describe(len(in), len(out), input.link(s.token), output.link(s.token))
	v.registers.Write32(prm.InitDoorbell.Offset(), 1<<s.index)

	if err := v.await(v.timeout, s.done); err != nil {
		// Firmware could still write to the slot and the mailboxes, unless DMA ends.
		return v.fail(fmt.Errorf("%v: %w", prm.OpcodeOf(in), err))
	}
	if status := prm.EntryStatus.Get(s.entry); status != 0 {
		return fmt.Errorf("%v did not reach firmware: delivery status %#x", prm.OpcodeOf(in), status)
	}
	rest = out[copy(out, prm.EntryOutput.In(s.entry)):]
	for i := range outBoxes {
		rest = rest[copy(rest, prm.MailboxData.In(output.box(i))):]
	}
	return commandError(in, out)
}

// describe completes the entry and gives it to firmware.
func (s *commandSlot) describe(inLen, outLen int, input, output uint64) {
	prm.EntryType.Set(s.entry, prm.EntryTypePCI)
	prm.EntryInputLength.Set(s.entry, uint32(inLen))
	prm.EntryInputHigh.Set(s.entry, uint32(input>>32))
	prm.EntryInputLow.Set(s.entry, uint32(input)>>9)
	prm.EntryOutputLength.Set(s.entry, uint32(outLen))
	prm.EntryOutputHigh.Set(s.entry, uint32(output>>32))
	prm.EntryOutputLow.Set(s.entry, uint32(output)>>9)
	prm.EntryToken.Set(s.entry, uint32(s.token))
	signature := ^uint8(1) // the ownership bit, which is set last
	for _, b := range s.entry {
		signature ^= b
	}
	prm.EntrySignature.Set(s.entry, uint32(signature))
	barrier.ToDevice()
	prm.EntryOwnership.Set(s.entry, true)
}

func (s *commandSlot) done() bool { return !ownerBit(s.entry) }

// ownerBit reads the last bit of an entry that the adapter writes, before the rest.
func ownerBit(entry []byte) bool {
	bit := owner(barrier.LoadAcquire32(&shm.View[uint32](entry, uint64(len(entry)-4), 1)[0]))
	barrier.FromDevice()
	return bit
}

func mailboxesFor(message []byte) int {
	return (len(message) - prm.EntryInput.Size + prm.MailboxData.Size - 1) / prm.MailboxData.Size
}

// chain is the mailboxes of one direction.
type chain struct {
	block        *hugepage.Block
	first, count int
}

func (c chain) box(i int) []byte { return c.block.Bytes()[(c.first+i)*prm.MailboxAlign:] }

// link joins the mailboxes, and returns the address of the first or 0.
func (c chain) link(token uint8) (next uint64) {
	for i := c.count - 1; i >= 0; i-- {
		box := c.box(i)
		prm.MailboxNextHigh.Set(box, uint32(next>>32))
		prm.MailboxNextLow.Set(box, uint32(next)>>10)
		prm.MailboxBlockNumber.Set(box, uint32(i))
		prm.MailboxToken.Set(box, uint32(token))
		next = c.block.IOVA((c.first + i) * prm.MailboxAlign)
	}
	return next
}
