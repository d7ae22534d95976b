// Package steer writes the XDP program that hands packets to AF_XDP sockets.
package steer

import (
	"fmt"
	"slices"

	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"

	"github.com/gopmd/gopmd/packet"
)

// Range is the values from First to Last.
type Range struct{ First, Last uint16 }

// Filter selects the packets that match every list that is not empty.
type Filter struct{ EtherTypes, Protocols, Ports []Range }

// ProtocolsWithPorts start with a source and a destination port: TCP, UDP, DCCP, SCTP and UDP-Lite.
func ProtocolsWithPorts() []Range { return []Range{{6, 6}, {17, 17}, {33, 33}, {132, 132}, {136, 136}} }

// Offsets in struct xdp_md, and enum xdp_action (linux/bpf.h).
const (
	dataAt    = 0
	dataEndAt = 4
	queueAt   = 16

	xdpAborted  = 0
	xdpDrop     = 1
	xdpPass     = 2
	xdpRedirect = 4
)

const (
	maxTags       = 2
	maxExtensions = 4

	moreAndOffset = 0x3fff // the bits that make an IPv4 packet a fragment

	// IPv6 extension headers (RFC 8200).
	hopByHop    = 0
	routing     = 43
	fragment    = 44
	destination = 60
)

const (
	context = asm.R1
	cursor  = asm.R2 // the header being read
	end     = asm.R3
	scratch = asm.R4
	value   = asm.R5 // what the next list is compared with

	savedContext = asm.R6 // survives calls
)

// Name is what the kernel calls the program.
const Name = "gopmd_steer"

// Config describes a program. Maps are given by their descriptors.
type Config struct {
	Sockets int // an XSKMAP, by queue
	Filter  Filter
	// Ports apply their rules to what passes the filter, on the queues that Owners, an
	// array of uint32, gives them. Rules take Linux 5.18, with BTF.
	Ports  []Port
	Owners int
	// VLANFunc, if not 0, is from [VLANFunc]. The program then sees stripped tags and
	// puts them back, and must be bound to its interface.
	VLANFunc btf.TypeID
}

// Program returns a program that redirects the selected packets to the socket of their
// queue. Other packets, and those of a queue without a socket, go on to Linux.
func Program(c Config) asm.Instructions {
	var p program
	p.emit(asm.Mov.Reg(savedContext, context))
	filtered := len(c.Filter.EtherTypes)+len(c.Filter.Protocols)+len(c.Filter.Ports) > 0
	if filtered {
		p.filter(c.Filter)
	}
	if len(c.Ports) > 0 {
		p.classify(&c)
	}
	p.emit(
		asm.LoadMem(asm.R2, context, queueAt, asm.Word),
		asm.LoadMapPtr(asm.R1, c.Sockets),
		asm.Mov.Imm(asm.R3, xdpPass), // the result if the slot is empty
		asm.FnRedirectMap.Call())
	if c.VLANFunc != 0 {
		p.restoreTag(c.VLANFunc)
	}
	p.emit(asm.Return())
	if filtered || len(c.Ports) > 0 { // the verifier refuses code that nothing reaches
		p.label("pass")
		p.emit(asm.Mov.Imm(asm.R0, xdpPass), asm.Return())
	}
	if slices.ContainsFunc(c.Ports, func(port Port) bool { return len(port.Rules) > 0 }) {
		declare(&p.code[0], Name)
		p.parser()
	}
	return p.code
}

type program struct {
	code   asm.Instructions
	unique int
}

func (p *program) emit(code ...asm.Instruction) { p.code = append(p.code, code...) }

// label names this place, with an instruction that does nothing.
func (p *program) label(name string) {
	p.emit(asm.Mov.Reg(savedContext, savedContext).WithSymbol(name))
}

func (p *program) newLabel() string {
	p.unique++
	return fmt.Sprint("l", p.unique)
}

// need passes a packet that has fewer than n bytes at the cursor.
func (p *program) need(n int32) {
	p.emit(asm.Mov.Reg(scratch, cursor), asm.Add.Imm(scratch, n), asm.JGT.Reg(scratch, end, "pass"))
}

func (p *program) load16(to asm.Register, offset int16) {
	p.emit(asm.LoadMem(to, cursor, offset, asm.Half), asm.HostTo(asm.BE, to, asm.Half))
}

// match passes a packet whose value is in none of the ranges, if there are any.
func (p *program) match(ranges []Range) {
	if len(ranges) == 0 {
		return
	}
	matched := p.newLabel()
	for _, r := range ranges {
		p.emit(asm.Mov.Reg(scratch, value), asm.Sub.Imm(scratch, int32(r.First)),
			asm.JLE.Imm(scratch, int32(r.Last-r.First), matched))
	}
	p.emit(asm.Ja.Label("pass"))
	p.label(matched)
}

func (p *program) filter(f Filter) {
	p.emit(asm.LoadMem(cursor, context, dataAt, asm.Word), asm.LoadMem(end, context, dataEndAt, asm.Word))
	p.ethernet()
	p.match(f.EtherTypes)
	ports := len(f.Ports) > 0
	if len(f.Protocols) == 0 && !ports {
		return
	}
	p.emit(asm.JEq.Imm(value, int32(packet.EtherTypeIPv6), "ipv6"), asm.JNE.Imm(value, int32(packet.EtherTypeIPv4), "pass"))
	p.ipv4(ports)
	p.emit(asm.Ja.Label("transport"))
	p.label("ipv6")
	p.ipv6(ports)
	p.label("transport")
	p.match(f.Protocols)
	if ports {
		p.match(ProtocolsWithPorts())
		p.need(4)
		p.load16(value, 2)
		p.match(f.Ports)
	}
}

// ethernet skips the header and its tags, and leaves the EtherType in value.
func (p *program) ethernet() {
	skip := func(n int16) {
		p.need(int32(n))
		p.load16(value, n-2)
		p.emit(asm.Add.Imm(cursor, int32(n)))
	}
	skip(packet.EthernetLen)
	for range maxTags {
		tagged := p.newLabel()
		p.emit(asm.JEq.Imm(value, int32(packet.EtherTypeVLAN), tagged), asm.JEq.Imm(value, int32(packet.EtherTypeOldQinQ), tagged),
			asm.JNE.Imm(value, int32(packet.EtherTypeQinQ), "network"))
		p.label(tagged)
		skip(4)
	}
	p.label("network")
}

// ipv4 leaves the protocol in value and, if ports are wanted, skips the header.
// Only a first fragment has ports, so all are then passed: Linux needs every one.
func (p *program) ipv4(ports bool) {
	p.need(packet.IPv4Len)
	p.emit(asm.LoadMem(value, cursor, 9, asm.Byte))
	if !ports {
		return
	}
	p.load16(scratch, 6)
	p.emit(asm.JSet.Imm(scratch, moreAndOffset, "pass"),
		asm.LoadMem(scratch, cursor, 0, asm.Byte), asm.And.Imm(scratch, 0xf), asm.LSh.Imm(scratch, 2),
		asm.JLT.Imm(scratch, packet.IPv4Len, "pass"),
		asm.Add.Reg(cursor, scratch))
}

// ipv6 is like ipv4, and skips extension headers.
func (p *program) ipv6(ports bool) {
	p.need(packet.IPv6Len)
	p.emit(asm.LoadMem(value, cursor, 6, asm.Byte), asm.Add.Imm(cursor, packet.IPv6Len))
	for range maxExtensions {
		options := p.newLabel()
		p.emit(asm.JEq.Imm(value, hopByHop, options), asm.JEq.Imm(value, routing, options), asm.JNE.Imm(value, destination, "extended"))
		p.label(options)
		p.need(8)
		p.emit(asm.LoadMem(value, cursor, 0, asm.Byte),
			asm.LoadMem(scratch, cursor, 1, asm.Byte), asm.Add.Imm(scratch, 1), asm.LSh.Imm(scratch, 3),
			asm.Add.Reg(cursor, scratch))
	}
	p.label("extended")
	if !ports { // otherwise a fragment header is a protocol without ports
		p.emit(asm.JNE.Imm(value, fragment, "transport"))
		p.need(8)
		p.emit(asm.LoadMem(value, cursor, 0, asm.Byte))
	}
}
