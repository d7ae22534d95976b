package ethdevtest

import (
	"bytes"
	"errors"
	"slices"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// This file checks flow rules, wherever the port runs them, against package flow's reference.

func udpTo(version packet.EtherType, port flow.Field[uint16]) flow.Match {
	return flow.Match{Outer: flow.Headers{EtherType: flow.Is(version), Protocol: flow.Is(packet.ProtocolUDP), DstPort: port}}
}

// testRules overlap: the first is beneath the next four, and the last ties with the second.
func testRules(queues int) []flow.Rule {
	to := func(port uint16) flow.Match { return udpTo(packet.EtherTypeIPv4, flow.Is(port)) }
	return []flow.Rule{
		{Priority: 2, Match: udpTo(packet.EtherTypeIPv4, flow.Field[uint16]{}), Drop: true, Count: true},
		{Match: to(5000), Queues: []int{queues - 1}, Marked: true, Count: true},
		{Match: to(5001), Mark: flow.MaxMark, Marked: true, Count: true, Place: flow.Software},
		{Priority: 1, Match: flow.Match{Outer: flow.Headers{VLAN: flow.VLANID(10)}}, Count: true},
		{Match: flow.Match{Outer: to(flow.VXLANPort).Outer, VNI: flow.Is[uint32](1), Inner: to(5000).Outer}, Mark: 3, Marked: true, Count: true},
		{Match: udpTo(packet.EtherTypeIPv6, flow.Field[uint16]{}), Queues: []int{queues - 1, 0, queues / 2}, Count: true},
		{Match: udpTo(packet.EtherTypeIPv4, flow.Field[uint16]{Value: 5000, Mask: 0xfffd}), Drop: true, Count: true},
	}
}

func testFrames(p path) (frames [][]byte) {
	for port := 5000; port < 5006; port++ {
		udp := func(ipv6 bool) (packet.EtherType, []byte) {
			return ip(ipv6, packet.ProtocolUDP, 0, datagram(ipv6, port, true, make([]byte, minFrame)))
		}
		kind, network := udp(false)
		kind6, network6 := udp(true)
		outerKind, outer := tunnels[0].wrap(p, 0, kind, network)
		frames = append(frames, ethernet(p, kind, network), ethernet(p, kind6, network6), ethernet(p, outerKind, outer),
			ethernet(p, packet.EtherTypeVLAN, append(words(10+port%2, int(kind)), network...)))
	}
	return slices.Insert(frames, 1, p.frame(0, minFrame))
}

func checkRules(r *rig) {
	r.open(r.Queues)
	for _, p := range r.paths {
		ids := r.addRules(p)
		r.judge(p)
		r.must(p.to.RemoveRule(ids[1]))
		r.judge(p)
		r.must(p.to.RemoveAllRules())
		r.judge(p)
	}
}

func checkIsolation(r *rig) {
	r.config.Isolated = true
	r.open(r.Queues)
	for _, p := range r.paths {
		r.addRules(p) // they stay, as nothing tells when an unmatched frame has passed them
		r.judge(p)
	}
}

// addRules leaves out those that an isolated device cannot match.
func (r *rig) addRules(p path) (ids []ethdev.RuleID) {
	for _, rule := range testRules(len(p.to.rx)) {
		if id, err := p.to.AddRule(rule); err == nil {
			ids = append(ids, id)
		} else if !r.config.Isolated || !errors.Is(err, errors.ErrUnsupported) {
			r.Fatalf("adding %v: %v", rule, err)
		}
	}
	return ids
}

// judge sends the test frames one by one, and compares their fates and the counts with the reference.
func (r *rig) judge(p path) {
	want, err := p.to.Rules()
	r.must(err)
	var rules []flow.Rule
	for _, status := range want {
		rules = append(rules, status.Rule)
	}
	drops := p.to.Stats().Drops[ethdev.RxRuleDrop]
	for _, frame := range testFrames(p) {
		r.send(p, r.packet(frame))
		winner := flow.Winner(rules, frame)
		if winner < 0 {
			if !r.config.Isolated {
				r.expectByRule(p, frame, flow.Rule{})
			}
			continue
		}
		want[winner].Packets++
		if want[winner].Bytes += uint64(len(frame)); !rules[winner].Drop {
			r.expectByRule(p, frame, rules[winner])
			continue
		}
		if drops++; !r.eventually(func() bool { r.expectNothing(p.to); return p.to.Stats().Drops[ethdev.RxRuleDrop] == drops }) {
			r.Fatalf("%v: a frame that %q drops was not counted\n%s", p, rules[winner], r.state())
		}
	}
	var got []ethdev.RuleStatus
	if !r.eventually(func() bool {
		r.expectNothing(p.to)
		got, err = p.to.Rules()
		r.must(err)
		return slices.EqualFunc(got, want, func(a, b ethdev.RuleStatus) bool { return a.Packets == b.Packets && a.Bytes == b.Bytes })
	}) {
		r.Fatalf("%v: the rules' counts are wrong\n got %+v\nwant %+v", p, got, want)
	}
}

func (r *rig) expectByRule(p path, frame []byte, rule flow.Rule) {
	room := make([]mbuf.Buf, 1)
	var queue int
	if !r.eventually(func() bool {
		p.from.tx[0].Send(nil)
		for queue = range p.to.rx {
			if len(r.poll(p.to, queue, room)) > 0 {
				return true
			}
		}
		return false
	}) {
		r.Fatalf("%v: a frame that is for %q did not arrive: %x\n%s", p, rule, frame, r.state())
	}
	mark, marked := room[0].Mark()
	b, _ := packet.InsertVLAN(p.to.rxCache[queue], room[0]) // if the device has stripped it
	got := pooltest.Bytes(b)
	p.to.rxCache[queue].Free(b)
	if !bytes.Equal(got, frame) {
		r.Fatalf("%v: a frame arrived that the rules keep out, or that has changed\n got %x\nwant %x", p, got, frame)
	}
	if wanted, steers := rule.Queue(frame); marked != rule.Marked || mark != rule.Mark || steers && queue != wanted {
		r.Fatalf("%v: a frame that is for %q came on queue %d with mark %d, %t: %x", p, rule, queue, mark, marked, frame)
	}
}
