// Package cbpf runs classic BPF, which is what tcpdump's filters compile to, on
// packet buffers. Unlike the machine in golang.org/x/net/bpf, it reads chains and
// held VLAN tags in place, and knows a packet's length on the wire.
package cbpf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/mbuf"
)

// MaxInstructions is Linux's limit. As jumps go only forward, it bounds the time for a packet.
const MaxInstructions = unix.BPF_MAXINSNS

// Instruction is struct sock_filter.
type Instruction struct {
	Op     uint16
	Jt, Jf uint8
	K      uint32
}

// Program is a checked filter. It is safe for concurrent use.
type Program struct{ start *step }

// step is an instruction with its successors.
type step struct {
	Instruction
	next, otherwise *step // the second is for a jump whose condition fails
	// Most of a program is pairs of a load at a fixed place and a test for equality.
	// If end is set, this step starts such a pair, whose field ends there.
	end           int
	mask, want    uint32
	same, differs *step
}

// The operations. Those of the ALU and the conditional jumps may add BPF_X, to take
// the index register in place of K.
const (
	ldWord    = unix.BPF_LD | unix.BPF_ABS | unix.BPF_W
	ldHalf    = unix.BPF_LD | unix.BPF_ABS | unix.BPF_H
	ldByte    = unix.BPF_LD | unix.BPF_ABS | unix.BPF_B
	ldWordAtX = unix.BPF_LD | unix.BPF_IND | unix.BPF_W
	ldHalfAtX = unix.BPF_LD | unix.BPF_IND | unix.BPF_H
	ldByteAtX = unix.BPF_LD | unix.BPF_IND | unix.BPF_B
	ldxHeader = unix.BPF_LDX | unix.BPF_MSH | unix.BPF_B // the length of an IPv4 header
	ld, ldx   = unix.BPF_LD, unix.BPF_LDX                // with BPF_IMM, BPF_MEM or BPF_LEN
	st, stx   = unix.BPF_ST, unix.BPF_STX
	tax, txa  = unix.BPF_MISC | unix.BPF_TAX, unix.BPF_MISC | unix.BPF_TXA
	ret       = unix.BPF_RET // with BPF_K or BPF_A
	alu, jmp  = unix.BPF_ALU, unix.BPF_JMP

	sizeBits      = 0x18
	classBits     = 0x07
	operationBits = 0xf0
)

// Check returns a program that cannot loop, fault or leave its bounds.
func Check(code []Instruction) (*Program, error) {
	if len(code) == 0 || len(code) > MaxInstructions {
		return nil, fmt.Errorf("it has %d instructions, and may have 1 to %d; write a shorter one", len(code), MaxInstructions)
	}
	for i, in := range code {
		if err := in.check(uint32(len(code) - i - 1)); err != nil {
			return nil, fmt.Errorf("instruction %d %w", i, err)
		}
	}
	return &Program{link(code)}, nil
}

func link(code []Instruction) *step {
	steps := make([]step, len(code))
	for i, in := range slices.Backward(code) {
		s := &steps[i]
		switch s.Instruction = in; {
		case in.Op == jmp|unix.BPF_JA:
			s.next = &steps[i+1+int(in.K)]
		case in.Op&classBits == jmp:
			s.next, s.otherwise = &steps[i+1+int(in.Jt)], &steps[i+1+int(in.Jf)]
		case in.Op&classBits != ret:
			s.next = &steps[i+1]
		}
		if end := uint64(in.K) + in.size(); in.Op&^sizeBits == ldWord && s.next.Op == jmp|unix.BPF_JEQ && end >= 4 && end <= math.MaxInt32 {
			s.end, s.mask, s.want = int(end), uint32(uint64(1)<<(8*in.size())-1), s.next.K
			s.same, s.differs = s.next.next, s.next.otherwise
		}
	}
	return &steps[0]
}

// size is the number of bytes that a load reads.
func (in Instruction) size() uint64 { return 4 >> (in.Op & sizeBits >> 3) }

func (in Instruction) check(following uint32) error {
	const linuxExtensions = 0xffe00000 // SKF_LL_OFF, the lowest
	var skips uint32
	switch in.Op {
	case ret | unix.BPF_K, ret | unix.BPF_A:
		return nil
	case ldWord, ldHalf, ldByte:
		if in.K >= linuxExtensions {
			return errors.New("asks for what only Linux knows of a packet")
		}
	case ld | unix.BPF_MEM, ldx | unix.BPF_MEM, st, stx:
		if in.K >= unix.BPF_MEMWORDS {
			return fmt.Errorf("uses word %d of a memory of %d", in.K, unix.BPF_MEMWORDS)
		}
	case jmp | unix.BPF_JA:
		skips = in.K
	case ldWordAtX, ldHalfAtX, ldByteAtX, ldxHeader, ld | unix.BPF_IMM, ldx | unix.BPF_IMM, ld | unix.BPF_LEN, ldx | unix.BPF_LEN, tax, txa, alu | unix.BPF_NEG:
	default:
		switch in.Op &^ unix.BPF_X {
		case jmp | unix.BPF_JEQ, jmp | unix.BPF_JGT, jmp | unix.BPF_JGE, jmp | unix.BPF_JSET:
			skips = uint32(max(in.Jt, in.Jf))
		case alu | unix.BPF_ADD, alu | unix.BPF_SUB, alu | unix.BPF_MUL, alu | unix.BPF_DIV, alu | unix.BPF_MOD,
			alu | unix.BPF_AND, alu | unix.BPF_OR, alu | unix.BPF_XOR, alu | unix.BPF_LSH, alu | unix.BPF_RSH:
		default:
			return fmt.Errorf("has the unknown operation %#x", in.Op)
		}
	}
	if skips >= following {
		return errors.New("leads backwards or past the end")
	}
	return nil
}

// Match reports whether the program accepts the frame as it is on the wire. As in
// libpcap, reading past its end or dividing by zero rejects it.
func (p *Program) Match(b mbuf.Buf) bool {
	head := b.Bytes() // what can be read directly
	if _, held := b.VLAN(); held {
		head = head[:min(len(head), tagAt)]
	}
	var a, x uint32
	var memory [unix.BPF_MEMWORDS]uint32
	for next, ok := p.start, true; ok; {
		for next.end != 0 && next.end <= len(head) {
			if a = binary.BigEndian.Uint32(head[next.end-4:next.end]) & next.mask; a == next.want {
				next = next.same
			} else {
				next = next.differs
			}
		}
		in := next
		switch next = in.next; in.Op {
		case ldWord, ldHalf, ldByte, ldWordAtX, ldHalfAtX, ldByteAtX:
			at := uint64(in.K)
			if in.Op&unix.BPF_IND != 0 {
				at += uint64(x)
			}
			if at+4 <= uint64(len(head)) {
				a = binary.BigEndian.Uint32(head[at:]) >> ((32 - 8*in.size()) & 31)
			} else {
				a, ok = load(b, at, in.size())
			}
		case jmp | unix.BPF_JEQ:
			if a != in.K {
				next = in.otherwise
			}
		case ret | unix.BPF_K:
			return in.K != 0
		case ret | unix.BPF_A:
			return a != 0
		case ldxHeader:
			if uint64(in.K) < uint64(len(head)) {
				x = uint32(head[in.K])
			} else {
				x, ok = load(b, uint64(in.K), 1)
			}
			x = x & 0xf * 4
		case ld | unix.BPF_IMM:
			a = in.K
		case ldx | unix.BPF_IMM:
			x = in.K
		case ld | unix.BPF_LEN:
			a = wireLen(b)
		case ldx | unix.BPF_LEN:
			x = wireLen(b)
		case ld | unix.BPF_MEM:
			a = memory[in.K]
		case ldx | unix.BPF_MEM:
			x = memory[in.K]
		case st:
			memory[in.K] = a
		case stx:
			memory[in.K] = x
		case tax:
			x = a
		case txa:
			a = x
		case jmp | unix.BPF_JA:
		default:
			operand := in.K
			if in.Op&unix.BPF_X != 0 {
				operand = x
			}
			if in.Op&classBits == alu {
				a, ok = compute(in.Op&operationBits, a, operand)
			} else if !compare(in.Op&operationBits, a, operand) {
				next = in.otherwise
			}
		}
	}
	return false
}

func compare(operation uint16, a, b uint32) bool {
	switch operation {
	case unix.BPF_JEQ:
		return a == b
	case unix.BPF_JGT:
		return a > b
	case unix.BPF_JGE:
		return a >= b
	}
	return a&b != 0
}

func compute(operation uint16, a, b uint32) (result uint32, ok bool) {
	switch operation {
	case unix.BPF_ADD:
		return a + b, true
	case unix.BPF_SUB:
		return a - b, true
	case unix.BPF_MUL:
		return a * b, true
	case unix.BPF_DIV:
		return a / max(b, 1), b != 0
	case unix.BPF_MOD:
		return a % max(b, 1), b != 0
	case unix.BPF_AND:
		return a & b, true
	case unix.BPF_OR:
		return a | b, true
	case unix.BPF_XOR:
		return a ^ b, true
	case unix.BPF_LSH:
		return a << b, true
	case unix.BPF_RSH:
		return a >> b, true
	}
	return -a, true
}
