package steer

import (
	"encoding/binary"
	"slices"

	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"

	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/packet"
)

// MaxRules is how many flow rules a program takes. They are tried in turn, and so
// many of the longest stay within the 32767 instructions that a jump can cross.
const MaxRules = 256

// Port is a port whose packets are not all redirected.
type Port struct {
	Owner uint32 // what Config.Owners holds for its queues; not 0
	// Isolated leaves the packets that no rule matches to Linux.
	Isolated  bool
	Admission Admission
	Rules     []Rule // the first that matches wins
	Counters  int    // a per-CPU array of Counter, if there are rules
}

// Rule is a flow rule. Unless it drops a packet, the port gets it.
type Rule struct {
	Match   flow.Match // canonical
	Drop    bool
	Counter uint32 // its place in Port.Counters, or 0 for none
}

// Counter is an element of Port.Counters. That at place 0 counts the port's drops.
type Counter struct{ Packets, Bytes uint64 }

// The stack of the main function. Without CAP_PERFMON, Linux 6.1 refuses to overwrite a
// part of a word that was stored at a multiple of 8, so only whole words start there.
const (
	strippedTypeAt, strippedTCIAt = -4, -2
	indexAt                       = -12 // the key of an array map
	keysAt                        = -16 - 2*keyLen
)

// Its registers, beside savedContext and key.
const (
	stripped = asm.R8 // how many bytes the frame lacks
	counter  = asm.R9 // of the rule that has won
)

// classify reaches its end with a packet that is to be redirected.
func (p *program) classify(c *Config) {
	p.emit(asm.LoadMem(value, savedContext, queueAt, asm.Word))
	p.lookUp(c.Owners, value, "pass")
	p.emit(asm.LoadMem(value, asm.R0, 0, asm.Word), asm.JEq.Imm(value, 0, "pass"))
	for _, port := range c.Ports {
		other := p.newLabel()
		p.emit(asm.JNE.Imm32(value, int32(port.Owner), other))
		p.port(&port, c.VLANFunc)
		p.label(other)
	}
	p.label("classified")
	p.emit(asm.Mov.Reg(context, savedContext))
}

// lookUp leaves the address of an array's element in R0.
func (p *program) lookUp(array int, index asm.Register, missing string) {
	p.emit(asm.StoreMem(asm.RFP, indexAt, index, asm.Word),
		asm.LoadMapPtr(asm.R1, array), asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, indexAt),
		asm.FnMapLookupElem.Call(), asm.JEq.Imm(asm.R0, 0, missing))
}

func (p *program) port(port *Port, vlanFunc btf.TypeID) {
	unmatched := "classified"
	if port.Isolated {
		unmatched = "pass"
	}
	if len(port.Rules) == 0 {
		p.emit(asm.Ja.Label(unmatched))
		return
	}
	p.fillKeys(slices.ContainsFunc(port.Rules, func(r Rule) bool { return r.Match.Inner != flow.Headers{} }), vlanFunc)
	p.admit(port.Admission, unmatched)
	won := map[bool]string{false: p.newLabel(), true: p.newLabel()} // by Drop
	for _, rule := range port.Rules {
		next := p.newLabel()
		p.compare(patternOf(&rule.Match), next)
		p.emit(asm.Mov.Imm(counter, int32(rule.Counter)), asm.Ja.Label(won[rule.Drop]))
		p.label(next)
	}
	p.emit(asm.Ja.Label(unmatched))

	// The verifier refuses code that nothing reaches.
	if slices.ContainsFunc(port.Rules, func(r Rule) bool { return !r.Drop }) {
		p.label(won[false])
		p.count(port.Counters)
		p.emit(asm.Ja.Label("classified"))
	}
	if slices.ContainsFunc(port.Rules, func(r Rule) bool { return r.Drop }) {
		uncounted := p.newLabel()
		p.label(won[true])
		p.count(port.Counters)
		p.emit(asm.Mov.Imm(value, 0))
		p.lookUp(port.Counters, value, uncounted)
		p.addTo(0, asm.Add.Imm(scratch, 1))
		p.emit(asm.Mov.Imm(asm.R0, xdpDrop).WithSymbol(uncounted), asm.Return())
	}
}

// fillKeys leaves the keys on the stack, where key points.
func (p *program) fillKeys(inner bool, vlanFunc btf.TypeID) {
	size := int16(keyLen)
	if inner {
		size *= 2
	}
	p.emit(asm.Mov.Reg(key, asm.RFP), asm.Add.Imm(key, keysAt), asm.Mov.Imm(stripped, 0))
	for at := int16(0); at < size; at += 8 {
		p.emit(asm.StoreMem(asm.RFP, keysAt+at, stripped, asm.DWord))
	}
	if vlanFunc != 0 {
		untagged := p.newLabel()
		p.askForTag(vlanFunc, untagged)
		p.emit(asm.Mov.Imm(stripped, packet.VLANLen),
			asm.LoadMem(value, asm.RFP, strippedTCIAt, asm.Half), asm.HostTo(asm.BE, value, asm.Half), asm.StoreMem(key, tciAt, value, asm.Half),
			asm.LoadMem(value, asm.RFP, strippedTypeAt, asm.Half), asm.HostTo(asm.BE, value, asm.Half))
		p.noteTag()
		p.label(untagged)
	}
	p.emit(asm.Mov.Reg(asm.R1, savedContext), asm.Mov.Reg(asm.R2, key), asm.Mov.Imm(asm.R3, 0), asm.Call.Label(parser))
	if inner {
		plain := p.newLabel()
		p.emit(asm.JEq.Imm32(asm.R0, 0, plain),
			asm.Mov.Reg(asm.R1, savedContext), asm.Mov.Reg(asm.R2, key), asm.Add.Imm(asm.R2, keyLen), asm.Mov.Reg32(asm.R3, asm.R0), asm.Call.Label(parser))
		p.label(plain)
	}
}

// compare jumps unless the keys match. It starts with the innermost fields, in which
// rules differ most.
func (p *program) compare(pattern *pattern, differs string) {
	pattern.flag(0, hasEthernet, true) // as every frame does; the jump lets the verifier reach later rules
	first := true
	for at := len(pattern.mask) - 4; at >= 0; at -= 4 {
		mask, want := int32(binary.NativeEndian.Uint32(pattern.mask[at:])), int32(binary.NativeEndian.Uint32(pattern.value[at:]))
		if mask == 0 {
			continue
		}
		// Even a full mask is applied, or the verifier would track what each rule has ruled out.
		p.emit(asm.LoadMem(value, key, int16(at), asm.Word), asm.And.Imm32(value, mask))
		if !first {
			p.emit(asm.JNE.Imm32(value, want, differs))
			continue
		}
		// The verifier puts off every jump, and no more than 8192 at a time. Led on to the
		// next rule at once, it puts off one for each rule instead of one for each word.
		rest := p.newLabel()
		p.emit(asm.JEq.Imm32(value, want, rest), asm.Ja.Label(differs))
		p.label(rest)
		first = false
	}
}

// count adds the packet to the winner's counter, if it has one.
func (p *program) count(counters int) {
	done := p.newLabel()
	p.emit(asm.JEq.Imm(counter, 0, done),
		asm.Mov.Reg(asm.R1, savedContext), asm.FnXdpGetBuffLen.Call(), asm.Add.Reg(stripped, asm.R0))
	p.lookUp(counters, counter, done)
	p.addTo(0, asm.Add.Imm(scratch, 1))
	p.addTo(8, asm.Add.Reg(scratch, stripped))
	p.label(done)
}

// addTo changes a field of the Counter at R0.
func (p *program) addTo(field int16, add asm.Instruction) {
	p.emit(asm.LoadMem(scratch, asm.R0, field, asm.DWord), add, asm.StoreMem(asm.R0, field, scratch, asm.DWord))
}
