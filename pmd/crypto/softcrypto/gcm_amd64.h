// The registers and steps of gcm_amd64.s.

// The routines share these registers. SI, DI and CX are their source, destination
// and length; DX, R8, R9 and Y0 to Y8 are scratch.
#define KEY     AX // the *vectorGCM
#define POWER   BX // the offset of the next block's power in the table
#define MASK    X9 // the first counter block, encrypted
#define COUNTER Y10 // the next two counter blocks, byte-reversed
#define LOW     Y11 // the three parts of the unreduced sum
#define MIDDLE  Y12
#define HIGH    Y13
#define REVERSE Y14

// A round of AES for the block in X0, the eight in Y0 to Y3, or the sixteen in Z0 to Z3.
#define ONE(OP, key) OP key, X0, X0
#define EIGHT(OP, key) \
	VBROADCASTI128 key, Y4; \
	OP Y4, Y0, Y0; OP Y4, Y1, Y1; OP Y4, Y2, Y2; OP Y4, Y3, Y3
#define SIXTEEN(OP, key) \
	VBROADCASTI32X4 key, Z4; \
	OP Z4, Z0, Z0; OP Z4, Z1, Z1; OP Z4, Z2, Z2; OP Z4, Z3, Z3

#define ROUND_KEY(n) (vectorGCM_roundKeys+16*n)(KEY)

#define ENCRYPT(ROUND) ENCRYPT_WITH(ROUND, VPXOR)
#define ENCRYPT_WITH(ROUND, XOR) \
	MOVQ vectorGCM_lastKey(KEY), DX; \
	ROUND(XOR, ROUND_KEY(0)); \
	ROUND(VAESENC, ROUND_KEY(1)); ROUND(VAESENC, ROUND_KEY(2)); ROUND(VAESENC, ROUND_KEY(3)); \
	ROUND(VAESENC, ROUND_KEY(4)); ROUND(VAESENC, ROUND_KEY(5)); ROUND(VAESENC, ROUND_KEY(6)); \
	ROUND(VAESENC, ROUND_KEY(7)); ROUND(VAESENC, ROUND_KEY(8)); ROUND(VAESENC, ROUND_KEY(9)); \
	CMPQ DX, $(16*12); \
	JB   lastRound; \
	ROUND(VAESENC, ROUND_KEY(10)); ROUND(VAESENC, ROUND_KEY(11)); \
	JE   lastRound; \
	ROUND(VAESENC, ROUND_KEY(12)); ROUND(VAESENC, ROUND_KEY(13)); \
lastRound: \
	ROUND(VAESENCLAST, vectorGCM_roundKeys(KEY)(DX*1))

#define CLEAR_SUM \
	VPXOR LOW, LOW, LOW; VPXOR MIDDLE, MIDDLE, MIDDLE; VPXOR HIGH, HIGH, HIGH

// MULTIPLY adds the products of Y0 and Y1 to the sum.
#define MULTIPLY \
	VPCLMULQDQ $0x00, Y1, Y0, Y2; VPXOR Y2, LOW, LOW; \
	VPCLMULQDQ $0x01, Y1, Y0, Y2; VPXOR Y2, MIDDLE, MIDDLE; \
	VPCLMULQDQ $0x10, Y1, Y0, Y2; VPXOR Y2, MIDDLE, MIDDLE; \
	VPCLMULQDQ $0x11, Y1, Y0, Y2; VPXOR Y2, HIGH, HIGH

// MULTIPLY_WIDE does so for Z0 and Z1, and doubles the width of the sum until NARROW_SUM.
#define MULTIPLY_WIDE \
	VPCLMULQDQ $0x00, Z1, Z0, Z2; VPXORQ Z2, Z11, Z11; \
	VPCLMULQDQ $0x01, Z1, Z0, Z2; VPCLMULQDQ $0x10, Z1, Z0, Z3; VPTERNLOGQ $0x96, Z2, Z3, Z12; \
	VPCLMULQDQ $0x11, Z1, Z0, Z2; VPXORQ Z2, Z13, Z13

#define NARROW_SUM \
	VEXTRACTI64X4 $1, Z11, Y2; VPXOR Y2, LOW, LOW; \
	VEXTRACTI64X4 $1, Z12, Y2; VPXOR Y2, MIDDLE, MIDDLE; \
	VEXTRACTI64X4 $1, Z13, Y2; VPXOR Y2, HIGH, HIGH

// FOLD is a step of Montgomery reduction, which removes the lowest 64 bits.
#define FOLD(from, to) \
	VPCLMULQDQ $0x00, Y1, from, Y2; \
	VPSHUFD    $0x4e, from, from; \
	VPXOR      from, to, to; \
	VPXOR      Y2, to, to

// REDUCE leaves the sum's value in X0.
#define REDUCE \
	VPBROADCASTQ polynomial<>(SB), Y1; \
	FOLD(LOW, MIDDLE); \
	FOLD(MIDDLE, HIGH); \
	VEXTRACTI128 $1, HIGH, X0; \
	VPXOR        X13, X0, X0

// HASH_BLOCK adds the block in X0 to the sum.
#define HASH_BLOCK \
	VPSHUFB X14, X0, X0; \
	VMOVDQU vectorGCM_powers(KEY)(POWER*1), X1; \
	MULTIPLY; \
	ADDQ    $16, POWER

// START takes the IV in SI, and the lengths of the AAD in CX and of the text in R10.
// It picks the first power so that the block of lengths gets the table's last.
#define START \
	VBROADCASTI128 reverse<>(SB), REVERSE; \
	VMOVQ          (SI), X0; \
	VPINSRD        $2, 8(SI), X0, X0; \
	MOVL           $0x01000000, DX; \
	VPINSRD        $3, DX, X0, X0; \
	VINSERTI128    $1, X0, Y0, COUNTER; \
	VPSHUFB        REVERSE, COUNTER, COUNTER; \
	VPADDD         steps<>(SB), COUNTER, COUNTER; \
	ENCRYPT(ONE); \
	VMOVDQA        X0, MASK; \
	CLEAR_SUM; \
	LEAQ           15(CX), POWER; \
	ANDQ           $-16, POWER; \
	LEAQ           31(POWER)(R10*1), POWER; \
	ANDQ           $-16, POWER; \
	NEGQ           POWER; \
	ANDQ           $(const_powersSize-1), POWER

// FINISH takes the lengths of the AAD in CX and of the text in R10, and leaves the
// whole tag in X0.
#define FINISH \
	VMOVQ   R10, X0; \
	VPINSRQ $1, CX, X0, X0; \
	VPSLLQ  $3, X0, X0; \
	VMOVDQU (vectorGCM_powers+const_powersSize-16)(KEY), X1; \
	MULTIPLY; \
	REDUCE; \
	VPSHUFB X14, X0, X0; \
	VPXOR   MASK, X0, X0

// WIPE clears the registers that have held round keys, key stream or multiples of H.
// Unlike VZEROALL, these idioms need no execution unit.
#define WIPE \
	VPXOR X0, X0, X0; VPXOR X1, X1, X1; VPXOR X2, X2, X2; VPXOR X3, X3, X3; VPXOR X4, X4, X4; \
	VPXOR MASK, MASK, MASK; \
	CLEAR_SUM; \
	VZEROUPPER
