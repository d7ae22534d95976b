package prm

// The header of every command's input, as DESTROY_CQ has it.
// Most commands that name an object do so in InNumber.
var (
	In = layout("destroy_cq_in", 0x80)

	InOpcode = In.field("opcode", 0x0, 16)
	InUID    = In.field("uid", 0x10, 16)
	InOpMod  = In.field("op_mod", 0x30, 16)
	InNumber = In.field("cqn", 0x48, 24)
)

// The header of every command's output, as CREATE_CQ has it.
// Most commands that make an object name it in OutNumber.
var (
	Out = layout("create_cq_out", 0x80)

	OutStatus   = Out.field("status", 0x0, 8)
	OutSyndrome = Out.field("syndrome", 0x20, 32)
	OutNumber   = Out.field("cqn", 0x48, 24)
)

// The header of a command on a general object.
var (
	GeneralIn = layout("general_obj_in_cmd_hdr", 0x80)

	GeneralType = GeneralIn.field("obj_type", 0x30, 16)
	GeneralID   = GeneralIn.field("obj_id", 0x40, 32)
)

// The header of its output.
var (
	GeneralOut = layout("general_obj_out_cmd_hdr", 0x80)

	GeneralOutID = GeneralOut.field("obj_id", 0x40, 32)
)

// OpcodeOf returns the command of an input.
func OpcodeOf(in []byte) Opcode { return Opcode(InOpcode.Get(in)) }

// Status is firmware's verdict on a command.
type Status uint8

// The verdicts.
const (
	StatusOK               Status = 0x00
	StatusInternalError    Status = 0x01
	StatusBadOpcode        Status = 0x02
	StatusBadParameter     Status = 0x03
	StatusBadSystemState   Status = 0x04
	StatusBadResource      Status = 0x05
	StatusResourceBusy     Status = 0x06
	StatusLimitExceeded    Status = 0x08
	StatusBadResourceState Status = 0x09
	StatusBadIndex         Status = 0x0a
	StatusNoResources      Status = 0x0f
	StatusBadQPState       Status = 0x10
	StatusBadInputLength   Status = 0x50
	StatusBadOutputLength  Status = 0x51
)

var statusNames = map[Status]string{
	StatusOK:               "OK",
	StatusInternalError:    "INT_ERR",
	StatusBadOpcode:        "BAD_OP_ERR",
	StatusBadParameter:     "BAD_PARAM_ERR",
	StatusBadSystemState:   "BAD_SYS_STATE_ERR",
	StatusBadResource:      "BAD_RES_ERR",
	StatusResourceBusy:     "RES_BUSY",
	StatusLimitExceeded:    "LIM_ERR",
	StatusBadResourceState: "BAD_RES_STATE_ERR",
	StatusBadIndex:         "IX_ERR",
	StatusNoResources:      "NO_RES_ERR",
	StatusBadQPState:       "BAD_QP_STATE_ERR",
	StatusBadInputLength:   "BAD_INP_LEN_ERR",
	StatusBadOutputLength:  "BAD_OUTP_LEN_ERR",
}

// String returns the name that Linux and rdma-core use.
func (s Status) String() string { return nameOf(statusNames, s, "status") }
