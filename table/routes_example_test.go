package table_test

import (
	"fmt"
	"log"
	"net/netip"

	"github.com/gopmd/gopmd/table"
)

func ExampleIPv4Routes() {
	// With workers, set Readers to their *eal.Runtime.
	routes, err := table.NewIPv4Routes(table.RouteConfig{Routes: 1000})
	if err != nil {
		log.Fatal(err)
	}
	defer routes.Close()
	for prefix, hop := range map[string]table.NextHop{"10.0.0.0/8": 1, "10.1.0.0/16": 2} {
		if err := routes.Add(netip.MustParsePrefix(prefix), hop); err != nil {
			log.Fatal(err)
		}
	}

	// From a packet, an address is ip.Destination().As4().
	addrs := [][4]byte{{10, 1, 2, 3}, {10, 9, 9, 9}, {192, 0, 2, 1}}
	hops := make([]table.NextHop, len(addrs))
	routes.LookupBurst(addrs, hops)
	fmt.Println(hops[0], hops[1], hops[2] == table.NoRoute)

	routes.Delete(netip.MustParsePrefix("10.1.0.0/16"))
	fmt.Println(routes.Lookup(addrs[0]))
	// Output:
	// 2 1 true
	// 1
}
