#include "go_asm.h"
#include "textflag.h"

// ROOT_INDEX puts the first 24 bits of address DX in R8.
#define ROOT_INDEX \
	MOVL   (SI)(DX*4), R8 \
	BSWAPL R8             \
	SHRL   $8, R8

// NODE_INDEX turns the node number in R8 into the index of address DX's entry.
#define NODE_INDEX \
	MOVBLZX 3(SI)(DX*4), R9 \
	SHLL    $8, R8          \
	ORL     R9, R8

// It asks for every root entry before it reads one, and for a node's entry as
// soon as it sees the link. On x86 a plain load is an atomic one.
TEXT ·lookupIPv4Root24(SB), NOSPLIT, $0-72
	MOVQ entries_base+0(FP), AX
	MOVQ addrs_base+24(FP), SI
	MOVQ addrs_len+32(FP), CX
	MOVQ hops_base+48(FP), DI
	XORL BX, BX // a bit for each address that met a link
	XORL DX, DX

ask:
	ROOT_INDEX
	PREFETCHT0 (AX)(R8*4)
	INCQ       DX
	CMPQ       DX, CX
	JB         ask
	XORL       DX, DX

root:
	ROOT_INDEX
	MOVL (AX)(R8*4), R9
	MOVL R9, R8
	SHRL $8, R8
	DECL R8
	MOVL R8, (DI)(DX*4)
	CMPB R9, $const_linkLength
	JEQ  link

next:
	INCQ DX
	CMPQ DX, CX
	JB   root

node:
	BSFQ BX, DX
	JZ   done
	BTRQ DX, BX
	MOVL (DI)(DX*4), R8
	NODE_INDEX
	MOVL (AX)(R8*4), R8
	SHRL $8, R8
	DECL R8
	MOVL R8, (DI)(DX*4)
	JMP  node

done:
	RET

link:
	BTSQ       DX, BX
	NODE_INDEX
	PREFETCHT0 (AX)(R8*4)
	JMP        next

// It asks for every word of the digest before it reads one. An address that its
// word does not answer keeps, in its hop, the index of the entry that it needs,
// which is asked for at once and read last. On x86 a plain load is an atomic one.
TEXT ·lookupDigest(SB), NOSPLIT, $0-80
	MOVQ entries+0(FP), AX
	MOVQ d_base+8(FP), R12
	MOVQ addrs_base+32(FP), SI
	MOVQ addrs_len+40(FP), CX
	MOVQ hops_base+56(FP), DI
	XORL R13, R13 // a bit for each address that waits for an entry
	XORL DX, DX

ask:
	MOVL       (SI)(DX*4), R8
	BSWAPL     R8
	SHRL       $11, R8
	PREFETCHT0 (R12)(R8*8)
	INCQ       DX
	CMPQ       DX, CX
	JB         ask
	XORL       DX, DX

word:
	ROOT_INDEX
	MOVL    R8, R10
	SHRL    $3, R10
	MOVQ    (R12)(R10*8), R9
	MOVL    R8, R11
	ANDL    $7, R11
	MOVQ    R9, R10
	SHRQ    $32, R10
	MOVL    R9, BX
	XORL    R10, BX
	BTL     R11, R9
	CMOVLCS R9, R10
	SHRL    $8, R10
	DECL    R10
	BTL     R11, BX
	JCC     unanswered

next:
	MOVL R10, (DI)(DX*4)
	INCQ DX
	CMPQ DX, CX
	JB   word

round:
	MOVQ  R13, BX
	XORL  R13, R13
	TESTQ BX, BX
	JNZ   entry
	RET

entry:
	BSFQ BX, DX
	JZ   round
	BTRQ DX, BX
	MOVL (DI)(DX*4), R8
	MOVL (AX)(R8*4), R9
	MOVL R9, R10
	SHRL $8, R10
	DECL R10
	CMPB R9, $const_linkLength
	JNE  leaf
	SHLL $8, R10
	MOVB 3(SI)(DX*4), R10
	PREFETCHT0 (AX)(R10*4)
	BTSQ DX, R13

leaf:
	MOVL R10, (DI)(DX*4)
	JMP  entry

unanswered:
	SHLL       $8, R10
	MOVB       3(SI)(DX*4), R10 // in the node, if the word holds a link
	BTL        R11, R9
	CMOVLCC    R8, R10          // or else in the root
	PREFETCHT0 (AX)(R10*4)
	BTSQ       DX, R13
	JMP        next

// The frame lists the addresses that have not reached a leaf: for each, the
// index of the entry that it needs next, and its place in the group. An entry is
// prefetched a whole level before it is read, and no branch depends on a single
// one. On x86 a plain load is an atomic one.
TEXT ·descend(SB), 0, $512-56
	MOVQ entries+0(FP), AX
	MOVQ rootBytes+8(FP), R12 // the depth
	MOVQ addrs+16(FP), SI
	MOVQ addrSize+24(FP), R13
	MOVQ hops_base+32(FP), DI
	MOVQ hops_len+40(FP), R10 // the list's length
	MOVL R12, CX
	SHLL $3, CX
	NEGL CX                   // as a shift, 32 less the root's bits
	MOVQ SI, BX
	XORL DX, DX

root:
	MOVL       (BX), R8
	BSWAPL     R8
	SHRL       CX, R8
	PREFETCHT0 (AX)(R8*4)
	MOVL       R8, (SP)(DX*8)
	MOVL       DX, 4(SP)(DX*8)
	ADDQ       R13, BX
	INCL       DX
	CMPL       DX, R10
	JB         root

level:
	LEAQ -1(R13), BX
	ANDQ R12, BX     // past the last byte there are no links, so any byte will do
	ADDQ SI, BX
	XORL DX, DX      // the next to read
	XORL R11, R11    // how many go on

entry:
	MOVL       (SP)(DX*8), R8
	MOVL       4(SP)(DX*8), CX
	MOVL       (AX)(R8*4), R9
	MOVBLZX    R9, R14
	SHRL       $8, R9
	DECL       R9
	MOVL       R9, (DI)(CX*4)
	MOVL       CX, 4(SP)(R11*8)
	IMULL      R13, CX
	MOVBLZX    (BX)(CX*1), CX
	SHLL       $8, R9
	ORL        CX, R9
	CMPL       R14, $const_linkLength
	CMOVLCS    R8, R9                 // a leaf asks again for the line that it is in
	PREFETCHT0 (AX)(R9*4)
	MOVL       R9, (SP)(R11*8)
	SBBL       $-1, R11               // adds one for a link
	INCL       DX
	CMPL       DX, R10
	JB         entry

	INCL  R12
	MOVL  R11, R10
	TESTL R10, R10
	JNZ   level
	RET
