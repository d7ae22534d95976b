#include "textflag.h"

// The assembler's FENCE ignores its operands, so fences are spelled as words.

#define TO_DEVICE WORD $0x0750000f // fence orw,ow
#define FROM_DEVICE WORD $0x0aa0000f // fence ir,ir
#define WC_FENCE WORD $0x0750000f // fence orw,ow

TEXT ·full(SB), NOSPLIT, $0-0
	WORD	$0x0330000f // fence rw,rw
	RET

TEXT ·load(SB), NOSPLIT, $0-0
	WORD	$0x0220000f // fence r,r
	RET

TEXT ·store(SB), NOSPLIT, $0-0
	WORD	$0x0110000f // fence w,w
	RET

TEXT ·toDevice(SB), NOSPLIT, $0-0
	TO_DEVICE
	RET

TEXT ·fromDevice(SB), NOSPLIT, $0-0
	FROM_DEVICE
	RET

TEXT ·wcFence(SB), NOSPLIT, $0-0
	WC_FENCE
	RET

TEXT ·pause(SB), NOSPLIT, $0-0
	WORD	$0x0100000f // pause
	RET

TEXT ·cycles(SB), NOSPLIT, $0-8
	RDTIME	X10
	MOV	X10, ret+0(FP)
	RET

TEXT ·prefetch(SB), NOSPLIT, $0-8
	MOV	addr+0(FP), X10
	WORD	$0x00156013 // prefetch.r (X10), a no-op without Zicbop
	RET

TEXT ·prefetchWrite(SB), NOSPLIT, $0-8
	MOV	addr+0(FP), X10
	WORD	$0x00356013 // prefetch.w (X10), likewise
	RET

TEXT ·read8(SB), NOSPLIT, $0-9
	MOV	p+0(FP), X10
	MOVBU	(X10), X11
	FROM_DEVICE
	MOVB	X11, ret+8(FP)
	RET

TEXT ·read16(SB), NOSPLIT, $0-10
	MOV	p+0(FP), X10
	MOVHU	(X10), X11
	FROM_DEVICE
	MOVH	X11, ret+8(FP)
	RET

TEXT ·read32(SB), NOSPLIT, $0-12
	MOV	p+0(FP), X10
	MOVWU	(X10), X11
	FROM_DEVICE
	MOVW	X11, ret+8(FP)
	RET

TEXT ·read64(SB), NOSPLIT, $0-16
	MOV	p+0(FP), X10
	MOV	(X10), X11
	FROM_DEVICE
	MOV	X11, ret+8(FP)
	RET

TEXT ·write8(SB), NOSPLIT, $0-9
	MOV	p+0(FP), X10
	MOVBU	v+8(FP), X11
	TO_DEVICE
	MOVB	X11, (X10)
	RET

TEXT ·write16(SB), NOSPLIT, $0-10
	MOV	p+0(FP), X10
	MOVHU	v+8(FP), X11
	TO_DEVICE
	MOVH	X11, (X10)
	RET

TEXT ·write32(SB), NOSPLIT, $0-12
	MOV	p+0(FP), X10
	MOVWU	v+8(FP), X11
	TO_DEVICE
	MOVW	X11, (X10)
	RET

TEXT ·write64(SB), NOSPLIT, $0-16
	MOV	p+0(FP), X10
	MOV	v+8(FP), X11
	TO_DEVICE
	MOV	X11, (X10)
	RET

TEXT ·writeRelaxed64(SB), NOSPLIT, $0-16
	MOV	p+0(FP), X10
	MOV	v+8(FP), X11
	MOV	X11, (X10)
	RET

TEXT ·doorbell32(SB), NOSPLIT, $0-12
	MOV	p+0(FP), X10
	MOVWU	v+8(FP), X11
	WC_FENCE
	MOVW	X11, (X10)
	WC_FENCE
	RET

TEXT ·doorbell64(SB), NOSPLIT, $0-16
	MOV	p+0(FP), X10
	MOV	v+8(FP), X11
	WC_FENCE
	MOV	X11, (X10)
	WC_FENCE
	RET
