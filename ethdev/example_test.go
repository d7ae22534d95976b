package ethdev_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/net/null" // links the driver
)

// Each worker sends one burst back where it came from. A forwarder would go on
// for as long as w.Running().
func Example() {
	rt, err := eal.Init(eal.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	port, err := ethdev.Open(rt, "net_null0,size=128", ethdev.Config{Queues: rt.Workers()})
	if err != nil {
		log.Fatal(err)
	}

	err = rt.Run(context.Background(), func(w *eal.Worker) error {
		rx, tx, err := port.Queues(w)
		if err != nil {
			return err
		}
		burst := make([]mbuf.Buf, 32)
		n := rx.Receive(burst)
		for _, b := range burst[:n] {
			packet.Ethernet(b.Bytes()).SwapAddresses()
		}
		tx.SendOrDrop(burst[:n])
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	stats := port.QueueStats(0)
	fmt.Println(stats.TxPackets, "packets,", stats.TxBytes, "bytes")
	// Output: 32 packets, 4096 bytes
}
