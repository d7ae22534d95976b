package linux_test

import (
	"context"
	"net"
	"net/netip"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/afpacket"
)

const dialedPort, servedPort = 80, 7000

// nat hides the left host's address, and moves the server's port.
type nat struct {
	inside, outside     netip.Addr
	unfinished, refused int
}

func (n *nat) translate(b mbuf.Buf, outbound bool) {
	// Of this test's traffic, only TCP has its checksum 16 bytes into its header.
	if _, offset, unfinished := b.UnfinishedChecksum(); !unfinished || offset != 16 {
		return
	}
	n.unfinished++
	var ok bool
	if outbound {
		ok = packet.RewriteSource(b, n.outside) && packet.RewriteDestinationPort(b, servedPort)
	} else {
		ok = packet.RewriteDestination(b, n.inside) && packet.RewriteSourcePort(b, dialedPort)
	}
	if !ok {
		n.refused++
	}
}

func (n *nat) run(ctx context.Context, w *eal.Worker, ports [2]*ethdev.Port) (err error) {
	var rx [2]*ethdev.RxQueue
	var tx [2]*ethdev.TxQueue
	for i, port := range ports {
		if rx[i], tx[i], err = port.Queues(w); err != nil {
			return err
		}
	}
	sleeper, err := ethdev.NewSleeper(ctx, rx[:]...)
	if err != nil {
		return err
	}
	defer sleeper.Close()
	for burst := make([]mbuf.Buf, 32); w.Running(); {
		moved := 0
		for i := range rx {
			received := burst[:rx[i].Receive(burst)]
			for _, b := range received {
				n.translate(b, i == 0)
			}
			moved += tx[1-i].SendOrDrop(received)
		}
		sleeper.Polled(moved)
	}
	return nil
}

func TestNATOnUnfinishedChecksums(t *testing.T) {
	for _, c := range []struct{ name, inside, outside, server string }{
		{"IPv4", netlab.LeftIPv4, "192.0.2.101/24", netlab.RightIPv4},
		{"IPv6", netlab.LeftIPv6, "2001:db8::abcd:101/64", netlab.RightIPv6},
	} {
		t.Run(c.name, func(t *testing.T) {
			line := netlab.LineForTest(t, netlab.VethOptions{})
			testenv.Must(t, line.Left.AddAddress("eth", c.outside)) // to answer neighbour discovery
			// Linux trusts a checksum that is still unfinished. Finished on the way out, it is verified.
			turnOff(t, line.Middle, "left", "tx")
			turnOff(t, line.Middle, "right", "tx")

			rt, err := eal.Init(eal.Config{Memory: hugepage.Config{Policy: hugepage.Never}})
			testenv.Must(t, err)
			defer rt.Close()
			pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{})
			testenv.Must(t, err)
			var ports [2]*ethdev.Port
			for i, name := range []string{"left", "right"} {
				testenv.Must(t, line.Middle.Do(func() (err error) {
					ports[i], err = afpacket.Open(rt, afpacket.Options{Interface: name}, ethdev.Config{Pool: pool})
					return err
				}))
			}
			n := &nat{inside: netip.MustParseAddr(c.inside), outside: netip.MustParsePrefix(c.outside).Addr()}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			done := make(chan error, 1)
			go func() {
				done <- rt.Run(ctx, func(w *eal.Worker) error {
					if w.Index() > 0 {
						return nil
					}
					return n.run(ctx, w, ports)
				})
			}()

			server := netip.MustParseAddr(c.server)
			seen := netlab.EchoStream(t, line, netip.AddrPortFrom(server, dialedPort).String(), netip.AddrPortFrom(server, servedPort).String(),
				&net.Dialer{LocalAddr: &net.TCPAddr{IP: n.inside.AsSlice()}}, netlab.StreamLen)
			cancel()
			testenv.Must(t, <-done)
			if !seen.(*net.TCPAddr).IP.Equal(n.outside.AsSlice()) || n.unfinished == 0 || n.refused != 0 {
				t.Errorf("the server saw %v through %+v", seen, n)
			}
		})
	}
}
