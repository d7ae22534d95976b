#include "go_asm.h"
#include "textflag.h"
#include "gcm_amd64.h"

// AES-GCM (NIST SP 800-38D) with two blocks in each vector, or four in the bulk of a long
// text with AVX-512. Branches and addresses depend only on lengths, and on whether a tag was right.
//
// GHASH is computed as POLYVAL over byte-reversed blocks (RFC 8452, appendix A).
// Each block is multiplied by the power of H that its distance from the end gives
// it, so the sum needs reducing only once for each pass through the table of powers.

DATA reverse<>+0(SB)/8, $0x08090a0b0c0d0e0f
DATA reverse<>+8(SB)/8, $0x0001020304050607
GLOBL reverse<>(SB), RODATA|NOPTR, $16

// The field's polynomial, without its highest and lowest terms.
DATA polynomial<>+0(SB)/8, $0xc200000000000000
GLOBL polynomial<>(SB), RODATA|NOPTR, $8

// Steps for the counters of a vector's two halves: 1 and 2, then 2 and 2.
DATA steps<>+0(SB)/8, $1
DATA steps<>+16(SB)/8, $2
DATA steps<>+32(SB)/8, $2
DATA steps<>+48(SB)/8, $2
GLOBL steps<>(SB), RODATA|NOPTR, $64

// hash adds the source to the sum, padded with zeros to whole blocks.
TEXT hash<>(SB), NOSPLIT|NOFRAME, $0
pass:
	// DX is as many bytes as the table has powers left for.
	MOVQ    $const_powersSize, DX
	SUBQ    POWER, DX
	CMPQ    CX, DX
	CMOVQLT CX, DX
	SUBQ    DX, CX
	CMPQ    DX, vectorGCM_wideFrom(KEY)
	JB      narrow
	VBROADCASTI32X4 reverse<>(SB), Z5

quad:
	VMOVDQU64 (SI), Z0
	VPSHUFB   Z5, Z0, Z0
	VMOVDQU64 vectorGCM_powers(KEY)(POWER*1), Z1
	MULTIPLY_WIDE
	ADDQ      $64, SI
	ADDQ      $64, POWER
	SUBQ      $64, DX
	CMPQ      DX, $64
	JAE       quad
	NARROW_SUM

narrow:
	SUBQ $32, DX
	JB   single

pair:
	VMOVDQU (SI), Y0
	VPSHUFB REVERSE, Y0, Y0
	VMOVDQU vectorGCM_powers(KEY)(POWER*1), Y1
	MULTIPLY
	ADDQ    $32, SI
	ADDQ    $32, POWER
	SUBQ    $32, DX
	JAE     pair

single:
	TESTQ   $16, DX
	JZ      rest
	VMOVDQU (SI), X0
	HASH_BLOCK
	ADDQ    $16, SI

rest:
	ANDQ  $15, DX
	JNZ   partial
	TESTQ CX, CX
	JNZ   carry
	RET

carry:
	// What has been summed is a whole table further from the end.
	REDUCE
	CLEAR_SUM
	VMOVDQU vectorGCM_powers(KEY), X1
	MULTIPLY
	XORL    POWER, POWER
	JMP     pass

partial:
	// R8 gathers what follows the last whole 8 bytes, from the end backwards.
	XORL    R8, R8
	TESTQ   $1, DX
	JZ      two
	MOVBLZX -1(SI)(DX*1), R8

two:
	TESTQ   $2, DX
	JZ      four
	ANDQ    $12, DX
	MOVWLZX (SI)(DX*1), R9
	SHLQ    $16, R8
	ORQ     R9, R8

four:
	TESTQ $4, DX
	JZ    eight
	ANDQ  $8, DX
	MOVL  (SI)(DX*1), R9
	SHLQ  $32, R8
	ORQ   R9, R8

eight:
	VMOVQ   R8, X0
	TESTQ   $8, DX
	JZ      padded
	VMOVQ   (SI), X0
	VPINSRQ $1, R8, X0, X0

padded:
	HASH_BLOCK
	RET

#define NEXT_COUNTERS(Y) VPSHUFB REVERSE, COUNTER, Y; VPADDD steps<>+32(SB), COUNTER, COUNTER
#define XOR_VECTOR(V, at) VPXOR at(SI), V, V; VMOVDQU V, at(DI)
#define XOR_WORD(MOV) MOV (SI), R9; XORQ R8, R9; MOV R9, (DI)
#define ADVANCE(n) ADDQ $n, SI; ADDQ $n, DI

#define NEXT_WIDE(Z) VPSHUFB Z5, Z6, Z; VPADDD Z7, Z6, Z6
#define XOR_WIDE(Z, at) VPXORQ at(SI), Z, Z; VMOVDQU64 Z, at(DI)

// crypt writes the source, XORed with the key stream, to the destination.
TEXT crypt<>(SB), NOSPLIT|NOFRAME, $0
	CMPQ CX, vectorGCM_wideFrom(KEY)
	JB   group
	JMP  cryptWide<>(SB)

group:
	NEXT_COUNTERS(Y0); NEXT_COUNTERS(Y1); NEXT_COUNTERS(Y2); NEXT_COUNTERS(Y3)
	ENCRYPT(EIGHT)
	SUBQ $128, CX
	JB   tail
	XOR_VECTOR(Y0, 0); XOR_VECTOR(Y1, 32); XOR_VECTOR(Y2, 64); XOR_VECTOR(Y3, 96)
	LEAQ 128(SI), SI
	LEAQ 128(DI), DI
	JNZ  group
	RET

tail:
	JMP cryptTail<>(SB)

TEXT cryptWide<>(SB), NOSPLIT|NOFRAME, $0
	// Z6 holds the next four counters, and Z7 their step.
	VBROADCASTI32X4 reverse<>(SB), Z5
	VBROADCASTI32X4 steps<>+32(SB), Z7
	VPADDD          Y7, COUNTER, Y6
	VINSERTI64X4    $1, Y6, Z10, Z6
	VPADDD          Z7, Z7, Z7

group:
	NEXT_WIDE(Z0); NEXT_WIDE(Z1); NEXT_WIDE(Z2); NEXT_WIDE(Z3)
	ENCRYPT_WITH(SIXTEEN, VPXORQ)
	SUBQ $256, CX
	JB   tail
	XOR_WIDE(Z0, 0); XOR_WIDE(Z1, 64); XOR_WIDE(Z2, 128); XOR_WIDE(Z3, 192)
	LEAQ 256(SI), SI
	LEAQ 256(DI), DI
	JNZ  group
	RET

tail:
	TESTQ     $128, CX
	JZ        under128
	XOR_WIDE(Z0, 0); XOR_WIDE(Z1, 64); ADVANCE(128)
	VMOVDQA64 Z2, Z0
	VMOVDQA64 Z3, Z1

under128:
	VMOVDQA       Y1, Y2
	VEXTRACTI64X4 $1, Z1, Y3
	VEXTRACTI64X4 $1, Z0, Y1
	JMP           cryptTail<>(SB)

// cryptTail does the last bytes, fewer than 128, with the key stream in Y0 to Y3.
TEXT cryptTail<>(SB), NOSPLIT|NOFRAME, $0
	// Each bit of the length takes that many bytes, and moves the key stream down.
	TESTQ   $64, CX
	JZ      under64
	XOR_VECTOR(Y0, 0); XOR_VECTOR(Y1, 32); ADVANCE(64)
	VMOVDQA Y2, Y0
	VMOVDQA Y3, Y1

under64:
	TESTQ   $32, CX
	JZ      under32
	XOR_VECTOR(Y0, 0); ADVANCE(32)
	VMOVDQA Y1, Y0

under32:
	TESTQ        $16, CX
	JZ           under16
	VEXTRACTI128 $1, Y0, X1
	XOR_VECTOR(X0, 0); ADVANCE(16)
	VMOVDQA      X1, X0

under16:
	TESTQ   $15, CX
	JZ      done
	VMOVQ   X0, R8
	TESTQ   $8, CX
	JZ      under8
	XOR_WORD(MOVQ); ADVANCE(8)
	VPEXTRQ $1, X0, R8

under8:
	TESTQ $4, CX
	JZ    under4
	XOR_WORD(MOVL); ADVANCE(4)
	SHRQ  $32, R8

under4:
	TESTQ $2, CX
	JZ    under2
	XOR_WORD(MOVW); ADVANCE(2)
	SHRQ  $16, R8

under2:
	TESTQ $1, CX
	JZ    done
	XOR_WORD(MOVB)

done:
	RET

// func sealVAES(keys *vectorGCM, iv, tag *[16]byte, dst, src, aad []byte)
TEXT ·sealVAES(SB), NOSPLIT, $0-96
	MOVQ keys+0(FP), KEY
	MOVQ iv+8(FP), SI
	MOVQ src_len+56(FP), R10
	MOVQ aad_len+80(FP), CX
	START
	MOVQ aad_base+72(FP), SI
	CALL hash<>(SB)
	MOVQ src_base+48(FP), SI
	MOVQ dst_base+24(FP), DI
	MOVQ R10, CX
	CALL crypt<>(SB)
	MOVQ dst_base+24(FP), SI
	MOVQ R10, CX
	CALL hash<>(SB)
	MOVQ aad_len+80(FP), CX
	FINISH

	MOVQ      tag+16(FP), DI
	VMOVDQU   (DI), X1
	VMOVDQU   vectorGCM_tagBytes(KEY), X2
	VPBLENDVB X2, X0, X1, X0
	VMOVDQU   X0, (DI)
	WIPE
	RET

// func openVAES(keys *vectorGCM, iv, tag *[16]byte, dst, src, aad []byte) bool
TEXT ·openVAES(SB), NOSPLIT, $0-97
	MOVQ keys+0(FP), KEY
	MOVQ iv+8(FP), SI
	MOVQ src_len+56(FP), R10
	MOVQ aad_len+80(FP), CX
	START
	MOVQ aad_base+72(FP), SI
	CALL hash<>(SB)
	MOVQ src_base+48(FP), SI
	MOVQ R10, CX
	CALL hash<>(SB)
	MOVQ aad_len+80(FP), CX
	FINISH

	MOVQ   tag+16(FP), SI
	VPXOR  (SI), X0, X0
	VPTEST vectorGCM_tagBytes(KEY), X0
	SETEQ  ret+96(FP)
	JNE    done
	MOVQ   src_base+48(FP), SI
	MOVQ   dst_base+24(FP), DI
	MOVQ   R10, CX
	CALL   crypt<>(SB)

done:
	WIPE
	RET

// func fillPowers(keys *vectorGCM)
TEXT ·fillPowers(SB), NOSPLIT, $0-8
	MOVQ    keys+0(FP), KEY
	VPXOR   X0, X0, X0
	ENCRYPT(ONE)
	VPSHUFB reverse<>(SB), X0, X0

	// POLYVAL's key is H times x.
	VMOVQ   X0, R8
	VPEXTRQ $1, X0, R9
	ADDQ    R8, R8
	ADCQ    R9, R9
	SBBQ    DX, DX
	SUBQ    DX, R8
	ANDQ    polynomial<>(SB), DX
	XORQ    DX, R9
	VMOVQ   R8, X0
	VPINSRQ $1, R9, X0, X0
	MOVQ    $(const_powersSize-16), POWER

power:
	VMOVDQU X0, vectorGCM_powers(KEY)(POWER*1)
	VMOVDQU (vectorGCM_powers+const_powersSize-16)(KEY), X1
	CLEAR_SUM
	MULTIPLY
	REDUCE
	SUBQ    $16, POWER
	JAE     power
	VZEROALL
	RET

// func subWord(word uint32) uint32
TEXT ·subWord(SB), NOSPLIT, $0-12
	VBROADCASTSS     word+0(FP), X0
	VAESKEYGENASSIST $0, X0, X0
	VMOVD            X0, AX
	MOVL             AX, ret+8(FP)
	RET
