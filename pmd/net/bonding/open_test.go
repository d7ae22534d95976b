package bonding_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/bonding"
)

func TestOpenAllUsesBondsAndNotTheirMembers(t *testing.T) {
	rt := porttest.Runtime(t, "net_ring0",
		"net_bonding0, Mode = Active-Backup ,slave=net_ring0,member=net_null0,primary=net_ring0,mac=02:00:00:00:00:01,socket_id=0,"+
			"agg_mode=count,xmit_policy=L23,up_delay=1,down_delay=1,lsc_poll_period_ms=10,lacp_rate=fast",
		"net_null1", "net_null0,no-rx=1", "eth_bonding1,mode=2,member=net_null2", "net_null2")
	ports, err := ethdev.OpenAll(rt, ethdev.Config{Queues: 2, Depth: 16384})
	testenv.Must(t, err)
	var got []string
	for _, port := range ports {
		got = append(got, fmt.Sprint(port.ID(), ":", port.Name()))
		for _, m := range bonding.Members(rt, port) {
			got = append(got, m.Port.Name())
		}
	}
	if want := "0:net_bonding0 net_ring0 net_null0 1:net_null1 2:eth_bonding1 net_null2"; strings.Join(got, " ") != want {
		t.Errorf("got %v, want %s", got, want)
	}
	if ports[0].MAC() != someMAC || ports[0].Pool().Size() < 2*16384 {
		t.Errorf("address %v, and %d buffers", ports[0].MAC(), ports[0].Pool().Size())
	}
	if testenv.Must(t, ports[0].Close(), ports[2].Close()); len(ethdev.Ports(rt)) != 1 || bonding.Members(rt, ports[0]) != nil {
		t.Error("the members outlast their bonds")
	}
}

func TestBadKeys(t *testing.T) {
	for keys, want := range map[string]string{
		"member=net_null0":                          "choose mode=1",
		"mode=0,member=net_null0":                   "round-robin is not supported",
		"mode=broadcast,member=net_null0":           "broadcast is not supported",
		"mode=5,member=net_null0":                   "tlb is not supported",
		"mode=balance_alb,member=net_null0":         "alb is not supported",
		"mode=7,member=net_null0":                   "choose mode=1",
		"mode=1":                                    "give 1 to 32 members",
		"mode=1,member=":                            "give 1 to 32 members",
		"mode=1" + strings.Repeat(",member=a", 33):  "give 1 to 32 members",
		"mode=1,member=0":                           "not its number",
		"mode=1,member=net_null7":                   `"net_null7" is not among the devices`,
		"mode=1,member=net_bonding0":                "cannot be a member of a bond",
		"mode=1,member=net_null0,slave=net_null0":   "a member twice",
		"mode=1,member=net_null0,primary=net_null1": "is not among the members",
		"mode=1,member=net_null0,member=net_null1":  "net_null1: unknown key",
		"mode=2,member=net_null0,xmit_policy=l4":    "l2, l23, l34",
	} {
		rt := porttest.Runtime(t, "net_bonding0,"+keys, "net_null0", "net_null1,colour=red")
		_, err := ethdev.OpenAll(rt, ethdev.Config{})
		if testenv.WantError(t, err, "net_bonding0", want); !errors.Is(err, eal.ErrUsage) || len(ethdev.Ports(rt)) > 0 {
			t.Errorf("%s: %v, and %d ports are open", keys, err, len(ethdev.Ports(rt)))
		}
	}
}

func TestBadMembers(t *testing.T) {
	rt := porttest.Runtime(t)
	near, far := cables(t, rt, 2, ethdev.Config{})
	otherPool, _ := cables(t, rt, 1, ethdev.Config{})
	moreQueues, _ := cables(t, rt, 1, ethdev.Config{Pool: near[0].Pool(), Queues: 2})
	lease(t, far[0])
	for want, second := range map[string]*ethdev.Port{"another pool": otherPool[0], "give them all the same": moreQueues[0], "already leased": far[0], "give 1 to": nil} {
		_, err := bonding.Open(rt, bonding.Options{Mode: bonding.Balance, Members: []*ethdev.Port{near[0], second}}, ethdev.Config{})
		testenv.WantError(t, err, want)
	}
	bondOf(t, rt, bonding.Options{Mode: bonding.Balance}, near) // no failure has kept a lease
}

func TestMembersShareSettingsAndGetTheirOwnBack(t *testing.T) {
	rt := porttest.Runtime(t)
	members, _ := cables(t, rt, 2, ethdev.Config{Queues: 2, RSS: new(ethdev.RSS)})
	testenv.Must(t, members[1].SetMTU(2000), members[1].SetFilter(ethdev.Filter{VLANs: []uint16{5}}))
	type settings struct {
		MAC    packet.MAC
		MTU    int
		Filter ethdev.Filter
		RSS    ethdev.RSS
		Up     bool
	}
	read := func(port *ethdev.Port) settings {
		rss, err := port.RSS()
		testenv.Must(t, err)
		return settings{port.MAC(), port.Info().MTU, port.Filter(), rss, port.Link().Up}
	}
	before := []settings{read(members[0]), read(members[1])}
	bond := bondOf(t, rt, bonding.Options{Mode: bonding.LACP, Primary: members[1]}, members)
	if got := read(bond); got.MAC != before[1].MAC || members[0].MAC() != got.MAC || got.MTU != 2000 {
		t.Errorf("the bond starts with %+v", got)
	}
	testenv.Must(t, bond.SetMAC(someMAC), bond.SetMTU(1400), bond.SetFilter(ethdev.Filter{VLANs: []uint16{0}}),
		bond.SetRSS(ethdev.RSS{Table: []uint16{1}}), bond.SetLinkUp(false))
	want := read(bond)
	want.Filter.Multicast = []packet.MAC{{0x01, 0x80, 0xc2, 0, 0, 0x02}}
	for _, m := range members {
		if got := read(m); !reflect.DeepEqual(got, want) {
			t.Errorf("a member has %+v, want %+v", got, want)
		}
	}
	testenv.Must(t, bond.Close())
	for i, m := range members {
		if got := read(m); !reflect.DeepEqual(got, before[i]) {
			t.Errorf("a member is left with %+v, and had %+v", got, before[i])
		}
		lease(t, m)
	}
}

func TestRestartWithOtherQueues(t *testing.T) {
	rt := porttest.Runtime(t, "net_bonding0,mode=1,member=net_ring0,member=net_ring1", "net_ring0", "net_ring1")
	ports, err := ethdev.OpenAll(rt, ethdev.Config{Queues: 2, MTU: 1000})
	testenv.Must(t, err)
	bond := ports[0]
	for turn, queues := range []int{1, 2, 8} { // the last needs a larger pool
		testenv.Must(t, bond.Stop(), bond.Start(t.Context(), ethdev.QueueConfig{Queues: queues}), bond.WaitLink(t.Context()))
		for _, m := range bonding.Members(rt, bond) {
			if rx, _ := m.Port.QueueCounts(); rx != queues || m.Port.MAC() != bond.MAC() || m.Port.Info().MTU != 1000 {
				t.Errorf("%s has %d queues and %+v", m.Port.Name(), rx, m.Port.Info())
			}
		}
		e := lease(t, bond)
		e.send(datagram(bond.MAC(), 0, 0), datagram(someMAC, 0, 0))
		e.drain()
		e.release()
		if s, n := bond.Stats(), uint64(turn+1); s.TxPackets != 2*n || s.RxPackets != n || s.RxFiltered != n {
			t.Errorf("with %d queues: %+v", queues, s)
		}
	}
}
