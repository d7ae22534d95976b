package mlx5model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// maxRecords bounds each of the records, which keep their first entries.
const maxRecords = 1 << 14

// Command is a command that reached firmware. Its bytes must not be changed.
type Command struct {
	Opcode   prm.Opcode
	In, Out  []byte
	Status   prm.Status
	Syndrome uint32
	TimedOut bool
	Reason   string // why it failed
}

// Failed reports whether the command was refused or never answered.
func (c Command) Failed() bool { return c.Status != prm.StatusOK || c.TimedOut }

func (c Command) String() string {
	switch {
	case c.TimedOut:
		return fmt.Sprintf("%v: no answer", c.Opcode)
	case c.Failed():
		return fmt.Sprintf("%v: %v: %s", c.Opcode, c.Status, c.Reason)
	}
	return c.Opcode.String()
}

// Object is a firmware object.
type Object struct {
	Kind Kind
	ID   uint32
	// Context is its context in the manual's layout: a prm.Mkc for a key.
	Context []byte
}

func (o Object) String() string { return fmt.Sprintf("%s %#x", o.Kind, o.ID) }

// record is what the model remembers for tests.
type record struct {
	trace     []Command
	errors    []string
	abandoned []Object
	watcher   func(request []byte)
}

func appendBounded[T any](list []T, more ...T) []T {
	return append(list, more[:min(len(more), maxRecords-len(list))]...)
}

func (r *record) addCommand(c Command) { r.trace = appendBounded(r.trace, c) }

// complain records a mistake of the driver's that no command's status reports.
func (m *Model) complain(format string, args ...any) {
	m.record.errors = appendBounded(m.record.errors, fmt.Sprintf(format, args...))
}

// Trace returns and forgets the commands so far, in order.
func (m *Model) Trace() (trace []Command) {
	m.do(func() { trace, m.record.trace = m.record.trace, nil })
	return trace
}

// WatchRequests has the model pass watcher each work request that it fetches, from
// its control segment on. watcher must neither keep the bytes nor call the model.
func (m *Model) WatchRequests(watcher func(request []byte)) {
	m.do(func() { m.record.watcher = watcher })
}

// Errors returns and forgets the causes of error completions, overflows, stray
// doorbells and undeliverable commands. Injected faults and flushes are left out.
func (m *Model) Errors() (errors []string) {
	m.do(func() { errors, m.record.errors = m.record.errors, nil })
	return errors
}

// Objects returns the live objects of the given kinds, or of all.
func (m *Model) Objects(kinds ...Kind) (live []Object) {
	m.do(func() { live = m.liveObjects() })
	return slices.DeleteFunc(live, func(o Object) bool { return len(kinds) > 0 && !slices.Contains(kinds, o.Kind) })
}

// Abandoned returns and forgets the objects that were still alive at a teardown
// or reset.
func (m *Model) Abandoned() (objects []Object) {
	m.do(func() { objects, m.record.abandoned = m.record.abandoned, nil })
	return objects
}

// FirmwarePages returns how many pages firmware holds.
func (m *Model) FirmwarePages() (n int) {
	m.do(func() { n = len(m.firmwarePages) })
	return n
}

// RequestPages has firmware ask for more pages, or if n is negative offer to
// return some of those that it asked for.
func (m *Model) RequestPages(n int) {
	m.do(func() {
		m.pagesWanted = max(m.pagesWanted+n, bootPages+initPages)
		var event prm.EQE
		prm.PageEventCount.Set(event.Data[:], uint32(n))
		m.raise(prm.EventPageRequest, event)
	})
}

// CommandFault makes one command fail, without any effect.
type CommandFault struct {
	// Opcode limits the count to one command. Zero counts them all.
	Opcode prm.Opcode
	// Nth counts from 1, which is also the default.
	Nth int
	// Status defaults to prm.StatusInternalError.
	Status   prm.Status
	Syndrome uint32
	// Timeout leaves the command unanswered, until [Model.AnswerLate].
	Timeout bool
}

type pendingFault struct {
	CommandFault
	struck prm.Opcode
}

// faults are the failures that a test has asked for.
type faults struct {
	commands      []*pendingFault
	send, receive prm.CQESyndrome
}

// strike counts a command, and returns the fault whose turn it is.
func (f *faults) strike(op prm.Opcode) (fault *CommandFault) {
	for _, p := range f.commands {
		if p.Nth > 0 && (p.Opcode == 0 || p.Opcode == op) {
			if p.Nth--; p.Nth == 0 {
				p.struck, fault = op, &p.CommandFault
			}
		}
	}
	return fault
}

// FailCommand arranges a fault. The function that it returns cancels the fault,
// and returns the command that it struck, or 0.
func (m *Model) FailCommand(f CommandFault) (finish func() prm.Opcode) {
	f.Nth, f.Status = cmp.Or(f.Nth, 1), cmp.Or(f.Status, prm.StatusInternalError)
	p := &pendingFault{CommandFault: f}
	m.do(func() { m.faults.commands = append(m.faults.commands, p) })
	return func() prm.Opcode {
		m.do(func() { m.faults.commands = without(m.faults.commands, p) })
		return p.struck
	}
}

// AnswerLate runs the commands that have timed out since the last reset.
func (m *Model) AnswerLate() {
	m.do(func() {
		held := m.held
		m.held = 0
		m.runCommands(held)
	})
}

// FailHealth stops firmware until the next reset: the health counter stands
// still, and commands and queues are ignored. A syndrome other than 0 shows in
// the health buffer.
func (m *Model) FailHealth(syndrome uint8) { m.do(func() { m.health = health{true, syndrome} }) }

// AnnounceReset shows the state that another function's reset of the adapter leaves.
func (m *Model) AnnounceReset() { m.do(func() { m.nicInterface = prm.NICReset }) }

// FailNextSend ends the next work request of any send queue or queue pair in an
// error completion, which puts that queue in the error state.
func (m *Model) FailNextSend(s prm.CQESyndrome) { m.do(func() { m.faults.send = s }) }

// FailNextReceive does so for the next frame that reaches a receive buffer. As
// on hardware, a local length error alone leaves the queue ready.
func (m *Model) FailNextReceive(s prm.CQESyndrome) { m.do(func() { m.faults.receive = s }) }
