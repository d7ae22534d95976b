package hugepage_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/hugepage"
)

func Example() {
	memory, err := hugepage.New(hugepage.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer memory.Close()

	block, err := memory.Alloc(64<<10, hugepage.Options{Align: 4096})
	if err != nil {
		log.Fatal(err)
	}

	copy(block.Bytes(), "descriptors")
	fmt.Printf("%d bytes, which a device finds at %#x\n", block.Size(), block.IOVA(0))
	if err := block.Free(); err != nil {
		log.Fatal(err)
	}
	// Output: 65536 bytes, which a device finds at 0x100000000
}
