package host_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal/host"
)

func Example() {
	var h host.Host = host.Linux{}
	name, err := host.ReadText(h, "/proc/sys/kernel/ostype")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(name)
	// Output: Linux
}
