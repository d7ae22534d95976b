//go:build !race && !ringmodel

#include "textflag.h"

// func copyAVX(dst, src, next unsafe.Pointer, size uintptr)
TEXT ·copyAVX(SB), NOSPLIT, $0-32
	MOVQ	dst+0(FP), DI
	MOVQ	src+8(FP), SI
	MOVQ	next+16(FP), BX
	MOVQ	size+24(FP), CX
	SUBQ	$64, CX // the last 64 bytes are copied apart, and may overlap the rest
	XORL	AX, AX

line:
	VMOVDQU	(SI)(AX*1), Y0
	VMOVDQU	32(SI)(AX*1), Y1
	VMOVDQU	Y0, (DI)(AX*1)
	VMOVDQU	Y1, 32(DI)(AX*1)
	BYTE	$0x0f; BYTE $0x0d; BYTE $0x0c; BYTE $0x03 // PREFETCHW (BX)(AX*1)
	ADDQ	$64, AX
	CMPQ	AX, CX
	JCS	line

	VMOVDQU	(SI)(CX*1), Y0
	VMOVDQU	32(SI)(CX*1), Y1
	VMOVDQU	Y0, (DI)(CX*1)
	VMOVDQU	Y1, 32(DI)(CX*1)
	BYTE	$0x0f; BYTE $0x0d; BYTE $0x0c; BYTE $0x0b // PREFETCHW (BX)(CX*1)
	VZEROUPPER
	RET
