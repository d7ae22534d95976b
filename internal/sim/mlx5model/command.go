package mlx5model

import (
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// phase is how far start-up has come.
type phase int

const (
	disabled phase = iota - 2
	enabled
	running
)

func (p phase) String() string {
	return [...]string{"before ENABLE_HCA", "before INIT_HCA", "after INIT_HCA"}[p-disabled]
}

// command is an entry of the command table.
type command struct {
	run func(*call)
	// in is the least input in bytes, where that is more than the header.
	in int
	// from is the first phase that allows it. The zero value is running.
	from phase
}

var commands = map[prm.Opcode]command{}

func addCommands(more map[prm.Opcode]command) {
	for op, c := range more {
		if _, taken := commands[op]; taken {
			panic("model: two handlers for " + op.String())
		}
		commands[op] = c
	}
}

// call is a command that is being run. Its handler checks everything before it
// changes anything, since a refusal leaves it at once.
type call struct {
	*Model
	in []byte
	// out is zeroed, and has room for a capability page whatever the driver gave.
	out     []byte
	outSize int
	// uses gathers the objects that the new or changed one will refer to.
	uses []*object
}

// refusal is the panic value that ends a command.
type refusal struct {
	status   prm.Status
	syndrome uint32
	reason   string
}

// refuse ends the command. Each check has its own syndrome, which is the model's
// and means nothing to real firmware.
func refuse(status prm.Status, format string, args ...any) {
	panic(refusal{status, crc32.ChecksumIEEE([]byte(format)) >> 8, fmt.Sprintf(format, args...)})
}

// require refuses a bad parameter.
func require(ok bool, format string, args ...any) {
	if !ok {
		refuse(prm.StatusBadParameter, format, args...)
	}
}

// requireAtMost refuses a value beyond a general capability.
func (c *call) requireAtMost(what string, value uint32, limit prm.Field) {
	most := limit.Get(c.caps.general())
	require(value <= most, "%s is %d, and the limit is %d", what, value, most)
}

func (c *call) opMod() uint32  { return prm.InOpMod.Get(c.in) }
func (c *call) number() uint32 { return prm.InNumber.Get(c.in) }

// list returns count entries of a trailing array.
func list(tail []byte, count uint64, size int) []byte {
	if count > uint64(len(tail)/size) {
		refuse(prm.StatusBadInputLength, "the input has %d entries, and needs %d", len(tail)/size, count)
	}
	return tail[:int(count)*size]
}

// execute returns a command's output, or nil if a fault withholds it.
func (m *Model) execute(in []byte, outSize int) []byte {
	c := &call{Model: m, in: in, out: make([]byte, max(outSize, prm.Out.Size+prm.CapPageSize)), outSize: outSize}
	entry := Command{Opcode: prm.OpcodeOf(in), In: in}
	fault := m.faults.strike(entry.Opcode)
	if fault != nil && fault.Timeout {
		entry.TimedOut, entry.Reason = true, "injected"
		m.record.addCommand(entry)
		return nil
	}
	if r := c.run(entry.Opcode, fault); r.status != prm.StatusOK {
		clear(c.out)
		prm.OutStatus.Set(c.out, uint32(r.status))
		prm.OutSyndrome.Set(c.out, r.syndrome)
		entry.Status, entry.Syndrome, entry.Reason = r.status, r.syndrome, r.reason
	}
	entry.Out = slices.Clone(c.out[:outSize])
	m.record.addCommand(entry)
	return c.out[:outSize]
}

func (c *call) run(op prm.Opcode, fault *CommandFault) (r refusal) {
	defer func() {
		switch v := recover().(type) {
		case nil:
		case refusal:
			r = v
		default:
			panic(v)
		}
	}()
	cmd, known := commands[op]
	switch {
	case fault != nil:
		return refusal{fault.Status, fault.Syndrome, "injected"}
	case !known:
		refuse(prm.StatusBadOpcode, "unknown command")
	case c.phase < cmd.from:
		refuse(prm.StatusBadSystemState, "not allowed %v", c.phase)
	case len(c.in) < max(cmd.in, prm.In.Size):
		refuse(prm.StatusBadInputLength, "the input has %d bytes, and needs %d", len(c.in), max(cmd.in, prm.In.Size))
	}
	if uid := prm.InUID.Get(c.in); uid != 0 && uid != sharedUID {
		find[*object](c, UserContext, uid)
	}
	cmd.run(c)
	return refusal{}
}

// generalObject handles the commands on one type of general object. Its create
// function ends with call.add. Without modify or query, those are refused.
type generalObject struct {
	kind                  Kind
	in                    int // the least input of create and modify, in bytes
	create, modify, query func(*call)
}

var generalObjects = map[uint32]generalObject{}

// addGeneralObject serves a type wherever the capabilities advertise it.
func addGeneralObject(objectType uint32, g generalObject) { generalObjects[objectType] = g }

func init() {
	addCommands(map[prm.Opcode]command{
		prm.OpCreateGeneralObject:  {run: (*call).general},
		prm.OpModifyGeneralObject:  {run: (*call).general},
		prm.OpQueryGeneralObject:   {run: (*call).general},
		prm.OpDestroyGeneralObject: {run: (*call).general},
	})
}

func (c *call) general() {
	objectType := prm.GeneralType.Get(c.in)
	g, known := generalObjects[objectType]
	require(known && prm.CapGeneralObjTypes.Get(c.caps.general())>>objectType&1 != 0, "no general object of type %#x", objectType)
	switch op := prm.OpcodeOf(c.in); {
	case op == prm.OpDestroyGeneralObject:
		c.destroy(g.kind, prm.GeneralID.Get(c.in))
	case op == prm.OpQueryGeneralObject && g.query != nil:
		g.query(c)
	case op != prm.OpQueryGeneralObject && len(c.in) < g.in:
		refuse(prm.StatusBadInputLength, "the input has %d bytes, and needs %d", len(c.in), g.in)
	case op == prm.OpCreateGeneralObject:
		g.create(c)
	case op == prm.OpModifyGeneralObject && g.modify != nil:
		g.modify(c)
	default:
		refuse(prm.StatusBadOpcode, "a %s does not take this command", g.kind)
	}
}
