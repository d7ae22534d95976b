package steer

import (
	"encoding/binary"

	"github.com/cilium/ebpf/asm"

	"github.com/gopmd/gopmd/packet"
)

// Admission is a port's filter of addresses and VLANs. Rules do not see the frames that
// it refuses, just as they would not behind a NIC's.
type Admission struct {
	Addresses, VLANs bool // which are filtered
	AllMulticast     bool
	Members          int // a hash map with a key for each address and VLAN that passes
}

// Member is a key of Admission.Members.
type Member [8]byte

// vlanMark ends a Member as no address does, in either byte order.
const vlanMark = 1<<56 | 1

// Address returns the key of a destination address.
func Address(mac packet.MAC) (m Member) {
	copy(m[:], mac[:])
	return m
}

// VLAN returns the key of a VLAN's id.
func VLAN(id uint16) (m Member) {
	binary.NativeEndian.PutUint64(m[:], vlanMark|uint64(id)<<8)
	return m
}

// admit jumps if the frame, whose key is filled, is refused.
func (p *program) admit(a Admission, refused string) {
	const memberAt = keysAt - int16(len(Member{}))
	find := func() {
		p.emit(asm.StoreMem(asm.RFP, memberAt, value, asm.DWord),
			asm.LoadMapPtr(asm.R1, a.Members), asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, int32(memberAt)),
			asm.FnMapLookupElem.Call(), asm.JEq.Imm(asm.R0, 0, refused))
	}
	if a.Addresses {
		passed := p.newLabel()
		if a.AllMulticast {
			p.field8(value, 0)
			p.emit(asm.JSet.Imm(value, 1, passed))
		}
		mask := Address(packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff})
		p.emit(asm.LoadMem(value, key, 0, asm.DWord), asm.LoadImm(scratch, int64(binary.NativeEndian.Uint64(mask[:])), asm.DWord), asm.And.Reg(value, scratch))
		find()
		p.label(passed)
	}
	if a.VLANs {
		passed := p.newLabel()
		p.field8(scratch, flagsAt)
		p.field16(value, tciAt)
		p.emit(asm.And.Imm(scratch, has8021Q), asm.JEq.Imm(scratch, 0, passed),
			asm.And.Imm(value, 0xfff), asm.LSh.Imm(value, 8), asm.LoadImm(scratch, vlanMark, asm.DWord), asm.Or.Reg(value, scratch))
		find()
		p.label(passed)
	}
}
