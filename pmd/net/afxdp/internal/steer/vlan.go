package steer

import (
	"sync"

	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
)

// VLANFunc returns the kernel's number for the function that reports a stripped
// tag (Documentation/networking/xdp-rx-metadata.rst), or 0 if it has none.
var VLANFunc = sync.OnceValue(func() btf.TypeID {
	var f *btf.Func
	kernel, err := btf.LoadKernelSpec()
	if err != nil || kernel.TypeByName("bpf_xdp_metadata_rx_vlan_tag", &f) != nil {
		return 0
	}
	id, _ := kernel.TypeID(f) // f is the kernel's
	return id
})

// askForTag leaves a stripped tag on the stack, or jumps if there is none.
func (p *program) askForTag(vlanFunc btf.TypeID, none string) {
	p.emit(asm.StoreImm(asm.RFP, strippedTypeAt, 0, asm.Word),
		asm.Mov.Reg(asm.R1, savedContext),
		asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, strippedTypeAt),
		asm.Mov.Reg(asm.R3, asm.RFP), asm.Add.Imm(asm.R3, strippedTCIAt),
		asm.Instruction{OpCode: asm.OpCode(asm.JumpClass).SetJumpOp(asm.Call), Src: asm.PseudoKfuncCall, Constant: int64(vlanFunc)},
		asm.JNE.Imm32(asm.R0, 0, none))
}

// restoreTag follows the redirection, whose verdict is in R0 before and after. The
// kernel reads the frame only when the program has returned, and one that goes to
// Linux must stay as it is.
func (p *program) restoreTag(vlanFunc btf.TypeID) {
	const tagLen, addressesLen = 4, 12
	p.emit(asm.JNE.Imm(asm.R0, xdpRedirect, "done"))
	p.askForTag(vlanFunc, "redirect")
	p.emit(
		asm.Mov.Reg(asm.R1, savedContext), asm.Mov.Imm(asm.R2, -tagLen), asm.FnXdpAdjustHead.Call(),
		asm.JNE.Imm(asm.R0, 0, "abort"),
		asm.LoadMem(cursor, savedContext, dataAt, asm.Word), asm.LoadMem(end, savedContext, dataEndAt, asm.Word),
		asm.Mov.Reg(scratch, cursor), asm.Add.Imm(scratch, addressesLen+tagLen), asm.JGT.Reg(scratch, end, "abort"))
	for at := int16(0); at < addressesLen; at += 2 { // a frame is aligned to 2 bytes only
		p.emit(asm.LoadMem(value, cursor, at+tagLen, asm.Half), asm.StoreMem(cursor, at, value, asm.Half))
	}
	p.emit(asm.LoadMem(value, asm.RFP, strippedTypeAt, asm.Half), asm.StoreMem(cursor, addressesLen, value, asm.Half),
		asm.LoadMem(value, asm.RFP, strippedTCIAt, asm.Half), asm.HostTo(asm.BE, value, asm.Half), asm.StoreMem(cursor, addressesLen+2, value, asm.Half),
		asm.Mov.Imm(asm.R0, xdpRedirect).WithSymbol("redirect"), asm.Return(),
		asm.Mov.Imm(asm.R0, xdpAborted).WithSymbol("abort"),
		asm.Mov.Reg(asm.R0, asm.R0).WithSymbol("done"))
}
