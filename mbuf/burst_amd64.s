//go:build !gopmd_debug

#include "go_asm.h"
#include "textflag.h"

// The routines take four or eight handles at a time, and need at least as many.

#define LOAD_FOUR(at) \
	MOVQ (at), R8    \
	MOVQ 8(at), R9   \
	MOVQ 16(at), R10 \
	MOVQ 24(at), R11

// FOLD merges the 32-bit lanes of v into the sum, minimum, maximum and union
// in s, lo, hi and any. A fresh has packetLen in lane 1 and flags in lane 2.
#define FOLD(v, s, lo, hi, any) \
	VPADDD  v, s, s   \
	VPMINUD v, lo, lo \
	VPMAXUD v, hi, hi \
	VPOR    v, any, any

TEXT ·summarizeAVX(SB), NOSPLIT, $0-38
	MOVQ     bufs_base+0(FP), SI
	MOVQ     bufs_len+8(FP), CX
	VPXOR    X0, X0, X0
	VPCMPEQD Y1, Y1, Y1
	VPXOR    X2, X2, X2
	VPXOR    X3, X3, X3

four:
	LOAD_FOUR(SI)
	VMOVDQU     header_fresh(R8), X4
	VINSERTI128 $1, header_fresh(R9), Y4, Y4
	VMOVDQU     header_fresh(R10), X5
	VINSERTI128 $1, header_fresh(R11), Y5, Y5
	FOLD(Y4, Y0, Y1, Y2, Y3)
	FOLD(Y5, Y0, Y1, Y2, Y3)
	ADDQ        $32, SI
	SUBQ        $4, CX
	CMPQ        CX, $4
	JGE         four

	VEXTRACTI128 $1, Y0, X4
	VPADDD       X4, X0, X0
	VEXTRACTI128 $1, Y1, X4
	VPMINUD      X4, X1, X1
	VEXTRACTI128 $1, Y2, X4
	VPMAXUD      X4, X2, X2
	VEXTRACTI128 $1, Y3, X4
	VPOR         X4, X3, X3
	JMP          rest

one:
	MOVQ    (SI)(CX*8), R8
	VMOVDQU header_fresh(R8), X4
	FOLD(X4, X0, X1, X2, X3)

rest:
	DECQ    CX
	JGE     one
	VPEXTRD $(fresh_packetLen/4), X0, AX
	MOVL    AX, bytes+24(FP)
	VPEXTRD $(fresh_packetLen/4), X1, AX
	MOVL    AX, shortest+28(FP)
	VPEXTRD $(fresh_packetLen/4), X2, AX
	MOVL    AX, longest+32(FP)
	VPEXTRW $(fresh_flags/2), X3, AX
	MOVW    AX, flags+36(FP)
	VZEROUPPER
	RET

// EACH_FOUR runs step with SI and DI at each four of the CX handles. The last
// four may overlap those before, so step must be safe to repeat.
#define EACH_FOUR(step) \
	LEAQ -32(SI)(CX*8), AX \
	LEAQ -32(DI)(CX*8), BX \
four:                      \
	step                   \
	ADDQ $32, SI           \
	ADDQ $32, DI           \
	CMPQ SI, AX            \
	JB   four              \
	MOVQ AX, SI            \
	MOVQ BX, DI            \
	step

#define INITIALISE \
	LOAD_FOUR(SI)                 \
	VMOVDQU (SI), Y1              \
	VMOVDQU Y1, (DI)              \
	VMOVDQU X0, header_fresh(R8)  \
	VMOVDQU X0, header_fresh(R9)  \
	VMOVDQU X0, header_fresh(R10) \
	VMOVDQU X0, header_fresh(R11)

TEXT ·initialiseAVX(SB), NOSPLIT, $0-40
	MOVQ    dst+0(FP), DI
	MOVQ    from+8(FP), SI
	MOVQ    n+16(FP), CX
	VMOVQ   lengths+24(FP), X0
	VPINSRQ $1, metadata+32(FP), X0, X0
	EACH_FOUR(INITIALISE)
	VZEROUPPER
	RET

#define FLAGS_TOP (header_fresh+fresh_flags+1)

// MARK marks buffer i of eight as freed. The flag is the top bit of its byte, so
// one addition both tests and sets it.
#define MARK(i, odd, twice) \
	MOVQ (8*i)(SI)(AX*8), R8  \
	CMPQ header_owner(R8), DX \
	JNE  odd                  \
	ADDB BX, FLAGS_TOP(R8)    \
	JCS  twice

// STOP ends the routine before buffer i, whose flag MARK may have wrapped to zero.
#define STOP(i, odd, twice) \
twice:                    \
	ORB  BX, FLAGS_TOP(R8) \
odd:                      \
	ADDQ $i, AX           \
	JMP  done

TEXT ·stackPlainAVX(SB), NOSPLIT, $0-40
	MOVQ  dst+0(FP), DI
	MOVQ  bufs+8(FP), SI
	MOVQ  n+16(FP), CX
	MOVQ  plain+24(FP), DX
	MOVL  $(const_flagFreed>>8), BX
	ANDQ  $~7, CX
	XORL  AX, AX
	VPXOR X0, X0, X0

eight:
	VMOVDQU   (SI)(AX*8), Y1
	VMOVDQU   32(SI)(AX*8), Y2
	VMOVDQU   Y1, (DI)(AX*8)
	VMOVDQU   Y2, 32(DI)(AX*8)
	VPMINUD   Y1, Y2, Y1 // a zero handle stays zero
	VPCMPEQQ  Y0, Y1, Y1
	VPMOVMSKB Y1, R9
	TESTL     R9, R9
	JNZ       done
	MARK(0, odd0, twice0)
	MARK(1, odd1, twice1)
	MARK(2, odd2, twice2)
	MARK(3, odd3, twice3)
	MARK(4, odd4, twice4)
	MARK(5, odd5, twice5)
	MARK(6, odd6, twice6)
	MARK(7, odd7, twice7)
	ADDQ      $8, AX
	CMPQ      AX, CX
	JB        eight

done:
	MOVQ AX, ret+32(FP)
	VZEROUPPER
	RET

	STOP(0, odd0, twice0)
	STOP(1, odd1, twice1)
	STOP(2, odd2, twice2)
	STOP(3, odd3, twice3)
	STOP(4, odd4, twice4)
	STOP(5, odd5, twice5)
	STOP(6, odd6, twice6)
	STOP(7, odd7, twice7)
