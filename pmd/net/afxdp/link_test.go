package afxdp

import (
	"context"
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/xsk"
)

func (e *end) offer(n int) {
	for range n / 2 {
		e.tx[0].SendOrDrop([]mbuf.Buf{pooltest.Packet(e.lab, e.cache, frame(60, 0)), pooltest.Packet(e.lab, e.cache, frame(70, 0))})
	}
}

func (e *end) awaitLink(up bool) {
	e.lab.Helper()
	testenv.Eventually(e.lab, "the link changes", func() bool { return e.Link().Up == up })
}

// loses checks that no packet counts as sent, and each as lost.
func (e *end) loses(when string) {
	e.lab.Helper()
	e.ResetStats()
	e.offer(1000)
	if s := e.Stats(); s.TxPackets != 0 || s.TxBytes != 0 || s.TxDropped != 1000 || s.Drops[ethdev.TxLinkDown] != 1000 {
		e.lab.Errorf("%s: %+v", when, s)
	}
}

func TestMTUIsFollowed(t *testing.T) {
	l := newLab(t, netlab.VethOptions{})
	a, b := l.open("a", ethdev.Config{}), l.open("b", ethdev.Config{})
	l.must(l.net.WithLink("a", setMTU(l, 3000)), l.net.WithLink("b", setMTU(l, 3000)))
	testenv.Eventually(t, "the MTU rises", func() bool { return a.Info().MTU == 3000 && b.Info().MTU == 3000 })
	a.send(0, frame(3014, 0))
	b.expect(0, frame(3014, 0))
}

func TestLinkTrouble(t *testing.T) {
	l := newLab(t, netlab.VethOptions{})
	a := l.open("a", ethdev.Config{})
	l.must(l.net.SetUp("b", false))
	a.awaitLink(false)
	a.loses("without a carrier")
	l.must(l.net.SetUp("a", false), l.net.SetUp("b", true))
	a.loses("while down")

	l.must(l.net.SetUp("a", true))
	b := l.open("b", ethdev.Config{})
	a.send(0, frame(80, 0))
	b.expect(0, frame(80, 0))

	l.must(a.SetPromiscuous(true), l.net.Delete("a"))
	a.awaitLink(false)
	a.loses("once deleted")
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	sleeper, err := ethdev.NewSleeper(ctx, a.rx[0])
	l.must(err)
	defer sleeper.Close()
	for burst := make([]mbuf.Buf, 1); ctx.Err() == nil && a.rx[0].Err() == nil; {
		sleeper.Polled(a.rx[0].Receive(burst))
	}
	if rx, tx := a.rx[0].Err(), a.tx[0].Err(); !errors.Is(rx, unix.ENODEV) || !errors.Is(tx, unix.ENODEV) {
		t.Errorf("the queues ended with %v and %v", rx, tx)
	}

	// The old sockets have a UMEM that the kernel no longer shares.
	l.addPair("a", "b")
	newA, newB := l.open("a,force_copy", ethdev.Config{}), l.open("b,force_copy", ethdev.Config{})
	newA.send(0, frame(60, 1))
	newB.expect(0, frame(60, 1))
}

// withWaitingPacket leaves a packet in the ring, as when the interface goes down before
// its event has come.
func withWaitingPacket(t *testing.T) (*lab, *end) {
	l := newLab(t, netlab.VethOptions{})
	a := l.open("a", ethdev.Config{})
	l.must(l.net.SetUp("a", false))
	a.awaitLink(false)
	s := a.device().sockets[0].sender
	b := pooltest.Packet(t, a.cache, frame(70, 0))
	s.add(xsk.Desc{Addr: uint64(b.Addr() - s.base), Len: 70}, b, 70)
	s.Tx.Produce(s.tail)
	a.tx[0].Send(nil)
	if s := a.Stats(); s.TxPackets+s.TxDropped != 0 {
		t.Errorf("while it waits: %+v", s)
	}
	return l, a
}

func TestWaitingPacketCountsAtTheEnd(t *testing.T) {
	for _, how := range []string{"Closed", "Restarted", "ClosedOnceUp"} {
		t.Run(how, func(t *testing.T) {
			l, a := withWaitingPacket(t)
			a.rx[0].Release()
			a.tx[0].Release()
			var sent uint64
			switch how {
			case "Restarted":
				l.must(a.Stop(), a.Start(t.Context(), ethdev.QueueConfig{}))
			case "ClosedOnceUp":
				l.must(l.net.SetUp("a", true), l.net.WaitRunning("a"))
				a.awaitLink(true)
				sent = 1
			}
			l.must(a.Close())
			if s := a.Stats(); s.TxPackets != sent || s.TxDropped != 1-sent {
				t.Errorf("%+v", s)
			}
		})
	}
}

func TestWaitingBurstCountsOnce(t *testing.T) {
	for name, carrier := range map[string]bool{"Sent": true, "Refused": false} {
		t.Run(name, func(t *testing.T) {
			l, a := withWaitingPacket(t)
			l.must(l.net.SetUp("b", carrier), l.net.SetUp("a", true))
			testenv.Eventually(t, "the receiver pushes it", func() bool {
				a.rx[0].Receive(make([]mbuf.Buf, 1))
				return a.Stats().TxPackets+a.Stats().TxDropped > 0
			})
			if s := a.Stats(); s.TxPackets+s.TxDropped != 1 || s.TxBytes != 70*s.TxPackets || (s.TxPackets == 1) != carrier {
				t.Errorf("afterwards: %+v", s)
			}
		})
	}
}
