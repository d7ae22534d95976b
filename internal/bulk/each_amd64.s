#include "textflag.h"

TEXT ·PrefetchWriteEach(SB), NOSPLIT, $0-24
	MOVQ addrs_base+0(FP), BX
	MOVQ addrs_len+8(FP), CX
	JMP  test

next:
	MOVQ (BX), SI
	BYTE $0x0f; BYTE $0x0d; BYTE $0x0e // PREFETCHW (SI)
	ADDQ $8, BX

test:
	DECQ CX
	JGE  next
	RET
