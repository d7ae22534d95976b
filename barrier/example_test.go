package barrier_test

import (
	"encoding/binary"
	"fmt"
	"log"

	"github.com/gopmd/gopmd/barrier"
)

// A producer fills slots, then publishes how many.
func Example() {
	var slots [4]string
	var filled uint32
	go func() {
		slots[0], slots[1] = "first", "second"
		barrier.StoreRelease32(&filled, 2) // pairs with the LoadAcquire32 below
	}()

	for barrier.LoadAcquire32(&filled) < 2 {
		barrier.Pause()
	}
	fmt.Println(slots[:2])
	// Output: [first second]
}

func ExampleRegion() {
	bar := make([]byte, 4096) // A driver maps a PCI BAR instead.
	registers, err := barrier.NewRegion(bar, binary.BigEndian)
	if err != nil {
		log.Fatal(err)
	}
	const tailRegister = 0x18
	registers.Doorbell32(tailRegister, 32) // The device sees the descriptors before the new tail.
}
