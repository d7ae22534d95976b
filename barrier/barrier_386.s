#include "textflag.h"

#define FROM_DEVICE LOCK; ADDL $0, 0(SP)

// DPDK uses the first and rdma-core the second.
#define WC_FENCE SFENCE; LOCK; ADDL $0, 0(SP)

TEXT ·full(SB), NOSPLIT, $0-0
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
	MOVL	AX, ret_lo+0(FP)
	MOVL	DX, ret_hi+4(FP)
	RET

TEXT ·prefetch(SB), NOSPLIT, $0-4
	MOVL	addr+0(FP), AX
	PREFETCHT0	(AX)
	RET

TEXT ·prefetchWrite(SB), NOSPLIT, $0-4
	MOVL	addr+0(FP), AX
	PREFETCHT0	(AX)
	RET

TEXT ·read8(SB), NOSPLIT, $0-5
	MOVL	p+0(FP), AX
	MOVBLZX	(AX), CX
	FROM_DEVICE
	MOVB	CX, ret+4(FP)
	RET

TEXT ·read16(SB), NOSPLIT, $0-6
	MOVL	p+0(FP), AX
	MOVWLZX	(AX), CX
	FROM_DEVICE
	MOVW	CX, ret+4(FP)
	RET

TEXT ·read32(SB), NOSPLIT, $0-8
	MOVL	p+0(FP), AX
	MOVL	(AX), CX
	FROM_DEVICE
	MOVL	CX, ret+4(FP)
	RET

// An SSE2 register makes 64 bits one access.
TEXT ·read64(SB), NOSPLIT, $0-12
	MOVL	p+0(FP), AX
	MOVQ	(AX), X0
	FROM_DEVICE
	MOVQ	X0, ret+4(FP)
	RET

TEXT ·write8(SB), NOSPLIT, $0-5
	MOVL	p+0(FP), AX
	MOVBLZX	v+4(FP), CX
	MOVB	CX, (AX)
	RET

TEXT ·write16(SB), NOSPLIT, $0-6
	MOVL	p+0(FP), AX
	MOVWLZX	v+4(FP), CX
	MOVW	CX, (AX)
	RET

TEXT ·write32(SB), NOSPLIT, $0-8
	MOVL	p+0(FP), AX
	MOVL	v+4(FP), CX
	MOVL	CX, (AX)
	RET

TEXT ·write64(SB), NOSPLIT, $0-12
	MOVL	p+0(FP), AX
	MOVQ	v+4(FP), X0
	MOVQ	X0, (AX)
	RET

TEXT ·writeRelaxed64(SB), NOSPLIT, $0-12
	MOVL	p+0(FP), AX
	MOVQ	v+4(FP), X0
	MOVQ	X0, (AX)
	RET

TEXT ·doorbell32(SB), NOSPLIT, $0-8
	MOVL	p+0(FP), AX
	MOVL	v+4(FP), CX
	WC_FENCE
	MOVL	CX, (AX)
	WC_FENCE
	RET

TEXT ·doorbell64(SB), NOSPLIT, $0-12
	MOVL	p+0(FP), AX
	MOVQ	v+4(FP), X0
	WC_FENCE
	MOVQ	X0, (AX)
	WC_FENCE
	RET
