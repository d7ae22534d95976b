//go:build !gopmd_debug

#include "go_asm.h"
#include "textflag.h"

#define REPEAT(name, word) \
	DATA name<>+0(SB)/8, $((word)*0x100000001)  \
	DATA name<>+8(SB)/8, $((word)*0x100000001)  \
	DATA name<>+16(SB)/8, $((word)*0x100000001) \
	DATA name<>+24(SB)/8, $((word)*0x100000001) \
	GLOBL name<>(SB), RODATA|NOPTR, $32

REPEAT(plain, const_rxPlain)
REPEAT(tested, const_rxTested)
REPEAT(lengthMask, const_rxLengthMask)
REPEAT(shortest, const_shortest)
REPEAT(good, 1<<(16+8))
REPEAT(hashed, 1<<(16+11))
REPEAT(types, const_typeUDP4|const_typeTCP4<<8|const_typeUDP6<<16|const_typeTCP6<<24)

// To copy the first byte of each word to the other three.
DATA spread<>+0(SB)/8, $0x0404040400000000
DATA spread<>+8(SB)/8, $0x0c0c0c0c08080808
GLOBL spread<>(SB), RODATA|NOPTR, $16

// PAIR loads the first halves of descriptors i and i+4.
#define PAIR(i, x, y) \
	VMOVDQU     (i*32)(DX), x \
	VINSERTI128 $1, (i*32+128)(DX), y, y

// HASH reads the hash again, so that it is not older than the done bit.
#define HASH(i, r) \
	MOVL (i*32+4)(DX), R10 \
	MOVL R10, const_bufHash(r)

// DELIVER stores the headers that y has for packets i and i+4.
#define DELIVER(i, x, y) \
	MOVQ         (i*8)(SI)(AX*8), R8    \
	MOVQ         (i*8+32)(SI)(AX*8), R9 \
	VMOVDQU      x, (R8)                \
	VEXTRACTI128 $1, y, (R9)            \
	HASH(i, R8)                         \
	HASH((i+4), R9)

TEXT ·harvestAVX(SB), NOSPLIT, $0-56
	MOVQ out+0(FP), DI
	MOVQ posted+8(FP), SI
	MOVQ ring+16(FP), DX
	MOVQ n+24(FP), CX
	XORL AX, AX

	// A new buffer's header, a word to a register; its lengths and flags are zero.
	MOVQ           (SI), R8
	VPBROADCASTD   (R8), Y8
	VPBROADCASTD   8(R8), Y9
	VPBROADCASTD   12(R8), Y10
	VBROADCASTSS   longest+32(FP), Y11
	VBROADCASTI128 spread<>(SB), Y12
	VPXOR          X15, X15, X15
	VPXOR          X7, X7, X7          // the sums of the lengths

eight:
	PAIR(0, X0, Y0)
	PAIR(1, X1, Y1)
	PAIR(2, X2, Y2)
	PAIR(3, X3, Y3)
	VPUNPCKHDQ  Y1, Y0, Y0
	VPUNPCKHDQ  Y3, Y2, Y2
	VPUNPCKLQDQ Y2, Y0, Y4 // the low halves of the status words
	VPUNPCKHQDQ Y2, Y0, Y5 // and the high ones

	// Y1 has the lengths. Y0 becomes nonzero for one out of range, or an unusual status.
	VPSRLD  $(const_rxLengthShift-32), Y5, Y1
	VPAND   lengthMask<>(SB), Y1, Y1
	VPMINUD Y11, Y1, Y0
	VPMAXUD shortest<>(SB), Y0, Y0
	VPXOR   Y1, Y0, Y0
	VPXOR   plain<>(SB), Y4, Y2
	VPAND   tested<>(SB), Y2, Y2
	VPOR    Y2, Y0, Y0
	VPTEST  Y0, Y0
	JNZ     done
	VPADDD  Y1, Y7, Y7

	// The checksum is good if it was checked, and the type is one of four.
	VPSRLD   $const_rxTypeShift, Y4, Y2
	VPSLLD   $(32-const_rxTypeShift), Y5, Y5
	VPOR     Y5, Y2, Y2
	VPSHUFB  Y12, Y2, Y2
	VPCMPEQB types<>(SB), Y2, Y2
	VPCMPEQD Y15, Y2, Y2
	VPSLLD   $21, Y4, Y3
	VPANDN   Y3, Y2, Y2
	VPAND    good<>(SB), Y2, Y2

	VPSLLD $14, Y4, Y3
	VPSLLD $15, Y4, Y4
	VPAND  Y4, Y3, Y3
	VPAND  hashed<>(SB), Y3, Y3
	VPOR   Y3, Y2, Y2
	VPOR   Y9, Y2, Y2
	VPSLLD $16, Y1, Y0
	VPOR   Y8, Y0, Y0

	// Y0, Y1, Y2 and Y10 are the headers' four words. Turn columns into rows.
	VPUNPCKLDQ  Y1, Y0, Y3
	VPUNPCKHDQ  Y1, Y0, Y4
	VPUNPCKLDQ  Y10, Y2, Y5
	VPUNPCKHDQ  Y10, Y2, Y6
	VPUNPCKLQDQ Y5, Y3, Y0
	VPUNPCKHQDQ Y5, Y3, Y1
	VPUNPCKLQDQ Y6, Y4, Y2
	VPUNPCKHQDQ Y6, Y4, Y3
	DELIVER(0, X0, Y0)
	DELIVER(1, X1, Y1)
	DELIVER(2, X2, Y2)
	DELIVER(3, X3, Y3)
	VMOVDQU     (SI)(AX*8), Y0
	VMOVDQU     32(SI)(AX*8), Y1
	VMOVDQU     Y0, (DI)(AX*8)
	VMOVDQU     Y1, 32(DI)(AX*8)

	ADDQ $256, DX
	ADDQ $8, AX
	CMPQ AX, CX
	JB   eight

done:
	MOVQ         AX, done+40(FP)
	VEXTRACTI128 $1, Y7, X0
	VPADDD       X0, X7, X7
	VPHADDD      X7, X7, X7
	VPHADDD      X7, X7, X7
	VMOVD        X7, AX
	MOVQ         AX, bytes+48(FP)
	VZEROUPPER
	RET
