package steer

import (
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"

	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/packet"
)

// The parser is a global function, which the verifier checks once and apart from its
// callers. Inline, each of its paths would be followed through every rule.
//
//	int gopmd_parse(struct xdp_md *context, struct key *key, int offset)
//
// It fills a key from the frame at that offset, as package flow reads one, and returns
// the offset of the frame inside VXLAN, or 0. The key must be zero, except for a tag
// that was stripped. Headers are copied with bpf_xdp_load_bytes, which reaches every
// buffer of a frame and needs no pointer arithmetic that only CAP_PERFMON allows.
const parser = "gopmd_parse"

// The parser's registers, beside savedContext.
const (
	key      = asm.R7
	offset   = asm.R8 // of the header being read
	frameLen = asm.R9
)

// declare gives a function's first instruction the type that the verifier goes by.
func declare(first *asm.Instruction, name string) {
	integer := &btf.Int{Name: "int", Size: 4, Encoding: btf.Signed}
	params := []btf.FuncParam{{Name: "context", Type: &btf.Pointer{Target: &btf.Struct{Name: "xdp_md"}}}}
	if name == parser {
		params = append(params, btf.FuncParam{Name: "key", Type: &btf.Pointer{Target: &btf.Struct{Name: "key", Size: keyLen}}},
			btf.FuncParam{Name: "offset", Type: integer})
	}
	*first = btf.WithFuncMetadata(first.WithSymbol(name), &btf.Func{Name: name, Linkage: btf.GlobalFunc, Type: &btf.FuncProto{Return: integer, Params: params}})
}

func (p *program) parser() {
	first := len(p.code)
	p.emit(asm.Mov.Reg(savedContext, context), asm.Mov.Reg(key, asm.R2), asm.Mov.Reg32(offset, asm.R3),
		asm.JEq.Imm(key, 0, "parsed"),
		asm.FnXdpGetBuffLen.Call(), asm.Mov.Reg(frameLen, asm.R0))
	declare(&p.code[first], parser)
	p.parseEthernet()
	p.field16(value, etherTypeAt)
	p.emit(asm.JEq.Imm(value, int32(packet.EtherTypeIPv6), "parse ipv6"), asm.JNE.Imm(value, int32(packet.EtherTypeIPv4), "parsed"))
	p.parseIPv4()
	p.emit(asm.Ja.Label("parse transport"))
	p.label("parse ipv6")
	p.parseIPv6()
	p.label("parse transport")
	p.parseTransport()
	p.emit(asm.Mov.Reg(asm.R0, offset), asm.Return(),
		asm.Mov.Imm(asm.R0, 0).WithSymbol("parsed"), asm.Return())
}

// fetch copies the n bytes at offset into the key, or jumps if the frame is too short.
func (p *program) fetch(at, n int32, short string) {
	p.emit(asm.Mov.Reg(asm.R1, savedContext), asm.Mov.Reg(asm.R2, offset), asm.Mov.Reg(asm.R3, key), asm.Add.Imm(asm.R3, at), asm.Mov.Imm(asm.R4, n),
		asm.FnXdpLoadBytes.Call(), asm.JNE.Imm(asm.R0, 0, short))
}

// skip moves offset on by the length in value, or jumps if the frame is too short.
func (p *program) skip(short string) {
	p.emit(asm.Add.Reg(value, offset), asm.JGT.Reg(value, frameLen, short), asm.Mov.Reg(offset, value))
}

func (p *program) field8(to asm.Register, at int16) { p.emit(asm.LoadMem(to, key, at, asm.Byte)) }

func (p *program) field16(to asm.Register, at int16) {
	p.emit(asm.LoadMem(to, key, at, asm.Half), asm.HostTo(asm.BE, to, asm.Half))
}

func (p *program) copyField(to, from int16, size asm.Size) {
	p.emit(asm.LoadMem(scratch, key, from, size), asm.StoreMem(key, to, scratch, size))
}

func (p *program) setFlag(flag int32) {
	p.field8(scratch, flagsAt)
	p.emit(asm.Or.Imm(scratch, flag), asm.StoreMem(key, flagsAt, scratch, asm.Byte))
}

func (p *program) parseEthernet() {
	p.fetch(0, packet.EthernetLen, "parsed")
	p.setFlag(hasEthernet)
	p.emit(asm.Add.Imm(offset, packet.EthernetLen), asm.JSet.Imm(scratch, has8021Q|has8021AD, "first tag known"))
	for i := range flow.MaxTags {
		tagged := p.newLabel()
		p.field16(value, etherTypeAt)
		p.emit(asm.JEq.Imm(value, int32(packet.EtherTypeVLAN), tagged), asm.JNE.Imm(value, int32(packet.EtherTypeQinQ), "tags known"))
		p.label(tagged)
		p.fetch(spareAt, packet.VLANLen, "tags known")
		if i == 0 {
			p.field16(value, etherTypeAt)
			p.noteTag()
			p.copyField(tciAt, spareAt, asm.Half)
		}
		p.copyField(etherTypeAt, spareAt+2, asm.Half)
		p.emit(asm.Add.Imm(offset, packet.VLANLen))
		if i == 0 {
			p.label("first tag known")
		}
	}
	p.label("tags known")
}

// noteTag sets the flag for the kind of tag whose type is in value.
func (p *program) noteTag() {
	service, noted := p.newLabel(), p.newLabel()
	p.emit(asm.JEq.Imm(value, int32(packet.EtherTypeQinQ), service))
	p.setFlag(has8021Q)
	p.emit(asm.Ja.Label(noted))
	p.label(service)
	p.setFlag(has8021AD)
	p.label(noted)
}

func (p *program) parseIPv4() {
	p.fetch(ipAt, packet.IPv4Len, "parsed")
	p.field8(value, ipAt)
	p.emit(asm.JLT.Imm(value, 0x45, "parsed"), asm.JGT.Imm(value, 0x4f, "parsed"), // version 4, and at least five words
		asm.And.Imm(value, 0xf), asm.LSh.Imm(value, 2))
	p.skip("parsed")
	p.setFlag(hasIP)
	p.copyField(protocolAt, ipAt+9, asm.Byte)
	p.field16(value, ipAt+6)
	p.emit(asm.JSet.Imm(value, moreAndOffset, "fragment"))
}

func (p *program) parseIPv6() {
	const unit = 8 // of an extension header's length
	p.fetch(ipAt, packet.IPv6Len, "parsed")
	p.field8(value, ipAt)
	p.emit(asm.RSh.Imm(value, 4), asm.JNE.Imm(value, 6, "parsed"), asm.Add.Imm(offset, packet.IPv6Len))
	p.setFlag(hasIP)
	p.copyField(protocolAt, ipAt+6, asm.Byte)
	for range flow.MaxExtensions {
		options := p.newLabel()
		p.field8(value, protocolAt)
		p.emit(asm.JEq.Imm(value, fragment, "fragment header"),
			asm.JEq.Imm(value, hopByHop, options), asm.JEq.Imm(value, routing, options), asm.JNE.Imm(value, destination, "parse transport"))
		p.label(options)
		p.fetch(spareAt, unit, "parsed")
		p.field8(value, spareAt+1)
		p.emit(asm.Add.Imm(value, 1), asm.Mul.Imm(value, unit))
		p.skip("parsed")
		p.copyField(protocolAt, spareAt, asm.Byte)
	}
	p.emit(asm.Ja.Label("parse transport"))
	p.label("fragment header")
	p.fetch(spareAt, unit, "parsed")
	p.copyField(protocolAt, spareAt, asm.Byte)
	p.label("fragment")
	p.setFlag(isFragment)
	p.emit(asm.Ja.Label("parsed"))
}

// parseTransport reaches its end only behind a VXLAN header.
func (p *program) parseTransport() {
	p.field8(value, protocolAt)
	p.emit(asm.JNE.Imm(value, int32(packet.ProtocolTCP), "not tcp"))
	p.fetch(transportAt, tcpLen, "parsed")
	p.setFlag(hasTransport)
	p.emit(asm.Ja.Label("parsed"))
	p.label("not tcp")
	p.fetch(transportAt, udpLen, "parsed") // as long as ICMP's header
	p.setFlag(hasTransport)
	p.field8(value, protocolAt)
	p.field16(scratch, transportAt+2)
	p.emit(asm.JNE.Imm(value, int32(packet.ProtocolUDP), "parsed"), asm.JNE.Imm(scratch, flow.VXLANPort, "parsed"), asm.Add.Imm(offset, udpLen))
	p.fetch(spareAt, vxlanLen, "parsed")
	p.setFlag(hasVXLAN)
	p.emit(asm.Add.Imm(offset, vxlanLen))
}
