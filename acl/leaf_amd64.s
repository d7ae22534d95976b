#include "go_asm.h"
#include "textflag.h"

// func scanAVX2(lines *line, leaves []link, keys *byte, keyLen int, ranks *uint32)
TEXT ·scanAVX2(SB), NOSPLIT, $0-56
	MOVQ lines+0(FP), R8
	MOVQ leaves_base+8(FP), R9
	MOVQ leaves_len+16(FP), R10
	MOVQ keys+32(FP), SI
	MOVQ keyLen+40(FP), R11
	MOVQ ranks+48(FP), R12
	XORL R13, R13
	VPXOR Y3, Y3, Y3

	// Y2 shuffles the first two bytes, swapped, into every lane.
	MOVL $1, AX
	VMOVD AX, X2
	VPBROADCASTW X2, Y2

key:
	MOVL (R9)(R13*4), DI
	SHLQ $6, DI
	ADDQ R8, DI

block:
	// BX is the block, DI the column, and Y0 is zero in the lanes that still match.
	MOVQ DI, BX
	ADDQ $const_lineBytes, DI
	VPXOR Y0, Y0, Y0
	MOVBLZX 60(BX), CX
	MOVBLZX 61(BX), DX
	TESTL CX, CX
	JZ ranges

mask:
	MOVWLZX 30(DI), AX
	VPBROADCASTW (SI)(AX*1), Y1
	VPXOR (DI), Y1, Y1
	VPAND 32(DI), Y1, Y1
	VPOR Y1, Y0, Y0
	ADDQ $const_lineBytes, DI
	DECL CX
	JNZ mask

ranges:
	TESTL DX, DX
	JZ first

range:
	MOVWLZX 30(DI), AX
	VPBROADCASTW (SI)(AX*1), Y1
	VPSHUFB Y2, Y1, Y1
	VPSUBW (DI), Y1, Y1
	VPSUBUSW 32(DI), Y1, Y1
	VPOR Y1, Y0, Y0
	ADDQ $const_lineBytes, DI
	DECL DX
	JNZ range

first:
	// The last lane always matches, so TZCNT is right even where it runs as BSF.
	VPCMPEQW Y3, Y0, Y0
	VPMOVMSKB Y0, AX
	TZCNTL AX, AX
	MOVL (BX)(AX*2), AX
	TESTL $const_moreFlag, AX
	JNZ block

	MOVL (R12)(R13*4), CX
	CMPL AX, CX
	CMOVLCS AX, CX
	MOVL CX, (R12)(R13*4)
	ADDQ R11, SI
	INCQ R13
	CMPQ R13, R10
	JB key
	VZEROUPPER
	RET
