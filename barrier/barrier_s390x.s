#include "textflag.h"

// PCI registers take special instructions here, never loads and stores, so there is no MMIO.

TEXT ·full(SB), NOSPLIT, $0-0
	SYNC
	RET

TEXT ·toDevice(SB), NOSPLIT, $0-0
	SYNC
	RET

TEXT ·fromDevice(SB), NOSPLIT, $0-0
	SYNC
	RET

TEXT ·wcFence(SB), NOSPLIT, $0-0
	SYNC
	RET

TEXT ·pause(SB), NOSPLIT, $0-0
	// There is no spin hint.
	RET

TEXT ·cycles(SB), NOSPLIT, $0-8
	STCK	ret+0(FP)
	RET

TEXT ·prefetch(SB), NOSPLIT, $0-8
	MOVD	addr+0(FP), R1
	WORD	$0xe3101000; BYTE $0x00; BYTE $0x36 // pfd 1,0(R1)
	RET

TEXT ·prefetchWrite(SB), NOSPLIT, $0-8
	MOVD	addr+0(FP), R1
	WORD	$0xe3201000; BYTE $0x00; BYTE $0x36 // pfd 2,0(R1)
	RET
