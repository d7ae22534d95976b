package tap_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/tap"
)

// This gives Linux an interface that leads to the program, which takes CAP_NET_ADMIN.
func Example() {
	rt, err := eal.Init(eal.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{})
	if err != nil {
		log.Fatal(err)
	}
	port, err := tap.Open(rt, tap.Options{Interface: "host0"}, ethdev.Config{Pool: pool, MTU: 9000})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("Linux accepts frames sent to", port.Info().MAC)
}
