package table_test

import (
	"fmt"
	"log"
	"net/netip"
	"time"

	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/table"
)

func ExampleFlows() {
	flows, err := table.NewFlows[table.FlowKey, int](table.FlowConfig{Capacity: 1000, Timeout: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	var clock table.Clock
	now := clock.Now() // once for each burst

	// A worker gets the key from table.FlowKeyOf(b.Bytes()).
	key := table.FlowKeyFrom(packet.ProtocolUDP, netip.MustParseAddrPort("192.0.2.1:4000"), netip.MustParseAddrPort("192.0.2.2:53"))
	for range 3 {
		if packets := flows.Lookup(key, now); packets != nil {
			*packets++
		} else if _, err := flows.Insert(key, 1, now); err != nil {
			fmt.Println("not counted:", err)
		}
	}

	flows.Expire(now+time.Minute, 32, func(key table.FlowKey, packets int) {
		fmt.Println(key, "had", packets, "packets")
	})
	// Output: 192.0.2.1:4000 > 192.0.2.2:53 protocol 17 had 3 packets
}
