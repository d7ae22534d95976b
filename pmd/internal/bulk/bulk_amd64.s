#include "go_asm.h"
#include "textflag.h"

// PREFETCHW (SI), which the assembler does not know. Older CPUs take it as a no-op.
#define PREFETCHW_SI BYTE $0x0f; BYTE $0x0d; BYTE $0x0e

// EACH_LINE runs op on each cache line of the DX bytes at SI.
#define EACH_LINE(op) \
	ADDQ SI, DX   \
	ANDQ $-64, SI \
line:             \
	op            \
	ADDQ $64, SI  \
	CMPQ SI, DX   \
	JB   line

// EACH_MOVE runs op on the first line at one end of each of the CX moves at BX.
#define EACH_MOVE(end, op)     \
	JMP  test                  \
move:                          \
	MOVQ end(BX), SI           \
	op                         \
	ADDQ $Move__size, BX       \
test:                          \
	DECQ CX                    \
	JGE  move

// EACH_ADDRESS runs op with SI at each of the CX addresses at BX.
#define EACH_ADDRESS(op) \
	JMP  test            \
next:                    \
	MOVQ (BX), SI        \
	op                   \
	ADDQ $8, BX          \
test:                    \
	DECQ CX              \
	JGE  next

TEXT ·Prefetch(SB), NOSPLIT, $0-16
	MOVQ addr+0(FP), SI
	MOVQ n+8(FP), DX
	EACH_LINE(PREFETCHT0 (SI))
	RET

TEXT ·PrefetchWrite(SB), NOSPLIT, $0-16
	MOVQ addr+0(FP), SI
	MOVQ n+8(FP), DX
	EACH_LINE(PREFETCHW_SI)
	RET

TEXT ·PrefetchEach(SB), NOSPLIT, $0-24
	MOVQ addrs_base+0(FP), BX
	MOVQ addrs_len+8(FP), CX
	EACH_ADDRESS(PREFETCHT0 (SI))
	RET

TEXT ·PrefetchWriteEach(SB), NOSPLIT, $0-24
	MOVQ addrs_base+0(FP), BX
	MOVQ addrs_len+8(FP), CX
	EACH_ADDRESS(PREFETCHW_SI)
	RET

TEXT ·prefetchSources(SB), NOSPLIT, $0-24
	MOVQ moves_base+0(FP), BX
	MOVQ moves_len+8(FP), CX
	EACH_MOVE(Move_Src, PREFETCHT0 (SI))
	RET

TEXT ·prefetchDestinations(SB), NOSPLIT, $0-24
	MOVQ moves_base+0(FP), BX
	MOVQ moves_len+8(FP), CX
	EACH_MOVE(Move_Dst, PREFETCHW_SI)
	RET

// No byte outside a move is read or written: the last piece of each overlaps
// the one before it.
TEXT ·copyAVX2(SB), NOSPLIT, $0-24
	MOVQ moves_base+0(FP), BX
	MOVQ moves_len+8(FP), CX
	JMP  test

	PCALIGN $32

move:
	MOVQ    Move_Dst(BX), DI
	MOVQ    Move_Src(BX), SI
	MOVQ    Move_Len(BX), DX
	ADDQ    $Move__size, BX
	LEAQ    -32(DX), AX
	CMPQ    AX, $32
	JA      other

ends:
	VMOVDQU (SI), Y0
	VMOVDQU (SI)(AX*1), Y1
	VMOVDQU Y0, (DI)
	VMOVDQU Y1, (DI)(AX*1)

test:
	DECQ CX
	JGE  move
	VZEROUPPER
	RET

other:
	CMPQ DX, $32
	JB   short

long:
	VMOVDQU (SI), Y0
	VMOVDQU 32(SI), Y1
	VMOVDQU Y0, (DI)
	VMOVDQU Y1, 32(DI)
	ADDQ    $64, SI
	ADDQ    $64, DI
	SUBQ    $64, DX
	CMPQ    DX, $64
	JA      long
	LEAQ    -64(SI)(DX*1), SI
	LEAQ    -64(DI)(DX*1), DI
	MOVL    $32, AX
	JMP     ends

short:
	CMPQ DX, $8
	JB   bytes
	MOVQ -8(SI)(DX*1), AX
	MOVQ AX, -8(DI)(DX*1)
	SUBQ $8, DX
	JMP  short

bytes:
	DECQ DX
	JL   test
	MOVB (SI)(DX*1), AX
	MOVB AX, (DI)(DX*1)
	JMP  bytes
