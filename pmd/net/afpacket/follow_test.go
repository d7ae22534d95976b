package afpacket_test

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// awaitLink waits for a link that is down for a reason, or up if that is empty.
func (r *rig) awaitLink(e end, reason string) {
	r.Helper()
	testenv.Eventually(r, "a link with the reason "+reason, func() bool {
		link := e.Link()
		return link.Up == (reason == "") && strings.Contains(link.Reason, reason)
	})
}

func TestRaisedMTUTakesEffectUnobserved(t *testing.T) {
	r := newRigWith(t, 1500, mbuf.PoolConfig{})
	a, b := r.open("iface=a", 1), r.open("iface=b", 1)
	testenv.Must(t, r.net.SetMTU("a", 65535), r.net.SetMTU("b", 65535))
	testenv.Eventually(t, "a frame of the new size crosses", func() bool {
		r.send(a, frame(65549, 1))
		frames := porttest.Receive(b.rx[0], r.cache)
		return len(frames) > 0 && len(frames[0]) == 65549
	})
}

func TestNothingCountsAsSentWhileTheLinkIsDown(t *testing.T) {
	r := newRig(t)
	a, b := r.open("iface=a", 1), r.open("iface=b", 1)
	for name, reason := range map[string]string{"a": "is down", "b": "no carrier"} {
		testenv.Must(t, r.net.SetUp(name, false))
		r.awaitLink(a, reason)
		a.ResetStats()
		r.send(a, frame(60, 1), frame(3000, 1))
		if stats := a.Stats(); stats.TxPackets != 0 || stats.Drops[ethdev.TxLinkDown] != 2 || a.tx.Err() != nil {
			t.Errorf("%s: got %+v and %v", reason, stats, a.tx.Err())
		}
		testenv.Must(t, r.net.SetUp(name, true))
		r.awaitLink(a, "")
		r.send(a, frame(60, 2))
		r.expect(b.rx[0], frame(60, 2))
	}
}

func TestLostInterfaceEndsTheQueuesAfterItsLastFrames(t *testing.T) {
	for name, lose := range map[string]func(*rig) error{
		"deleted": func(r *rig) error { return r.net.Delete("b") },
		"moved away and back": func(r *rig) error {
			away := netlab.ForTest(r)
			return errors.Join(r.net.Move("b", away), away.Move("b", r.net))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a, b := r.open("iface=a", 1), r.open("iface=b", 1)
			testenv.Must(t, b.SetPromiscuous(true))
			r.send(a, frame(60, 1), frame(3000, 2))
			testenv.Must(t, lose(r))
			r.awaitLink(b, "deleted")
			r.expect(b.rx[0], frame(60, 1), frame(3000, 2))
			r.send(b, frame(60, 3))
			if len(porttest.Receive(b.rx[0], r.cache)) != 0 || !errors.Is(b.rx[0].Err(), unix.ENODEV) || !errors.Is(b.tx.Err(), unix.ENODEV) {
				t.Errorf("the queues gave %v and %v", b.rx[0].Err(), b.tx.Err())
			}
			testenv.Must(t, b.Close())
		})
	}
}
