//go:build !race

#include "textflag.h"

TEXT ·loadAcquire16(SB), NOSPLIT, $0-10
	MOVD	p+0(FP), R0
	LDARH	(R0), R1
	MOVH	R1, ret+8(FP)
	RET

TEXT ·storeRelease16(SB), NOSPLIT, $0-10
	MOVD	p+0(FP), R0
	MOVHU	v+8(FP), R1
	STLRH	R1, (R0)
	RET
