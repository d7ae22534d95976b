package bonding_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/pmd/net/bonding"
)

func ExampleOpen() {
	rt, err := eal.Init(eal.Config{Devices: []string{"net_null0", "net_null1"}, Memory: hugepage.Config{Policy: hugepage.Never}})
	if err != nil {
		log.Fatal(err)
	}
	members, err := ethdev.OpenAll(rt, ethdev.Config{})
	if err != nil {
		log.Fatal(err)
	}
	bond, err := bonding.Open(rt, bonding.Options{Mode: bonding.ActiveBackup, Members: members}, ethdev.Config{})
	if err != nil {
		log.Fatal(err)
	}
	for _, m := range bonding.Members(rt, bond) {
		fmt.Println(m.Port.Name(), m.Active)
	}
	fmt.Println(rt.Close())
	// Output:
	// net_null0 true
	// net_null1 false
	// <nil>
}
