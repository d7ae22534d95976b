package tap_test

import (
	"context"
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

// Opened by name, a port has its keys checked before anything is asked of Linux.
func Example_keys() {
	err := eal.Main([]string{"--vdev", "net_tap0,interface=eth1"}, func(_ context.Context, rt *eal.Runtime, _ []string) error {
		_, err := ethdev.OpenAll(rt, ethdev.Config{})
		return err
	})
	fmt.Println(err)
	// Output:
	// net_tap0: unknown key "interface"; the known keys are: iface, mac, persist, remote
}
