//go:build !gopmd_debug

#include "go_asm.h"
#include "textflag.h"

// TWICE is a constant for each half of a register, which holds one packet.
#define TWICE(name, low, high) \
	DATA name<>+0(SB)/8, $(low)   \
	DATA name<>+8(SB)/8, $(high)  \
	DATA name<>+16(SB)/8, $(low)  \
	DATA name<>+24(SB)/8, $(high) \
	GLOBL name<>(SB), RODATA|NOPTR, $32

// From a descriptor to a buffer's header: the length twice, and in the flags the low bytes
// of the status and the hash type. Those are masked, the type is clamped to 1, and times 8
// they are the flags of a good checksum and of a hash.
TWICE(toHeader, 0x80800d0c0d0c8080, 0x8080808000088080)
TWICE(wanted, -1, (const_rxHashType<<8|const_rxSummed)<<16)
TWICE(clamps, -1, 0x01ff0000)
TWICE(factors, 0x0001000100010001, 8<<16)
TWICE(lengthBits, 0xffff00000000, 0xffff00000000)
TWICE(least, const_shortestReceived<<32|const_RxDone|const_RxEnd, const_shortestReceived<<32|const_RxDone|const_RxEnd)

// DELIVER completes the buffers of packets i and i+1, whose descriptors are in y.
#define DELIVER(i, x, y) \
	MOVQ         (i*8)(SI)(AX*1), R8         \
	MOVQ         (i*8+8)(SI)(AX*1), R9       \
	VPSHUFB      Y9, y, Y2                   \
	VPAND        wanted<>(SB), Y2, Y2        \
	VPMINUB      clamps<>(SB), Y2, Y2        \
	VPMULLW      factors<>(SB), Y2, Y2       \
	VPOR         Y8, Y2, Y2                  \
	VMOVDQU      X2, (R8)                    \
	VEXTRACTI128 $1, Y2, (R9)                \
	VPEXTRD      $1, x, const_bufHash(R8)    \
	MOVL         (i*16+20)(DX)(AX*2), R10    \
	MOVL         R10, const_bufHash(R9)

// SUM adds up the odd words of Y7.
#define SUM(r) \
	VEXTRACTI128 $1, Y7, X0    \
	VPADDD       X0, X7, X7    \
	VPSHUFD      $0x4e, X7, X0 \
	VPADDD       X0, X7, X7    \
	VPEXTRD      $1, X7, r

// ENDS moves DI, SI and DX past CX packets, and has AX count the handles' bytes up to zero.
#define ENDS \
	LEAQ (CX*8), AX     \
	ADDQ AX, DI         \
	ADDQ AX, SI         \
	LEAQ (DX)(AX*2), DX \
	NEGQ AX

TEXT ·harvestAVX(SB), NOSPLIT, $0-56
	MOVQ           out+0(FP), DI
	MOVQ           posted+8(FP), SI
	MOVQ           ring+16(FP), DX
	MOVQ           n+24(FP), CX
	MOVQ           (SI), R8
	VBROADCASTI128 (R8), Y8                  // a new buffer's header, whose lengths and flags are zero
	VMOVDQU        toHeader<>(SB), Y9
	VMOVDQU        least<>(SB), Y11
	VBROADCASTSS   mask+32(FP), Y10
	VPBLENDD       $0xaa, lengthBits<>(SB), Y10, Y10
	VBROADCASTSS   longest+36(FP), Y12
	VPBLENDD       $0x55, Y11, Y12, Y12
	VPXOR          X7, X7, X7
	ENDS

four:
	// One load reads all of a descriptor, so its fields are as new as its RxDone.
	VMOVDQU (DX)(AX*2), Y0
	VMOVDQU 32(DX)(AX*2), Y1

	// Clamping changes any status or length that is unusual.
	VPUNPCKHQDQ Y1, Y0, Y2
	VPAND       Y10, Y2, Y2
	VPMAXUD     Y11, Y2, Y3
	VPMINUD     Y12, Y3, Y3
	VPXOR       Y2, Y3, Y3
	VPTEST      Y3, Y3
	JNZ         done
	VPADDD      Y2, Y7, Y7
	DELIVER(0, X0, Y0)
	DELIVER(2, X1, Y1)
	VMOVDQU     (SI)(AX*1), Y0
	VMOVDQU     Y0, (DI)(AX*1)
	ADDQ        $32, AX
	JNZ         four

done:
	SARQ $3, AX
	ADDQ CX, AX
	MOVQ AX, done+40(FP)
	SUM(AX)
	MOVQ AX, bytes+48(FP)
	VZEROUPPER
	RET

#define OFFER(i, to) \
	MOVQ    (i*8)(SI), AX         \
	VMOVQ   const_bufIOVA(AX), X0 \
	VPADDQ  X1, X0, X0            \
	VMOVDQU X0, to

TEXT ·offerAVX(SB), NOSPLIT, $0-32
	MOVQ    ring+0(FP), DI
	MOVQ    fresh+8(FP), SI
	MOVQ    n+16(FP), CX
	MOVQ    stride+24(FP), BX
	LEAQ    (BX)(BX*2), DX
	MOVQ    (SI), AX
	MOVWLZX (AX), AX
	VMOVQ   AX, X1

four:
	OFFER(0, (DI))
	OFFER(1, (DI)(BX*1))
	OFFER(2, (DI)(BX*2))
	OFFER(3, (DI)(DX*1))
	ADDQ $32, SI
	LEAQ (DI)(BX*4), DI
	SUBQ $4, CX
	JNZ  four
	RET

TWICE(offsetAndLength, 0x8080808080800100, 0x8080808007060504)
TWICE(offloadsOnly, const_bufOffloads<<16, const_bufOffloads<<16)
TWICE(shortest, const_shortestSent<<32, const_shortestSent<<32)
TWICE(shiftOut, 64, 0)

// POINT writes the descriptors of packets i and i+1. It leaves the start of their headers
// in front, and their owners and addresses in owners.
#define POINT(i, xfront, front, xowners, owners) \
	MOVQ        (i*8)(SI)(AX*1), R8                    \
	MOVQ        (i*8+8)(SI)(AX*1), R9                  \
	VMOVDQU     (R8), xfront                           \
	VINSERTI128 $1, (R9), front, front                 \
	VMOVDQU     const_bufOwner(R8), xowners            \
	VINSERTI128 $1, const_bufOwner(R9), owners, owners \
	VPSHUFB     offsetAndLength<>(SB), front, Y4       \
	VPSLLVQ     Y9, Y4, Y14                            \
	VPSLLVQ     Y10, Y4, Y4                            \
	VPOR        Y14, Y4, Y4                            \
	VPALIGNR    $8, owners, Y11, Y14                   \
	VPADDQ      Y14, Y4, Y4                            \
	VMOVDQU     Y4, (i*16)(DX)(AX*2)

TEXT ·gatherAVX(SB), NOSPLIT, $0-64
	MOVQ         ring+0(FP), DX
	MOVQ         held+8(FP), DI
	MOVQ         bufs+16(FP), SI
	MOVQ         n+24(FP), CX
	MOVQ         f+40(FP), BX
	VPXOR        X7, X7, X7                       // the sum of the lengths,
	VMOVDQU      shortest<>(SB), Y5               // the least,
	VPXOR        X6, X6, X6                       // the most,
	VPXOR        X8, X8, X8                       // any flags,
	VPXOR        X13, X13, X13                    // and any other owner
	VPBROADCASTQ pool+32(FP), Y12
	VPBROADCASTQ TxFormat_LengthShift(BX), Y9
	VPBLENDD     $0x33, Y7, Y9, Y9
	VPBROADCASTQ TxFormat_TotalShift(BX), Y10
	VPBLENDD     $0x33, shiftOut<>(SB), Y10, Y10
	VPBROADCASTQ TxFormat_Data(BX), Y11
	VPBROADCASTQ TxFormat_End(BX), Y0
	VPOR         Y0, Y11, Y11
	ENDS

four:
	POINT(0, X0, Y0, X1, Y1)
	POINT(2, X2, Y2, X3, Y3)
	VPUNPCKLQDQ Y3, Y1, Y1
	VPXOR       Y12, Y1, Y1
	VPOR        Y1, Y13, Y13
	VSHUFPS     $0x66, Y2, Y0, Y0 // flags in the even words, and lengths in the odd ones
	VPADDD      Y0, Y7, Y7
	VPMINUD     Y0, Y5, Y5
	VPMAXUD     Y0, Y6, Y6
	VPOR        Y0, Y8, Y8
	VMOVDQU     (SI)(AX*1), Y0
	VMOVDQU     Y0, (DI)(AX*1)
	ADDQ        $32, AX
	JNZ         four

	VPBROADCASTQ longest+48(FP), Y1
	VPSRLQ       $32, Y6, Y6
	VPCMPGTQ     Y1, Y6, Y6
	VPXOR        shortest<>(SB), Y5, Y5
	VPAND        offloadsOnly<>(SB), Y8, Y8
	VPOR         Y5, Y6, Y6
	VPOR         Y8, Y13, Y13
	VPOR         Y6, Y13, Y13
	SUM(BX)
	VPTEST       Y13, Y13
	CMOVQNE      AX, BX                     // which is zero
	MOVQ         BX, bytes+56(FP)
	VZEROUPPER
	RET
