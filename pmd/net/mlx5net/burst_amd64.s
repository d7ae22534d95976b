//go:build !gopmd_debug

#include "go_asm.h"
#include "textflag.h"

// Offsets of 32-bit words in a completion.
#define CQE_HASH      12
#define CQE_HASH_TYPE 16
#define CQE_CHECKS    28 // and then the header types
#define CQE_LENGTH    44
#define CQE_TAIL      60

#define REPEAT(name, word) \
	DATA name<>+0(SB)/8, $((word)*0x100000001)  \
	DATA name<>+8(SB)/8, $((word)*0x100000001)  \
	DATA name<>+16(SB)/8, $((word)*0x100000001) \
	DATA name<>+24(SB)/8, $((word)*0x100000001) \
	GLOBL name<>(SB), RODATA|NOPTR, $32

#define VECTOR(name, low, high) \
	DATA name<>+0(SB)/8, $low  \
	DATA name<>+8(SB)/8, $high \
	GLOBL name<>(SB), RODATA|NOPTR, $16

REPEAT(eightSlots, 8<<16)
REPEAT(lowByte, 0xff)
REPEAT(stripped, 1<<8)
REPEAT(transport, (const_transportType|const_fragment)<<8)
REPEAT(transportOK, 1<<2)
REPEAT(bad, const_bufBad)
REPEAT(hashed, const_bufHashed)
VECTOR(swapWords, 0x0405060700010203, 0x0c0d0e0f08090a0b)

DATA slots<>+0(SB)/8, $0x0001000000000000
DATA slots<>+8(SB)/8, $0x0003000000020000
DATA slots<>+16(SB)/8, $0x0005000000040000
DATA slots<>+24(SB)/8, $0x0007000000060000
GLOBL slots<>(SB), RODATA|NOPTR, $32

// COLUMN puts one word of each of the eight completions at DX in y.
#define COLUMN(at, x, y) \
	VMOVD    at(DX), x                  \
	VPBLENDD $0x02, at+1*60(DX), y, y \
	VPBLENDD $0x04, at+2*60(DX), y, y \
	VPBLENDD $0x08, at+3*60(DX), y, y \
	VPBLENDD $0x10, at+4*60(DX), y, y \
	VPBLENDD $0x20, at+5*60(DX), y, y \
	VPBLENDD $0x40, at+6*60(DX), y, y \
	VPBLENDD $0x80, at+7*60(DX), y, y

// FETCH starts to read buffer i's header, so that its miss overlaps the completions'.
#define FETCH(i, r) \
	MOVQ       (i*8)(SI), r \
	PREFETCHT0 (r)

#define HASH(i, r) \
	MOVBEL (i*64+CQE_HASH)(DX), R14 \
	MOVL   R14, const_bufHash(r)

// DELIVER stores the headers that y has for packets i and i+4, and their hashes.
#define DELIVER(i, x, y, first, second) \
	VMOVDQU      x, (first)      \
	HASH(i, first)               \
	VEXTRACTI128 $1, y, (second) \
	HASH((i+4), second)

TEXT ·harvestAVX(SB), NOSPLIT, $0-64
	MOVQ out+0(FP), DI
	MOVQ posted+8(FP), SI
	MOVQ entries+16(FP), DX
	MOVQ n+24(FP), CX
	XORL AX, AX

	// A new buffer's header, a word to a register; its lengths and flags are zero.
	MOVQ         (SI), R8
	VPBROADCASTD (R8), Y8
	VPBROADCASTD 8(R8), Y9
	VPBROADCASTD 12(R8), Y10

	VBROADCASTSS   tail+32(FP), Y11
	VPADDD         slots<>(SB), Y11, Y11
	VBROADCASTSS   tailMask+36(FP), Y12
	VBROADCASTSS   longest+40(FP), Y13
	VBROADCASTI128 swapWords<>(SB), Y14
	VPXOR          X15, X15, X15
	VPXOR          X7, X7, X7           // the sums of the lengths

eight:
	FETCH(0, R8)
	FETCH(1, R10)
	FETCH(2, R12)
	FETCH(3, BX)
	FETCH(4, R9)
	FETCH(5, R11)
	FETCH(6, R13)

	// The group after next. A prefetch past the ring's end does no harm.
	PREFETCHT0 (16*64)(DX)
	PREFETCHT0 (17*64)(DX)
	PREFETCHT0 (18*64)(DX)
	PREFETCHT0 (19*64)(DX)
	PREFETCHT0 (20*64)(DX)
	PREFETCHT0 (21*64)(DX)
	PREFETCHT0 (22*64)(DX)
	PREFETCHT0 (23*64)(DX)

	// Loads stay in order, so the rest is read after the owner bits.
	COLUMN(CQE_TAIL, X0, Y0)
	VPSHUFB Y14, Y0, Y0
	VPXOR   Y11, Y0, Y0
	VPTEST  Y12, Y0
	JNZ     done

	// Y0 becomes nonzero for a length of zero or too much, or a stripped tag.
	COLUMN(CQE_LENGTH, X1, Y1)
	COLUMN(CQE_CHECKS, X2, Y2)
	COLUMN(CQE_HASH_TYPE, X3, Y3)
	VPSHUFB  Y14, Y1, Y1
	VPMINUD  Y13, Y1, Y0
	VPXOR    Y1, Y0, Y0
	VPCMPEQD Y15, Y1, Y4
	VPAND    stripped<>(SB), Y2, Y5
	VPOR     Y4, Y0, Y0
	VPOR     Y5, Y0, Y0
	VPTEST   Y0, Y0
	JNZ      done
	VPADDD   Y1, Y7, Y7

	// The header types of unfragmented TCP and UDP are positive as a signed byte.
	VPAND    transport<>(SB), Y2, Y4
	VPCMPGTB Y15, Y4, Y4
	VPAND    transportOK<>(SB), Y2, Y2
	VPSLLD   $6, Y2, Y2
	VMOVDQU  bad<>(SB), Y5
	VPSUBD   Y2, Y5, Y2                // which leaves good or bad
	VPAND    Y4, Y2, Y2
	VPAND    lowByte<>(SB), Y3, Y3
	VPCMPEQD Y15, Y3, Y3
	VPANDN   hashed<>(SB), Y3, Y3
	VPOR     Y3, Y2, Y2
	VPSLLD   $16, Y2, Y2
	VPOR     Y9, Y2, Y2
	VPSLLD   $16, Y1, Y0
	VPOR     Y8, Y0, Y0

	// Y0, Y1, Y2 and Y10 are the headers' four words. Turn columns into rows.
	VPUNPCKLDQ  Y1, Y0, Y3
	VPUNPCKHDQ  Y1, Y0, Y4
	VPUNPCKLDQ  Y10, Y2, Y5
	VPUNPCKHDQ  Y10, Y2, Y6
	VPUNPCKLQDQ Y5, Y3, Y0
	VPUNPCKHQDQ Y5, Y3, Y1
	VPUNPCKLQDQ Y6, Y4, Y2
	VPUNPCKHQDQ Y6, Y4, Y3
	DELIVER(0, X0, Y0, R8, R9)
	MOVQ        56(SI), R8
	DELIVER(1, X1, Y1, R10, R11)
	DELIVER(2, X2, Y2, R12, R13)
	DELIVER(3, X3, Y3, BX, R8)
	VMOVDQU     (SI), Y0
	VMOVDQU     32(SI), Y1
	VMOVDQU     Y0, (DI)(AX*8)
	VMOVDQU     Y1, 32(DI)(AX*8)

	VPADDD eightSlots<>(SB), Y11, Y11
	ADDQ   $64, SI
	ADDQ   $512, DX
	ADDQ   $8, AX
	CMPQ   AX, CX
	JB     eight

done:
	MOVQ         AX, done+48(FP)
	VEXTRACTI128 $1, Y7, X0
	VPADDD       X0, X7, X7
	VPSHUFD      $0x4e, X7, X0
	VPADDD       X0, X7, X7
	VPSHUFD      $0xb1, X7, X0
	VPADDD       X0, X7, X7
	VMOVD        X7, AX
	MOVQ         AX, bytes+56(FP)
	VZEROUPPER
	RET

// From two hashes and lengths, to the lengths in the first or the second one's header.
VECTOR(firstLengths, 0x0706050405048080, 0x8080808080808080)
VECTOR(secondLengths, 0x0f0e0d0c0d0c8080, 0x8080808080808080)

TEXT ·harvestMinisAVX(SB), NOSPLIT, $0-56
	MOVQ out+0(FP), DI
	MOVQ posted+8(FP), SI
	MOVQ minis+16(FP), DX
	MOVQ n+24(FP), CX
	XORL AX, AX

	// A new buffer's header, with the flags.
	MOVQ        (SI), R8
	MOVL        flags+32(FP), R9
	VMOVDQU     (R8), X8
	VPINSRW     $5, R9, X8, X8
	VINSERTI128 $1, X8, Y8, Y8

	// The most that a hash and a length may be, less one.
	VPCMPEQD       Y12, Y12, Y12
	VBROADCASTSS   longest+36(FP), Y13
	VPADDD         Y12, Y13, Y13
	VPBLENDD       $0x55, Y12, Y13, Y13
	VBROADCASTI128 firstLengths<>(SB), Y9
	VBROADCASTI128 secondLengths<>(SB), Y10
	VBROADCASTI128 swapWords<>(SB), Y14
	VPXOR          X7, X7, X7           // the odd words sum the lengths

four:
	VMOVDQU (DX)(AX*8), Y0
	VPSHUFB Y14, Y0, Y0
	VPADDD  Y12, Y0, Y1
	VPMINUD Y13, Y1, Y2
	VPXOR   Y1, Y2, Y2
	VPTEST  Y2, Y2
	JNZ     done
	VPADDD  Y0, Y7, Y7

	MOVQ         (SI)(AX*8), R8
	MOVQ         8(SI)(AX*8), R9
	MOVQ         16(SI)(AX*8), R10
	MOVQ         24(SI)(AX*8), R11
	VPSHUFB      Y9, Y0, Y1
	VPSHUFB      Y10, Y0, Y2
	VPOR         Y8, Y1, Y1
	VPOR         Y8, Y2, Y2
	VMOVDQU      X1, (R8)
	VMOVDQU      X2, (R9)
	VEXTRACTI128 $1, Y1, (R10)
	VEXTRACTI128 $1, Y2, (R11)
	VEXTRACTI128 $1, Y0, X1
	VMOVD        X0, const_bufHash(R8)
	VPEXTRD      $2, X0, const_bufHash(R9)
	VMOVD        X1, const_bufHash(R10)
	VPEXTRD      $2, X1, const_bufHash(R11)
	VMOVDQU      (SI)(AX*8), Y0
	VMOVDQU      Y0, (DI)(AX*8)
	ADDQ         $4, AX
	CMPQ         AX, CX
	JB           four

done:
	MOVQ         AX, done+40(FP)
	VEXTRACTI128 $1, Y7, X0
	VPADDD       X0, X7, X7
	VPSHUFD      $0x4e, X7, X0
	VPADDD       X0, X7, X7
	VPEXTRD      $1, X7, AX
	MOVQ         AX, bytes+48(FP)
	VZEROUPPER
	RET

#define OFFER(i) \
	MOVQ   (i*8-32)(SI)(CX*1), AX \
	MOVQ   const_bufRoom(AX), AX  \
	ADDQ   DX, AX                 \
	MOVBEQ AX, (i*16+8-64)(DI)(CX*2)

TEXT ·offerFours(SB), NOSPLIT, $0-24
	MOVQ    scatter+0(FP), DI
	MOVQ    bufs+8(FP), SI
	MOVQ    n+16(FP), CX
	MOVQ    (SI), AX
	MOVWLZX const_bufOffset(AX), DX
	SHLQ    $3, CX

four:
	OFFER(3)
	OFFER(2)
	OFFER(1)
	OFFER(0)
	SUBQ $32, CX
	JNZ  four
	RET

VECTOR(offsetAndLength, 0x8080808080800100, 0x8080808007060504)
VECTOR(offloadsOnly, const_bufOffloads<<48, const_bufOffloads<<48)
VECTOR(ownerOnly, 0, -1)
REPEAT(shortest, const_shortest)

// From an address, a length and a key, to a data segment.
VECTOR(toSegment, 0x0c0d0e0f08090a0b, 0x0001020304050607)

// POINT writes the segments of packets i and i+1. It leaves the start of their
// headers in front, and in owners a top half that is zero if they are the pool's.
#define POINT(i, xfront, front, xowners, owners) \
	MOVQ        (i*8)(SI)(AX*1), R8                  \
	MOVQ        (i*8+8)(SI)(AX*1), R9                \
	VMOVDQU     (R8), xfront                         \
	VINSERTI128 $1, (R9), front, front               \
	VMOVDQU     const_bufRoom(R8), xowners           \
	VINSERTI128 $1, const_bufRoom(R9), owners, owners \
	VPSHUFB     Y8, front, Y4                        \
	VPXOR       Y12, owners, owners                  \
	VPADDQ      owners, Y4, Y4                       \
	VPBLENDD    $0x88, Y13, Y4, Y4                   \
	VPSHUFB     Y11, Y4, Y4                          \
	VMOVDQU     Y4, (i*16)(DI)(AX*2)

TEXT ·gatherAVX(SB), NOSPLIT, $0-64
	MOVQ           segments+0(FP), DI
	MOVQ           held+8(FP), DX
	MOVQ           bufs+16(FP), SI
	MOVQ           n+24(FP), CX
	VBROADCASTI128 offsetAndLength<>(SB), Y8
	VBROADCASTI128 offloadsOnly<>(SB), Y9
	VBROADCASTI128 ownerOnly<>(SB), Y10
	VBROADCASTI128 toSegment<>(SB), Y11
	VPBROADCASTQ   pool+32(FP), Y12
	VPAND          Y10, Y12, Y12
	VBROADCASTSS   key+40(FP), Y13
	VBROADCASTSS   longest+44(FP), Y5
	VPXOR          Y6, Y6, Y6
	VPXOR          Y7, Y7, Y7

	// AX counts the handles' bytes up to zero, from the ends of the arrays.
	MOVQ CX, AX
	SHLQ $3, AX
	ADDQ AX, SI
	ADDQ AX, DX
	LEAQ (DI)(AX*2), DI
	NEGQ AX

four:
	POINT(0, X0, Y0, X1, Y1)
	POINT(2, X2, Y2, X3, Y3)
	VPOR    Y3, Y1, Y1
	VPTEST  Y10, Y1
	JNZ     done
	VSHUFPS $0x99, Y2, Y0, Y0 // four lengths, each before the word with its flags
	VPTEST  Y9, Y0
	JNZ     done
	VPADDD  Y0, Y7, Y7        // the even words sum the lengths,
	VPMINUD Y0, Y5, Y5        // and have the least and the most
	VPMAXUD Y0, Y6, Y6
	VMOVDQU (SI)(AX*1), Y0
	VMOVDQU Y0, (DX)(AX*1)
	ADDQ    $32, AX
	JNZ     four

done:
	VMOVDQU      shortest<>(SB), Y0
	VBROADCASTSS longest+44(FP), Y1
	VPCMPGTD     Y5, Y0, Y5
	VPCMPGTD     Y1, Y6, Y6
	VPOR         Y5, Y6, Y6
	VMOVMSKPS    Y6, R8
	SARQ         $3, AX
	ADDQ         CX, AX
	VEXTRACTI128 $1, Y7, X0
	VPADDD       X0, X7, X7
	VPSHUFD      $0x4e, X7, X0
	VPADDD       X0, X7, X7
	VMOVD        X7, BX
	XORL         CX, CX
	TESTB        $0x55, R8
	CMOVQNE      CX, AX
	CMOVQNE      CX, BX
	MOVQ         AX, done+48(FP)
	MOVQ         BX, bytes+56(FP)
	VZEROUPPER
	RET
