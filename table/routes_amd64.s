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
