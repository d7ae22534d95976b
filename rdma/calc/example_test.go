package calc_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/rdma/calc"
)

func Example() {
	c := new(calc.Calculator) // or calc.Open(rt, "03:00.0", calc.Config{})
	peaks := make([]int16, 3)
	engine, err := calc.Apply(c, calc.Max, peaks, []int16{1, -5, 9}, []int16{4, -7, 2})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(peaks, "in", engine)
	// Output: [4 -5 9] in software
}

func ExampleCode() {
	code, err := new(calc.Calculator).NewCode(2, 2)
	if err != nil {
		log.Fatal(err)
	}
	shards := [][]byte{[]byte("poll"), []byte("mode"), make([]byte, 4), make([]byte, 4)}
	if _, err := code.Encode(shards); err != nil {
		log.Fatal(err)
	}
	shards[0], shards[1] = nil, nil
	if _, err := code.Reconstruct(shards); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", shards[:2])
	// Output: [poll mode]
}
