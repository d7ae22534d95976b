package ethdev_test

import (
	"fmt"
	"log"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
)

// discarder is the least that a driver can be. It is its own Receiver and Sender.
type discarder struct{}

func (discarder) Info() ethdev.Info              { return ethdev.Info{MTU: 1500, MaxMTU: 1500} }
func (discarder) Link() ethdev.Link              { return ethdev.Link{Up: true} }
func (s discarder) Receiver(int) ethdev.Receiver { return s }
func (s discarder) Sender(int) ethdev.Sender     { return s }
func (discarder) Stop() error                    { return nil }
func (discarder) Close() error                   { return nil }

func (discarder) Receive(*ethdev.Queue, []mbuf.Buf) (n, bytes int) { return 0, 0 }

func (discarder) Send(q *ethdev.Queue, bufs []mbuf.Buf) int {
	q.Cache().Free(bufs...)
	return len(bufs)
}

// A driver for a port that receives nothing and discards what is sent. To be opened
// by name, it would call NewPort from the Open function that it gives to Register.
func ExampleNewPort() {
	rt, err := eal.Init(eal.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 256})
	if err != nil {
		log.Fatal(err)
	}
	port, err := ethdev.NewPort(rt, "net_sink", "", ethdev.Config{Pool: pool}, func(ethdev.Setup) (ethdev.Backend, error) {
		return discarder{}, nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(port.Name(), port.Driver(), port.Link().Up)
	fmt.Println(port.SetRSS(ethdev.RSS{}))
	// Output:
	// net_sink0 net_sink true
	// net_sink0: net_sink cannot spread packets by RSS: unsupported operation
}
