//go:build !gopmd_debug

#include "go_asm.h"
#include "textflag.h"

// Bytes 6 to 11, 0 to 5, then 12 to 15.
DATA swapOrder<>+0(SB)/8, $0x01000b0a09080706
DATA swapOrder<>+8(SB)/8, $0x0f0e0d0c05040302
GLOBL swapOrder<>(SB), RODATA|NOPTR, $16

// These match the first and the second 16 bytes of a header, which is aligned.
DATA oneVector<>+0(SB)/8, $(16<<(8*const_bufSegmentLen))
GLOBL oneVector<>(SB), RODATA|NOPTR, $16
DATA notPlain<>+(const_bufOwner-const_bufRoom)(SB)/8, $const_bufNotPlain
GLOBL notPlain<>(SB), RODATA|NOPTR, $16

// CHECK folds the header of packet i, whose address it leaves in r, into X2 and X3.
#define CHECK(i, r) \
	MOVQ   (i*8-64)(SI)(AX*8), r \
	PMINUW (r), X2               \
	POR    const_bufRoom(r), X3

#define SWAP(r) \
	MOVWLZX const_bufOffset(r), BX \
	ADDQ    const_bufRoom(r), BX   \
	MOVOU   (BX), X0               \
	PSHUFB  X1, X0                 \
	MOVOU   X0, (BX)

// AX counts up from -n to 0.
TEXT ·swapSSE4(SB), NOSPLIT, $0-24
	MOVQ  bufs+0(FP), SI
	MOVQ  n+8(FP), CX
	MOVOU swapOrder<>(SB), X1
	MOVOU oneVector<>(SB), X2
	MOVO  X2, X4
	PXOR  X3, X3
	MOVOU notPlain<>(SB), X5
	LEAQ  (SI)(CX*8), SI
	MOVQ  CX, AX
	NEGQ  AX
	ADDQ  $8, AX
	JGT   rest

eight:
	CHECK(0, DX)
	CHECK(1, DI)
	CHECK(2, R8)
	CHECK(3, R9)
	CHECK(4, R10)
	CHECK(5, R11)
	CHECK(6, R12)
	CHECK(7, R13)
	PTEST X4, X2
	JZ    rest
	PTEST X5, X3
	JNZ   rest
	SWAP(DX)
	SWAP(DI)
	SWAP(R8)
	SWAP(R9)
	SWAP(R10)
	SWAP(R11)
	SWAP(R12)
	SWAP(R13)
	ADDQ  $8, AX
	JLE   eight

rest:
	SUBQ $8, AX
	JZ   done

packet:
	MOVQ  (SI)(AX*8), DX
	TESTB $const_bufNotPlain, const_bufOwner(DX)
	JNZ   done
	CMPW  const_bufSegmentLen(DX), $16
	JB    done
	SWAP(DX)
	INCQ  AX
	JNZ   packet

done:
	ADDQ CX, AX
	MOVQ AX, ret+16(FP)
	RET
