package afxdp

import (
	"context"
	"os/exec"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/netdev"
)

func tagged(tag string, seed int) []byte { return slices.Insert(frame(100, seed), 12, []byte(tag)...) }

func features(t *testing.T, n *netlab.Namespace, name string) (on []string) {
	t.Helper()
	testenv.Must(t, n.WithLink(name, func(link netlink.Link) error {
		return n.Do(func() (err error) {
			on, err = netdev.Features(link.Attrs().Index)
			return err
		})
	}))
	return on
}

// inhabit gives a namespace a process, as a container has.
func inhabit(t *testing.T, n *netlab.Namespace) {
	p, err := n.Start(exec.Command("sleep", "600"))
	testenv.Must(t, err)
	t.Cleanup(func() { _ = p.Stop() }) // it ends by a signal
}

// forward joins two ports of a Line's middle until the test ends.
func forward(t *testing.T, line netlab.Line, keys string) {
	l := labIn(t, line.Middle, hugepage.Never)
	ends := [2]*end{l.open("left"+keys, ethdev.Config{}), l.open("right"+keys, ethdev.Config{})}
	ctx, cancel := context.WithCancel(context.Background())
	sleeper, err := ethdev.NewSleeper(ctx, ends[0].rx[0], ends[1].rx[0])
	l.must(err)
	done := make(chan struct{})
	t.Cleanup(func() {
		cancel()
		<-done
		for _, e := range ends {
			if s := e.Stats(); s.RxErrors != 0 {
				t.Errorf("%s: %+v", e.Name(), s)
			}
		}
	})
	go func() {
		defer close(done)
		defer sleeper.Close()
		for burst := make([]mbuf.Buf, 32); ctx.Err() == nil; {
			moved := 0
			for i, from := range ends {
				moved += ends[1-i].tx[0].SendOrDrop(burst[:from.rx[0].Receive(burst)])
			}
			sleeper.Polled(moved)
		}
	}()
}

// A bridge holds a frame's tag beside it, and hands it so to a veth.
func TestTagsAreKept(t *testing.T) {
	for _, keys := range []string{"b", "b,mode=skb", "b,filter_ethertype=0x88b5"} {
		t.Run(keys, func(t *testing.T) {
			l := newLab(t, netlab.VethOptions{})
			l.addPair("c", "d")
			bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "bridge", TxQLen: -1}, MulticastSnooping: new(false)}
			join := func(link netlink.Link) error { return l.net.Netlink.LinkSetMaster(link, bridge) }
			l.must(l.net.Netlink.LinkAdd(bridge), l.net.WithLink("a", join), l.net.WithLink("d", join), l.net.SetUp("bridge", true))
			before := features(t, l.net, "a")
			b, c := l.open(keys, ethdev.Config{}), l.open("c", ethdev.Config{})
			l.must(l.net.WaitRunning("bridge"), l.net.WaitRunning("d"))
			for i, tag := range []string{"", "\x81\x00\xa0\x64", "\x81\x00\x00\x00", "\x88\xa8\x0f\xfe\x81\x00\x00\x07"} {
				c.send(0, tagged(tag, i))
				b.expect(0, tagged(tag, i))
			}
			if b.close(); !slices.Equal(features(t, l.net, "a"), before) {
				t.Errorf("the peer had %v, and is left with %v", before, features(t, l.net, "a"))
			}
			b = l.open("b,mode=skb,ignore_vlan", ethdev.Config{}) // shows that there was something to keep
			c.send(0, tagged("\x81\x00\x00\x64", 0))
			b.expect(0, tagged("", 0))
			_, err := l.try("bridge", ethdev.Config{})
			testenv.WantError(t, err, "lose VLAN tags", "ignore_vlan=1")
		})
	}
}

func TestPeerOutOfReach(t *testing.T) {
	l := labIn(t, netlab.LineForTest(t, netlab.VethOptions{}).Middle, hugepage.Never)
	_, err := l.try("left,mode=skb", ethdev.Config{})
	testenv.WantError(t, err, `"left"`, "lose VLAN tags", "not visible", "ignore_vlan=1")
	l.open("left,mode=skb,ignore_vlan=1", ethdev.Config{})
	testenv.WantText(t, l.log.String(), "tso off")
}
