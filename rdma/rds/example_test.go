package rds_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/rdma"
	"github.com/gopmd/gopmd/rdma/rds"
)

func ExampleParseAtomic() {
	// Add 1 to each of two 32-bit counters, eight bytes into a peer's memory.
	control, err := rds.Atomic{
		Op:       rdma.OpMaskedFetchAdd,
		Operands: rdma.Atomic{Add: 1<<32 | 1, NoCarryMask: 1 << 31},
		Remote:   rds.Cookie(0x1234).Add(8),
	}.AppendControl(nil)
	if err != nil {
		log.Fatal(err)
	}
	a, err := rds.ParseAtomic(control)
	fmt.Printf("%#x %#x %v\n", a.Remote.Key, a.Operands.Apply(a.Op, 0x1_ffffffff), err)
	// Output: 0x1234 0x200000000 <nil>
}
