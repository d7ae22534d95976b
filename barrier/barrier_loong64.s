#include "textflag.h"

// DBAR with hint 0 is the full barrier on every LoongArch core.

#define TO_DEVICE DBAR
#define FROM_DEVICE DBAR
#define WC_FENCE DBAR

TEXT ·full(SB), NOSPLIT, $0-0
	DBAR
	RET

TEXT ·load(SB), NOSPLIT, $0-0
	DBAR
	RET

TEXT ·store(SB), NOSPLIT, $0-0
	DBAR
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
	// There is no spin hint.
	RET

TEXT ·cycles(SB), NOSPLIT, $0-8
	RDTIMED	R0, R4
	MOVV	R4, ret+0(FP)
	RET

TEXT ·prefetch(SB), NOSPLIT, $0-8
	MOVV	addr+0(FP), R4
	PRELD	(R4), $0
	RET

TEXT ·prefetchWrite(SB), NOSPLIT, $0-8
	MOVV	addr+0(FP), R4
	PRELD	(R4), $8
	RET

TEXT ·read8(SB), NOSPLIT, $0-9
	MOVV	p+0(FP), R4
	MOVBU	(R4), R5
	FROM_DEVICE
	MOVB	R5, ret+8(FP)
	RET

TEXT ·read16(SB), NOSPLIT, $0-10
	MOVV	p+0(FP), R4
	MOVHU	(R4), R5
	FROM_DEVICE
	MOVH	R5, ret+8(FP)
	RET

TEXT ·read32(SB), NOSPLIT, $0-12
	MOVV	p+0(FP), R4
	MOVWU	(R4), R5
	FROM_DEVICE
	MOVW	R5, ret+8(FP)
	RET

TEXT ·read64(SB), NOSPLIT, $0-16
	MOVV	p+0(FP), R4
	MOVV	(R4), R5
	FROM_DEVICE
	MOVV	R5, ret+8(FP)
	RET

TEXT ·write8(SB), NOSPLIT, $0-9
	MOVV	p+0(FP), R4
	MOVBU	v+8(FP), R5
	TO_DEVICE
	MOVB	R5, (R4)
	RET

TEXT ·write16(SB), NOSPLIT, $0-10
	MOVV	p+0(FP), R4
	MOVHU	v+8(FP), R5
	TO_DEVICE
	MOVH	R5, (R4)
	RET

TEXT ·write32(SB), NOSPLIT, $0-12
	MOVV	p+0(FP), R4
	MOVWU	v+8(FP), R5
	TO_DEVICE
	MOVW	R5, (R4)
	RET

TEXT ·write64(SB), NOSPLIT, $0-16
	MOVV	p+0(FP), R4
	MOVV	v+8(FP), R5
	TO_DEVICE
	MOVV	R5, (R4)
	RET

TEXT ·writeRelaxed64(SB), NOSPLIT, $0-16
	MOVV	p+0(FP), R4
	MOVV	v+8(FP), R5
	MOVV	R5, (R4)
	RET

TEXT ·doorbell32(SB), NOSPLIT, $0-12
	MOVV	p+0(FP), R4
	MOVWU	v+8(FP), R5
	WC_FENCE
	MOVW	R5, (R4)
	WC_FENCE
	RET

TEXT ·doorbell64(SB), NOSPLIT, $0-16
	MOVV	p+0(FP), R4
	MOVV	v+8(FP), R5
	WC_FENCE
	MOVV	R5, (R4)
	WC_FENCE
	RET
