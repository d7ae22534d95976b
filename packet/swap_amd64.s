//go:build !gopmd_debug

#include "go_asm.h"
#include "textflag.h"

// Bytes 6 to 11, 0 to 5, then 12 to 15.
DATA swapOrder<>+0(SB)/8, $0x01000b0a09080706
DATA swapOrder<>+8(SB)/8, $0x0f0e0d0c05040302
GLOBL swapOrder<>(SB), RODATA|NOPTR, $16

// AX counts up from -n to 0.
TEXT ·swapSSSE3(SB), NOSPLIT, $0-24
	MOVQ  bufs+0(FP), SI
	MOVQ  n+8(FP), CX
	MOVOU swapOrder<>(SB), X1
	LEAQ  (SI)(CX*8), SI
	MOVQ  CX, AX
	NEGQ  AX
	PCALIGN $64

packet:
	MOVQ    (SI)(AX*8), DX
	TESTB   $const_bufNotPlain, const_bufOwner(DX)
	JNZ     done
	CMPW    const_bufSegmentLen(DX), $16
	JB      done
	MOVWLZX const_bufOffset(DX), BX
	ADDQ    const_bufRoom(DX), BX
	MOVOU   (BX), X0
	PSHUFB  X1, X0
	MOVOU   X0, (BX)
	INCQ    AX
	JNZ     packet

done:
	ADDQ CX, AX
	MOVQ AX, ret+16(FP)
	RET
