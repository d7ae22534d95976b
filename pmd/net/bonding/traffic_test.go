package bonding_test

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/bonding"
	_ "github.com/gopmd/gopmd/pmd/net/null"
)

// homes sends a packet of each of many flows, and returns the member that each left by.
func (l *lab) homes() map[int]int {
	const count = 240
	l.bond.send(flows(count, count)...)
	homes := map[int]int{}
	for i, peer := range l.peers {
		for _, frame := range peer.drain() {
			homes[field(frame, flowAt)] = i
		}
	}
	if len(homes) != count {
		l.bond.t.Fatalf("%d of %d flows arrived", len(homes), count)
	}
	return homes
}

func TestOnlyADeadMembersFlowsMove(t *testing.T) {
	// With the delay, only the member's refusal can tell the queue.
	for _, delay := range []time.Duration{0, time.Hour} {
		l := newLab(t, 3, bonding.Options{Mode: bonding.Balance, Policy: bonding.L34, DownDelay: delay}, false)
		before, shares := l.homes(), [3]int{}
		testenv.Must(t, l.members[1].SetLinkUp(false))
		if delay == 0 {
			awaitActive(t, l.rt, l.bond.Port, "+-+")
		}
		for flow, home := range l.homes() {
			if shares[before[flow]]++; home == 1 || before[flow] != 1 && home != before[flow] {
				t.Fatalf("flow %d moved from member %d to %d", flow, before[flow], home)
			}
		}
		if slices.Min(shares[:]) < 60 {
			t.Errorf("the members' shares are %v", shares)
		}
		testenv.Must(t, l.members[1].SetLinkUp(true))
		if awaitActive(t, l.rt, l.bond.Port, "+++"); !maps.Equal(l.homes(), before) {
			t.Error("the flows did not return")
		}
		if s := l.bond.Stats(); s.TxPackets != 720 || len(s.Drops) > 0 {
			t.Errorf("counters %+v", s)
		}
	}
}

func TestFullMemberKeepsFlowsInOrder(t *testing.T) {
	for _, captured := range []bool{false, true} {
		const count = 2000
		l := newLab(t, 3, bonding.Options{Mode: bonding.Balance, Policy: bonding.L34}, false)
		var mirror *ethdev.Mirror
		if captured {
			var err error
			mirror, err = l.bond.Mirror(ethdev.MirrorConfig{Tx: true, BufferSize: 4 << 20})
			testenv.Must(t, err)
		}
		waiting, last, arrived := l.bond.packets(flows(count, 20)...), map[int]int{}, 0
		for turn := 0; arrived < count; turn++ {
			waiting = waiting[l.bond.tx.Send(waiting):]
			for _, frame := range l.peers[turn%3].drain() {
				flow, number := field(frame, flowAt), field(frame, numberAt)
				if number != flow+20*last[flow] {
					t.Fatalf("packet %d came in place %d of flow %d", number, last[flow], flow)
				}
				last[flow], arrived = last[flow]+1, arrived+1
			}
			if turn > count {
				t.Fatalf("only %d packets arrived", arrived)
			}
		}
		if s := l.bond.Stats(); s.TxPackets != count || s.TxBytes != 60*count || len(s.Drops) > 0 {
			t.Errorf("counters %+v", s)
		}
		if captured {
			n := 0
			for p := range mirror.Drain() {
				if n++; field(p.Data, numberAt) != n-1 {
					t.Fatalf("the capture has packet %d in place %d", field(p.Data, numberAt), n-1)
				}
			}
			if n != count {
				t.Errorf("the capture has %d packets", n)
			}
		}
	}
}

func TestDropsAreCountedOnce(t *testing.T) {
	l := newLab(t, 2, bonding.Options{Mode: bonding.ActiveBackup}, false)
	l.bond.tx.SendOrDrop(l.bond.packets(flows(300, 1)...))
	// The member drops what the bond, whose MTU is behind, may let through.
	testenv.Must(t, l.members[0].SetMTU(100))
	l.bond.send(make([]byte, 200))
	l.peers[0].send(append(datagram(broadcast, 0, 0), make([]byte, 200)...))
	l.bond.drain()
	l.members[0].ResetStats()
	testenv.Must(t, l.members[0].SetLinkUp(false), l.members[1].SetLinkUp(false))
	l.bond.tx.SendOrDrop(l.bond.packets(flows(5, 1)...))
	want := map[ethdev.DropReason]uint64{ethdev.TxFull: 44, ethdev.TxTooLong: 1, ethdev.RxTooLong: 1, ethdev.TxLinkDown: 5}
	if s := l.bond.Stats(); s.TxPackets != 256 || !maps.Equal(s.Drops, want) {
		t.Errorf("counters %+v", s)
	}
	testenv.Eventually(t, "the link is down", func() bool { return !l.bond.Link().Up })
	testenv.WantText(t, l.bond.Link().Reason, l.members[0].Name(), l.members[1].Name())
	if err := l.bond.tx.Err(); err != nil {
		t.Errorf("links that are down gave %v", err)
	}
	testenv.Must(t, l.members[0].Close(), l.members[1].Close())
	l.bond.drain()
	testenv.WantError(t, l.bond.rx.Err(), "closed")
}

func TestActiveBackup(t *testing.T) {
	for _, withPrimary := range []bool{false, true} {
		l := newLab(t, 2, bonding.Options{Mode: bonding.ActiveBackup}, withPrimary)
		mac := l.bond.MAC()
		flood := func() int {
			for _, peer := range l.peers {
				peer.send(datagram(broadcast, 0, 0), datagram(mac, 0, 0))
			}
			return len(l.bond.drain())
		}
		if n := flood(); n != 2 || l.bond.DeviceCounters()["rx_unused_member"] != 2 {
			t.Fatalf("%d of 2 flooded packets arrived; counters %v", n, l.bond.DeviceCounters())
		}
		tagged := l.bond.packets(datagram(broadcast, 0, 0))
		tagged[0].SetVLAN(mbuf.VLAN{TPID: 0x8100, TCI: 0xe123})
		l.bond.tx.SendOrDrop(tagged)
		l.bond.send(slices.Insert(datagram(broadcast, 0, 0), 12, 0x81, 0, 0, 7))
		l.peers[0].drain()

		// The program does nothing meanwhile.
		expectAnnouncements := func(peer *end) {
			var got [][]byte
			testenv.Eventually(t, "announcements come", func() bool { got = append(got, peer.drain()...); return len(got) >= 3 })
			for i, tag := range []string{"", "81000007", "81000123"} {
				if want := fmt.Sprintf("ffffffffffff%x%s80350001080006040003", mac[:], tag); fmt.Sprintf("%x", got[i][:len(want)/2]) != want {
					t.Errorf("announcement %x, want %s", got[i], want)
				}
			}
		}
		testenv.Must(t, l.members[0].SetLinkUp(false))
		expectAnnouncements(l.peers[1])
		testenv.Must(t, l.members[0].SetLinkUp(true))
		if withPrimary {
			expectAnnouncements(l.peers[0])
		} else {
			testenv.Eventually(t, "the first is a backup", func() bool { return bonding.Members(l.rt, l.bond.Port)[0].Reason == "it is a backup" })
		}
		testenv.Eventually(t, "the duplicates end", func() bool { return flood() == 2 })
		// A reading is low while an announcement is on its way.
		testenv.Eventually(t, "only the program's packets count", func() bool { return l.bond.Stats().TxPackets == 2 })
	}
}

func TestDelays(t *testing.T) {
	l := newLab(t, 2, bonding.Options{Mode: bonding.ActiveBackup, UpDelay: time.Hour, DownDelay: 30 * time.Millisecond}, true)
	start := time.Now()
	testenv.Must(t, l.members[0].SetLinkUp(false))
	l.bond.send(datagram(broadcast, 0, 7))
	if !slices.ContainsFunc(l.peers[1].drain(), func(frame []byte) bool { return bytes.Equal(frame, datagram(broadcast, 0, 7)) }) {
		t.Error("the backup did not take what the dead member refused")
	}
	if awaitActive(t, l.rt, l.bond.Port, "-+"); time.Since(start) < 30*time.Millisecond {
		t.Error("the bond moved before the delay")
	}
	testenv.Must(t, l.members[0].SetLinkUp(true))
	testenv.Eventually(t, "the primary waits", func() bool {
		return bonding.Members(l.rt, l.bond.Port)[0].Reason == "its link has only just come up"
	})
	testenv.Must(t, l.members[1].SetLinkUp(false))
	awaitActive(t, l.rt, l.bond.Port, "+-")
}

func TestLACPSurvivesAFloodThatNobodyReceives(t *testing.T) {
	testenv.Slow(t, "it outlasts LACP's timeout")
	rt := porttest.Runtime(t)
	near, far := cables(t, rt, 2, ethdev.Config{Depth: 256, ExtraBuffers: 8192})
	o := bonding.Options{Mode: bonding.LACP, FastLACP: true, Policy: bonding.L34}
	busy, idle := lease(t, bondOf(t, rt, o, near)), lease(t, bondOf(t, rt, o, far))
	testenv.Must(t, idle.SetPromiscuous(true))
	awaitActive(t, rt, busy.Port, "++")
	awaitActive(t, rt, idle.Port, "++")
	testenv.Eventually(t, "both links have carried seven LACPDUs each way", func() bool {
		busy.tx.SendOrDrop(busy.packets(flows(1000, 50)...)) // more than the rings hold
		return min(busy.DeviceCounters()["rx_lacp"], idle.DeviceCounters()["rx_lacp"]) >= 2*7
	})
	for _, m := range append(bonding.Members(rt, busy.Port), bonding.Members(rt, idle.Port)...) {
		if !m.Active || m.Partner != busy.MAC() && m.Partner != idle.MAC() {
			t.Errorf("member %+v", m)
		}
	}
	testenv.Eventually(t, "every packet is received or counted", func() bool {
		idle.drain()
		return busy.Stats().TxPackets == idle.Stats().RxPackets+idle.Stats().RxMissed
	})
	if s := idle.Stats(); s.RxPackets == 0 || s.RxMissed == 0 || busy.Stats().Drops[ethdev.TxLinkDown] > 0 {
		t.Errorf("counters %+v and %+v", s, busy.Stats())
	}
	testenv.Must(t, idle.Close())
	awaitActive(t, rt, busy.Port, "--")
}

func BenchmarkForward(b *testing.B) {
	for _, keys := range []string{"", "mode=1", "mode=2", "mode=2,xmit_policy=l34"} {
		b.Run(cmp.Or(keys, "no bond"), func(b *testing.B) {
			devices := []string{"net_null0,no-clear=1", "net_null1,no-rx=1"}
			if keys != "" {
				devices = append(devices, "net_bonding0,member=net_null0,member=net_null1,"+keys)
			}
			ports, err := ethdev.OpenAll(porttest.Runtime(b, devices...), ethdev.Config{})
			testenv.Must(b, err)
			testenv.Must(b, ports[0].SetPromiscuous(true))
			e, burst := lease(b, ports[0]), make([]mbuf.Buf, 32)
			e.send(flows(len(burst), len(burst))...) // the buffers keep these headers
			for b.Loop() {
				e.tx.SendOrDrop(burst[:e.rx.Receive(burst)])
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(burst)), "ns/packet")
		})
	}
}
