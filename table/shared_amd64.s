#include "textflag.h"

TEXT ·prefetchIndexed(SB), NOSPLIT, $0-40
	MOVQ base+0(FP), AX
	MOVQ size+8(FP), DX
	MOVQ indices_base+16(FP), BX
	MOVQ indices_len+24(FP), CX
	JMP  test

next:
	MOVL       (BX), SI
	IMULQ      DX, SI
	PREFETCHT0 (AX)(SI*1)
	ADDQ       $4, BX

test:
	DECQ CX
	JGE  next
	RET
