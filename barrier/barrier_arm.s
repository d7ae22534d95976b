//go:build arm.7

#include "textflag.h"

#define TO_DEVICE DMB MB_ST
#define FROM_DEVICE DMB MB_SY
#define WC_FENCE WORD $0xf57ff04e // dsb st

TEXT ·full(SB), NOSPLIT, $0-0
	DMB	MB_ISH
	RET

TEXT ·load(SB), NOSPLIT, $0-0
	DMB	MB_ISH
	RET

TEXT ·store(SB), NOSPLIT, $0-0
	DMB	MB_ST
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
	WORD	$0xe320f001 // yield
	RET

TEXT ·prefetch(SB), NOSPLIT, $0-4
	MOVW	addr+0(FP), R0
	PLD	(R0)
	RET

TEXT ·prefetchWrite(SB), NOSPLIT, $0-4
	MOVW	addr+0(FP), R0
	PLD	(R0) // PLDW needs the multiprocessing extension.
	RET

TEXT ·read8(SB), NOSPLIT, $0-5
	MOVW	p+0(FP), R0
	MOVBU	(R0), R1
	FROM_DEVICE
	MOVB	R1, ret+4(FP)
	RET

TEXT ·read16(SB), NOSPLIT, $0-6
	MOVW	p+0(FP), R0
	MOVHU	(R0), R1
	FROM_DEVICE
	MOVH	R1, ret+4(FP)
	RET

TEXT ·read32(SB), NOSPLIT, $0-8
	MOVW	p+0(FP), R0
	MOVW	(R0), R1
	FROM_DEVICE
	MOVW	R1, ret+4(FP)
	RET

TEXT ·write8(SB), NOSPLIT, $0-5
	MOVW	p+0(FP), R0
	MOVBU	v+4(FP), R1
	TO_DEVICE
	MOVB	R1, (R0)
	RET

TEXT ·write16(SB), NOSPLIT, $0-6
	MOVW	p+0(FP), R0
	MOVHU	v+4(FP), R1
	TO_DEVICE
	MOVH	R1, (R0)
	RET

TEXT ·write32(SB), NOSPLIT, $0-8
	MOVW	p+0(FP), R0
	MOVW	v+4(FP), R1
	TO_DEVICE
	MOVW	R1, (R0)
	RET

TEXT ·doorbell32(SB), NOSPLIT, $0-8
	MOVW	p+0(FP), R0
	MOVW	v+4(FP), R1
	WC_FENCE
	MOVW	R1, (R0)
	WC_FENCE
	RET
