package afpacket

import (
	"slices"

	"golang.org/x/sys/unix"
)

// kind is the frames that a lane takes.
type kind int

const (
	usualFrames kind = iota
	sctpFrames       // SCTP packets that may be several merged
	wideFrames       // those too long for a usual slot
)

const (
	// unmergedLen is the least path MTU of Linux's SCTP, which merges only what exceeds it.
	unmergedLen = 512
	// lastHeaderAt bounds a header of variable length, so that those of fixed length
	// after it end within unmergedLen. A load past a frame's end would drop it in every lane.
	lastHeaderAt = unmergedLen - 128
)

// Words of the filter's memory.
const (
	memType = iota // the protocol or EtherType of what follows a header
	memEnd         // of the last IP packet, as its header states
	memFlags
)

// filter returns the program for one of a queue's lanes. Frames over usualLen are
// wide. It is classic BPF, which needs no privilege.
func filter(lane kind, lanes []kind, usualLen uint32) []unix.SockFilter {
	var p program
	if slices.Contains(lanes, sctpFrames) {
		other, sctp := new(label), new(label)
		p.op(unix.BPF_LD|unix.BPF_LEN, 0)
		p.unless(unix.BPF_JGT, unmergedLen, other)
		p.op(unix.BPF_LDX|unix.BPF_IMM, 0)
		p.findSCTP(sctp, other)
		p.place(sctp) // The length tells a tunnel from a payload that starts like one.
		p.op(unix.BPF_LDX|unix.BPF_MEM, memEnd)
		p.op(unix.BPF_LD|unix.BPF_LEN, 0)
		p.unless(unix.BPF_JEQ|unix.BPF_X, 0, other)
		p.accept(lane == sctpFrames)
		p.place(other)
	}
	if slices.Contains(lanes, wideFrames) {
		usual := new(label)
		p.op(unix.BPF_LD|unix.BPF_LEN, 0)
		p.unless(unix.BPF_JGT, usualLen, usual)
		p.accept(lane == wideFrames)
		p.place(usual)
	}
	p.accept(lane == usualFrames)
	return p.code
}

// findSCTP follows the headers that [packet.CutSCTP] does. X is the offset of the one in hand.
func (p *program) findSCTP(sctp, other *label) {
	gre, typed, ethernet, ip := new(label), new(label), new(label), new(label)
	p.fail = other
	p.skipEthernet()
	p.skipIP()
	p.equal(sctp, unix.IPPROTO_SCTP)
	p.equal(ip, unix.IPPROTO_IPIP, unix.IPPROTO_IPV6)
	p.equal(gre, unix.IPPROTO_GRE)
	p.unless(unix.BPF_JEQ, unix.IPPROTO_UDP, other)
	p.skip(8)

	geneve, gue, gpe := new(label), new(label), new(label)
	p.load(unix.BPF_B, 0)
	p.when(unix.BPF_JSET, 0x40, ip) // FOU
	p.load(unix.BPF_H, 0)
	p.equal(gue, unix.IPPROTO_IPIP, unix.IPPROTO_IPV6)
	p.load(unix.BPF_H, 2)
	p.op(unix.BPF_ST, memType)
	p.equal(geneve, unix.ETH_P_TEB, unix.ETH_P_IP, unix.ETH_P_IPV6)
	p.load(unix.BPF_W, 0)
	p.equal(gpe, 0x0c000001, 0x0c000002)
	p.skip(8) // VXLAN
	p.jump(ethernet)
	p.place(gpe)
	p.skip(4)
	p.place(gue)
	p.skip(4)
	p.jump(ip)
	p.place(geneve)
	p.skipCounted(0, 0x3f, 4, 8)
	p.jump(typed)

	p.place(gre)
	p.keep(unix.BPF_H, 2, memType)
	p.keep(unix.BPF_B, 0, memFlags)
	for _, field := range []uint32{0x80, 0x20} { // the checksum and the key
		absent := new(label)
		p.op(unix.BPF_LD|unix.BPF_MEM, memFlags)
		p.unless(unix.BPF_JSET, field, absent)
		p.skip(4)
		p.place(absent)
	}
	p.skip(4)
	p.place(typed)
	p.op(unix.BPF_LD|unix.BPF_MEM, memType)
	p.equal(ip, unix.ETH_P_IP, unix.ETH_P_IPV6)
	p.unless(unix.BPF_JEQ, unix.ETH_P_TEB, other)
	p.place(ethernet)
	p.skipEthernet()
	p.place(ip)
	p.skipIP()
	p.unless(unix.BPF_JEQ, unix.IPPROTO_SCTP, other)
}

// skipEthernet goes to the IP header, past two tags and three MPLS labels at most.
func (p *program) skipEthernet() {
	untagged, bottom, done := new(label), new(label), new(label)
	for range 2 {
		tagged := new(label)
		p.load(unix.BPF_H, 12)
		p.equal(tagged, unix.ETH_P_8021Q, unix.ETH_P_8021AD)
		p.unless(unix.BPF_JEQ, unix.ETH_P_QINQ1, untagged)
		p.place(tagged)
		p.skip(4)
	}
	p.place(untagged)
	p.keep(unix.BPF_H, 12, memType)
	p.skip(14)
	p.op(unix.BPF_LD|unix.BPF_MEM, memType)
	p.equal(done, unix.ETH_P_IP, unix.ETH_P_IPV6)
	p.unless(unix.BPF_JEQ, unix.ETH_P_MPLS_UC, p.fail)
	for range 2 {
		p.load(unix.BPF_B, 2)
		p.when(unix.BPF_JSET, 1, bottom)
		p.skip(4)
	}
	p.place(bottom)
	p.skip(4)
	p.place(done)
}

// skipIP leaves the protocol in A. It passes one extension header, as IPv6 tunnels have.
func (p *program) skipIP() {
	v6, extension, done := new(label), new(label), new(label)
	noteEnd := func(lengthAt, uncounted uint32) {
		p.load(unix.BPF_H, lengthAt)
		p.op(unix.BPF_ALU|unix.BPF_ADD, uncounted)
		p.op(unix.BPF_ALU|unix.BPF_ADD|unix.BPF_X, 0)
		p.op(unix.BPF_ST, memEnd)
	}
	p.load(unix.BPF_B, 0)
	p.op(unix.BPF_ALU|unix.BPF_RSH, 4)
	p.equal(v6, 6)
	p.unless(unix.BPF_JEQ, 4, p.fail)
	noteEnd(2, 0)
	p.keep(unix.BPF_B, 9, memType)
	p.skipCounted(0, 0x0f, 4, 0)
	p.jump(done)
	p.place(v6)
	noteEnd(4, 40)
	p.keep(unix.BPF_B, 6, memType)
	p.skip(40)
	p.op(unix.BPF_LD|unix.BPF_MEM, memType)
	p.equal(extension, unix.IPPROTO_HOPOPTS, unix.IPPROTO_ROUTING)
	p.unless(unix.BPF_JEQ, unix.IPPROTO_DSTOPTS, done)
	p.place(extension)
	p.keep(unix.BPF_B, 0, memType)
	p.skipCounted(1, 0xff, 8, 8)
	p.place(done)
	p.op(unix.BPF_LD|unix.BPF_MEM, memType)
}
