package ring_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/ring"
)

func Example() {
	r, err := ring.New[string](ring.Config{Size: 3})
	if err != nil {
		log.Fatal(err)
	}
	words := []string{"a", "b", "c", "d"}
	fmt.Println(r.EnqueueBulk(words))  // all or nothing
	fmt.Println(r.EnqueueBurst(words)) // as many as fit

	burst := make([]string, 32)
	n := r.DequeueBurst(burst)
	fmt.Println(burst[:n])
	// Output:
	// false
	// 3
	// [a b c]
}

func ExampleReservation() {
	r, err := ring.New[byte](ring.Config{Size: 64})
	if err != nil {
		log.Fatal(err)
	}
	// Write straight into the ring, and commit only what was written.
	free := r.ReserveEnqueue(32)
	const text = "hello"
	n := copy(free.First, text)
	n += copy(free.Second, text[n:])
	free.Commit(n)

	// Look at everything, but take two.
	used := r.ReserveDequeue(32)
	fmt.Printf("%s%s\n", used.First, used.Second)
	used.Commit(2)
	fmt.Println(r.Len())
	// Output:
	// hello
	// 3
}
