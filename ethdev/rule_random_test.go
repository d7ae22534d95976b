package ethdev_test

import (
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/testing/flowtest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

type arriver interface {
	ethdev.Backend
	arrive(frame []byte)
}

// trial changes a port's rules at random, and compares it with the reference matcher.
type trial struct {
	*ruled
	device   arriver
	g        *flowtest.Generator
	isolated bool

	rules                      []flow.Rule
	want                       []ethdev.RuleStatus
	dropped, unmatched, passed uint64
	places                     map[flow.Place]int
}

func (x *trial) change() {
	if i := x.g.IntN(len(x.rules) + 30); i < len(x.rules) {
		testenv.Must(x, x.RemoveRule(x.want[i].ID))
		x.rules, x.want = slices.Delete(x.rules, i, i+1), slices.Delete(x.want, i, i+1)
		return
	}
	rule := x.g.Rule()
	rule.Place = []flow.Place{flow.Hardware, flow.Software, 7: flow.Anywhere}[x.g.IntN(8)]
	if id, err := x.AddRule(rule); err == nil {
		x.rules, x.want = append(x.rules, rule), append(x.want, ethdev.RuleStatus{ID: id})
	} else if !errors.Is(err, errors.ErrUnsupported) {
		x.Fatal(err)
	}
}

func (x *trial) traffic(frames int) {
	want := map[delivery]int{}
	for range frames {
		frame := x.g.Frame(x.rules...)
		x.device.arrive(frame)
		v := flowtest.Judge(x.rules, frame)
		if v.Winner >= 0 && x.rules[v.Winner].Count {
			x.want[v.Winner].Packets++
			x.want[v.Winner].Bytes += uint64(len(frame))
		}
		switch {
		case v.Dropped:
			x.dropped++
		case v.Winner < 0 && x.isolated:
			x.unmatched++
		default:
			x.passed++
			want[delivery{string(frame), max(v.Queue, 0), v.Marked, v.Mark}]++
		}
	}
	for _, got := range x.collect() {
		if want[got]--; want[got] < 0 {
			v := flowtest.Judge(x.rules, []byte(got.frame))
			x.Fatalf("%x came on queue %d with mark %d, %t; want %+v", got.frame, got.queue, got.mark, got.marked, v)
		}
	}
}

func (x *trial) compareCounts() {
	all, err := x.Rules()
	if testenv.Must(x, err); len(all) != len(x.want) {
		x.Fatalf("%d rules, want %d", len(all), len(x.want))
	}
	for i, got := range all {
		if want := x.want[i]; got.ID != want.ID || got.Packets != want.Packets || got.Bytes != want.Bytes {
			x.Fatalf("got %+v, want rule %d with %d packets and %d bytes", got, want.ID, want.Packets, want.Bytes)
		}
		if x.places[got.Place]++; got.Rule.Place != flow.Anywhere && got.Place != got.Rule.Place || (got.Reason == "") != (got.Place == flow.Hardware) {
			x.Fatalf("a rule for %v runs in %v, because %q", got.Rule.Place, got.Place, got.Reason)
		}
	}
	stats, kept := x.Stats(), uint64(0)
	if n, ok := x.device.(*nic); ok {
		kept = n.toKernel
	}
	if stats.RxPackets != x.passed || stats.Drops[ethdev.RxRuleDrop] != x.dropped || stats.Drops[ethdev.RxUnmatched]+kept != x.unmatched {
		x.Fatalf("%+v, want %d received, %d dropped and %d unmatched", stats, x.passed, x.dropped, x.unmatched-kept)
	}
}

// awkward makes chains that split the headers, and holds tags outside the bytes.
func awkward(g *flowtest.Generator) func(*mbuf.Cache, []byte) mbuf.Buf {
	return func(c *mbuf.Cache, frame []byte) mbuf.Buf {
		var tag mbuf.VLAN
		if len(frame) >= 18 && packet.Ethernet(frame).Type().IsVLAN() && g.IntN(2) == 0 {
			tag = mbuf.VLAN{TPID: binary.BigEndian.Uint16(frame[12:]), TCI: binary.BigEndian.Uint16(frame[14:])}
			frame = slices.Concat(frame[:12], frame[16:])
		}
		cut := packet.EthernetLen + g.IntN(len(frame)-packet.EthernetLen+1)
		b := plainPacket(c, frame[:cut])
		if b.Chain(plainPacket(c, frame[cut:])); tag.TPID != 0 {
			b.SetVLAN(tag)
		}
		return b
	}
}

func TestRulesMatchTheReference(t *testing.T) {
	steers := func(r flow.Rule) bool { return len(r.Queues) > 0 || r.Marked }
	deep := func(r flow.Rule) bool { return r.Match.VXLAN || r.Match.Outer.Tag != flow.TagAny }
	nicWith := func(edit func(*nic)) arriver { n := newNIC(); edit(n); return n }
	chained := newWire()
	chained.dress = awkward(flowtest.New(0))
	for seed, c := range []struct {
		name     string
		device   arriver
		isolated bool
	}{
		{"software", newWire(), false},
		{"software, isolated", newWire(), true},
		{"chains and held tags", chained, false},
		{"hardware", newNIC(), false},
		{"hardware that cannot steer", nicWith(func(n *nic) { n.refuses = steers }), false},
		{"hardware that cannot match everything", nicWith(func(n *nic) { n.refuses = deep }), false},
		{"hardware that fails late", nicWith(func(n *nic) { n.fails = deep }), false},
		{"hardware that fills up", nicWith(func(n *nic) { n.fails = func(flow.Rule) bool { return len(n.rules) >= 12 } }), false},
		{"hardware that does not share", nicWith(func(n *nic) { n.refuses = deep }), true},
		{"hardware that shares", nicWith(func(n *nic) { n.isolated, n.refuses, n.fails = true, steers, deep }), true},
	} {
		t.Run(c.name, func(t *testing.T) {
			x := &trial{ruled: openRuled(t, c.device, ethdev.Config{RxQueues: 3, Isolated: c.isolated}),
				device: c.device, g: flowtest.New(uint64(seed)), isolated: c.isolated, places: map[flow.Place]int{}}
			x.g.Queues = 3
			for round := range 60 {
				if round == 40 {
					testenv.Must(t, x.RemoveAllRules())
					x.rules, x.want = nil, nil
				}
				for range x.g.IntN(12) {
					x.change()
				}
				x.traffic(80)
				x.compareCounts()
			}
			_, offloads := c.device.(*nic)
			if x.dropped == 0 || x.passed == 0 || x.places[flow.Software] == 0 || offloads != (x.places[flow.Hardware] > 0) {
				t.Errorf("the trial dropped %d and passed %d, with rules in %v", x.dropped, x.passed, x.places)
			}
		})
	}
}

// Removing a rule that covers hundreds of others takes another way than removing one that covers few.
func TestManyOverlappingRules(t *testing.T) {
	w := newWire()
	x := &trial{ruled: openRuled(t, w, ethdev.Config{}), device: w, g: flowtest.New(1), places: map[flow.Place]int{}}
	for len(x.rules) < 400 {
		rule := x.g.Rule()
		if len(x.rules)%8 == 0 {
			rule.Priority, rule.Match = 0, flow.Match{Outer: flow.Headers{EtherType: flow.Is(packet.EtherTypeIPv4)}}
		}
		x.rules, x.want = append(x.rules, rule), append(x.want, ethdev.RuleStatus{ID: x.add(rule)})
	}
	for range 10 {
		for range 35 {
			testenv.Must(t, x.RemoveRule(x.want[0].ID))
			x.rules, x.want = x.rules[1:], x.want[1:]
		}
		x.traffic(50)
		x.compareCounts()
	}
}
