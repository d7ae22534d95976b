package afpacket

import (
	"math"

	"golang.org/x/sys/unix"
)

// program assembles classic BPF, whose jumps all go forward, by 255 at most.
type program struct {
	code []unix.SockFilter
	fail *label // for a frame whose headers lead nowhere
}

// label has a function for each jump to it, which takes the place.
type label []func(to int)

func (p *program) place(l *label) {
	for _, aim := range *l {
		aim(len(p.code))
	}
}

func (p *program) op(code uint16, k uint32) {
	p.code = append(p.code, unix.SockFilter{Code: code, K: k})
}

func (p *program) branch(test uint16, k uint32, outcome bool, l *label) {
	at := len(p.code)
	p.op(unix.BPF_JMP|test, k)
	*l = append(*l, func(to int) {
		switch distance := to - at - 1; {
		case distance > math.MaxUint8:
			panic("afpacket: the filter has outgrown its jumps")
		case outcome:
			p.code[at].Jt = uint8(distance)
		default:
			p.code[at].Jf = uint8(distance)
		}
	})
}

func (p *program) when(test uint16, k uint32, l *label)   { p.branch(test, k, true, l) }
func (p *program) unless(test uint16, k uint32, l *label) { p.branch(test, k, false, l) }

func (p *program) jump(l *label) {
	at := len(p.code)
	p.op(unix.BPF_JMP|unix.BPF_JA, 0)
	*l = append(*l, func(to int) { p.code[at].K = uint32(to - at - 1) })
}

func (p *program) equal(l *label, values ...uint32) {
	for _, k := range values {
		p.when(unix.BPF_JEQ, k, l)
	}
}

// load reads a field of the header at X into A.
func (p *program) load(size uint16, at uint32) { p.op(unix.BPF_LD|unix.BPF_IND|size, at) }

func (p *program) keep(size uint16, at, word uint32) {
	p.load(size, at)
	p.op(unix.BPF_ST, word)
}

// skip moves X on by n bytes.
func (p *program) skip(n uint32) {
	p.op(unix.BPF_MISC|unix.BPF_TXA, 0)
	p.op(unix.BPF_ALU|unix.BPF_ADD, n)
	p.op(unix.BPF_MISC|unix.BPF_TAX, 0)
}

// skipCounted moves X on by n bytes, and as many units as a field of the header says.
func (p *program) skipCounted(at, mask, unit, n uint32) {
	p.load(unix.BPF_B, at)
	p.op(unix.BPF_ALU|unix.BPF_AND, mask)
	p.op(unix.BPF_ALU|unix.BPF_MUL, unit)
	p.op(unix.BPF_ALU|unix.BPF_ADD|unix.BPF_X, 0)
	p.op(unix.BPF_ALU|unix.BPF_ADD, n)
	p.when(unix.BPF_JGT, lastHeaderAt, p.fail)
	p.op(unix.BPF_MISC|unix.BPF_TAX, 0)
}

func (p *program) accept(whole bool) {
	if whole {
		p.op(unix.BPF_RET, math.MaxUint32)
	} else {
		p.op(unix.BPF_RET, 0)
	}
}
