#include "textflag.h"

// func addBlocksAVX2(blocks []byte) uint64
//
// Y0 and Y1 add whole 64-bit lanes and may wrap. Y2 and Y3 add the upper
// halves, from which the sum of the lower halves follows at the end.
TEXT ·addBlocksAVX2(SB), NOSPLIT, $0-32
	MOVQ  blocks_base+0(FP), SI
	MOVQ  blocks_len+8(FP), DI
	ADDQ  SI, DI
	VPXOR Y0, Y0, Y0
	VPXOR Y1, Y1, Y1
	VPXOR Y2, Y2, Y2
	VPXOR Y3, Y3, Y3

	PCALIGN $64

block:
	VMOVDQU (SI), Y4
	VMOVDQU 32(SI), Y5
	VPADDQ  Y4, Y0, Y0
	VPADDQ  Y5, Y1, Y1
	VPSRLQ  $32, Y4, Y4
	VPSRLQ  $32, Y5, Y5
	VPADDQ  Y4, Y2, Y2
	VPADDQ  Y5, Y3, Y3
	ADDQ    $64, SI
	CMPQ    SI, DI
	JB      block

	VPADDQ       Y1, Y0, Y0
	VPADDQ       Y3, Y2, Y2
	VPSLLQ       $32, Y2, Y3
	VPSUBQ       Y3, Y0, Y0
	VPADDQ       Y2, Y0, Y0
	VEXTRACTI128 $1, Y0, X1
	VPADDQ       X1, X0, X0
	VPSHUFD      $0xee, X0, X1
	VPADDQ       X1, X0, X0
	VMOVQ        X0, ret+24(FP)
	VZEROUPPER
	RET
