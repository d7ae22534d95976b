#include "textflag.h"

#define FROM_DEVICE LFENCE
#define WC_FENCE SFENCE

TEXT ·full(SB), NOSPLIT, $0-0
	// Cheaper than MFENCE. The word is clear of the return address, so RET does not wait for it.
	LOCK
	ADDL	$0, -128(SP)
	RET

TEXT ·fromDevice(SB), NOSPLIT, $0-0
	FROM_DEVICE
	RET

TEXT ·wcFence(SB), NOSPLIT, $0-0
	WC_FENCE
	RET

TEXT ·pause(SB), NOSPLIT, $0-0
	PAUSE
	RET

TEXT ·cycles(SB), NOSPLIT, $0-8
	RDTSC
	SHLQ	$32, DX
	ORQ	DX, AX
	MOVQ	AX, ret+0(FP)
	RET

TEXT ·prefetch(SB), NOSPLIT, $0-8
	MOVQ	addr+0(FP), AX
	PREFETCHT0	(AX)
	RET

TEXT ·prefetchWrite(SB), NOSPLIT, $0-8
	MOVQ	addr+0(FP), AX
	BYTE	$0x0f; BYTE $0x0d; BYTE $0x08 // PREFETCHW (AX), a no-op on Intel before Broadwell
	RET

TEXT ·read8(SB), NOSPLIT, $0-9
	MOVQ	p+0(FP), AX
	MOVBLZX	(AX), CX
	FROM_DEVICE
	MOVB	CX, ret+8(FP)
	RET

TEXT ·read16(SB), NOSPLIT, $0-10
	MOVQ	p+0(FP), AX
	MOVWLZX	(AX), CX
	FROM_DEVICE
	MOVW	CX, ret+8(FP)
	RET

TEXT ·read32(SB), NOSPLIT, $0-12
	MOVQ	p+0(FP), AX
	MOVL	(AX), CX
	FROM_DEVICE
	MOVL	CX, ret+8(FP)
	RET

TEXT ·read64(SB), NOSPLIT, $0-16
	MOVQ	p+0(FP), AX
	MOVQ	(AX), CX
	FROM_DEVICE
	MOVQ	CX, ret+8(FP)
	RET

TEXT ·write8(SB), NOSPLIT, $0-9
	MOVQ	p+0(FP), AX
	MOVBLZX	v+8(FP), CX
	MOVB	CX, (AX)
	RET

TEXT ·write16(SB), NOSPLIT, $0-10
	MOVQ	p+0(FP), AX
	MOVWLZX	v+8(FP), CX
	MOVW	CX, (AX)
	RET

TEXT ·write32(SB), NOSPLIT, $0-12
	MOVQ	p+0(FP), AX
	MOVL	v+8(FP), CX
	MOVL	CX, (AX)
	RET

TEXT ·write64(SB), NOSPLIT, $0-16
	MOVQ	p+0(FP), AX
	MOVQ	v+8(FP), CX
	MOVQ	CX, (AX)
	RET

TEXT ·writeRelaxed64(SB), NOSPLIT, $0-16
	MOVQ	p+0(FP), AX
	MOVQ	v+8(FP), CX
	MOVQ	CX, (AX)
	RET

TEXT ·doorbell32(SB), NOSPLIT, $0-12
	MOVQ	p+0(FP), AX
	MOVL	v+8(FP), CX
	WC_FENCE
	MOVL	CX, (AX)
	WC_FENCE
	RET

TEXT ·doorbell64(SB), NOSPLIT, $0-16
	MOVQ	p+0(FP), AX
	MOVQ	v+8(FP), CX
	WC_FENCE
	MOVQ	CX, (AX)
	WC_FENCE
	RET
