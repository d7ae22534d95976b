package afxdp_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/afxdp"
)

// This takes the UDP datagrams for port 9000 from eth1 and prints their
// lengths. Linux goes on answering ARP, ping and SSH.
func Example() {
	rt, err := eal.Init(eal.Config{CPUs: []int{0}})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{})
	if err != nil {
		log.Fatal(err)
	}
	port, err := afxdp.Open(rt, afxdp.Options{
		Interface: "eth1",
		Filter:    afxdp.Filter{Protocols: []packet.Protocol{packet.ProtocolUDP}, Ports: []afxdp.PortRange{{First: 9000}}},
	}, ethdev.Config{Pool: pool})
	if err != nil {
		log.Fatal(err)
	}
	err = rt.Run(context.Background(), func(w *eal.Worker) error {
		rx, _, err := port.Queues(w)
		for burst := make([]mbuf.Buf, 32); err == nil && w.Running(); {
			for _, b := range burst[:rx.Receive(burst)] {
				log.Println(b.Len())
				w.Cache(pool).Free(b)
			}
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}

// Opened by name, a port has its keys checked before anything is asked of Linux.
func Example_keys() {
	err := eal.Main([]string{"--vdev", "net_af_xdp0,interface=eth1"}, func(_ context.Context, rt *eal.Runtime, _ []string) error {
		_, err := ethdev.OpenAll(rt, ethdev.Config{})
		return err
	})
	fmt.Println(err)
	// Output:
	// net_af_xdp0: unknown key "interface"; the known keys are: busy_budget, coalesce_usecs, dp_path, filter_ethertype, filter_port, filter_proto, force_copy, iface, ignore_vlan, mode, queue_count, shared_umem, start_queue, use_pinned_map
}
