package afxdp

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/steer"
)

func udpTo(port uint16) []byte { return broadcast(ether(ip4(17, 0, 0, ports(9, port)), 0x0800)) }

// onPort returns a rule that counts the frames of udpTo in the XDP program.
func onPort(port uint16, drop bool) flow.Rule {
	return flow.Rule{Drop: drop, Count: true, Place: flow.Hardware, Match: flow.Match{Outer: flow.Headers{
		EtherType: flow.Is(packet.EtherTypeIPv4), Protocol: flow.Is(packet.ProtocolUDP), DstPort: flow.Is(port),
	}}}
}

func (e *end) addRule(rule flow.Rule) ethdev.RuleID {
	e.lab.Helper()
	id, err := e.AddRule(rule)
	e.lab.must(err)
	return id
}

func (e *end) wantCount(id ethdev.RuleID, packets int) {
	e.lab.Helper()
	if status, err := e.QueryRule(id); err != nil || status.Place != flow.Hardware || status.Packets != uint64(packets) {
		e.lab.Errorf("want %d packets in hardware: %+v, %v", packets, status, err)
	}
}

// programTag returns the kernel's digest of the code on an interface.
func (l *lab) programTag(name string) string {
	loaded, err := ebpf.NewProgramFromID(ebpf.ProgramID(l.attrs(name).Xdp.ProgId))
	l.must(err)
	defer loaded.Close()
	info, err := loaded.Info()
	l.must(err)
	return info.Tag
}

func TestRulesChangeUnderTraffic(t *testing.T) {
	for _, keys := range []string{"b", "b,mode=skb"} {
		t.Run(keys, func(t *testing.T) {
			l := newLab(t, netlab.VethOptions{})
			changeRules(l.open("a", ethdev.Config{}), l.open(keys, ethdev.Config{}), 20)
		})
	}
}

// changeRules requires two standing rules to get every frame while others come and go.
func changeRules(a, b *end, changes int) {
	l, plain := b.lab, b.lab.programTag("b")
	passing, dropping := b.addRule(onPort(1, false)), b.addRule(onPort(2, true))
	done := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < changes && err == nil; i++ {
			var id ethdev.RuleID
			if id, err = b.AddRule(onPort(uint16(1+i%3), i%2 == 0)); err == nil {
				err = b.RemoveRule(id)
			}
		}
		done <- err
	}()
	sent := 0
	for ; len(done) == 0 || sent == 0; sent += 8 {
		a.send(0, slices.Repeat([][]byte{udpTo(2), udpTo(1)}, 8)...)
		for range 8 {
			got := b.receive(0)
			if !slices.Equal(got.Bytes()[:len(udpTo(1))], udpTo(1)) { // a NIC pads it
				l.Errorf("got %x", got.Bytes())
			}
			b.cache.Free(got)
		}
	}
	l.must(<-done)
	b.wantCount(passing, sent)
	b.wantCount(dropping, sent)
	if l.must(b.RemoveAllRules()); l.programTag("b") != plain {
		l.Error("without rules, the program is not what it was")
	}
	if s := b.Stats(); s.Drops[ethdev.RxRuleDrop] != uint64(sent) || len(s.Drops) != 1 {
		l.Errorf("after %d frames for each rule: %+v", sent, s)
	}
}

func longestRule(i int) flow.Rule {
	address := flow.Addr(netip.MustParseAddr(fmt.Sprintf("2001:db8::%x", i)))
	inner := flow.Headers{
		DstMAC: flow.MAC(packet.MAC{2}), SrcMAC: flow.MAC(packet.MAC{2}), VLAN: flow.VLANID(1), Src: address, Dst: address, TOS: flow.Is[uint8](1), TTL: flow.Is[uint8](1),
		SrcPort: flow.Is[uint16](1),
	}
	outer := inner
	inner.Protocol, inner.TCPFlags = flow.Is(packet.ProtocolTCP), flow.Is[packet.TCPFlags](2)
	return flow.Rule{Match: flow.Match{Outer: outer, VNI: flow.Is(uint32(i)), Inner: inner}, Count: true, Drop: i%2 == 0, Place: flow.Hardware}
}

// TestRuleLimit loads the largest program, with no more rights than the manual asks for.
func TestRuleLimit(t *testing.T) {
	l := newLab(t, netlab.VethOptions{})
	b := l.open("b,filter_ethertype=ipv6", ethdev.Config{Isolated: true, Filter: &ethdev.Filter{AllMulticast: true, VLANs: []uint16{1}}})
	d := b.device()
	b.addRule(longestRule(0))
	for i := 1; i < steer.MaxRules-1; i++ { // without loading a program for each
		r, err := longestRule(i).Canonical()
		l.must(err)
		d.rules.list = append(d.rules.list, &rule{Rule: steer.Rule{Match: r.Match, Drop: r.Drop, Counter: uint32(i)}})
	}
	b.addRule(longestRule(steer.MaxRules - 1))
	_, err := b.AddRule(onPort(1, true))
	if testenv.WantError(t, err, `"b"`, "256 rules"); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("%v is not ErrUnsupported", err)
	}
	var loaded *ebpf.Program
	l.withOnly(func() { loaded, err = d.compile(d.program) }, unix.CAP_NET_RAW, unix.CAP_NET_ADMIN, unix.CAP_BPF)
	l.must(err, loaded.Close())
}

func TestRulesReachEveryBuffer(t *testing.T) {
	l := newLab(t, netlab.VethOptions{MTU: 9000})
	a := l.open("a", ethdev.Config{})
	deep := func(port uint16) []byte {
		return ether(ip6(60, extension(60, 255), extension(60, 255), extension(17, 255), ports(9, port)), 0x86dd)
	}
	rule := onPort(1, true)
	rule.Match.Outer.EtherType = flow.Is(packet.EtherTypeIPv6)
	for _, keys := range []string{"b", "b,mode=skb"} {
		b := l.open(keys, ethdev.Config{})
		id := b.addRule(rule)
		a.send(0, deep(1), deep(2))
		b.expect(0, deep(2))
		b.wantCount(id, 1)
		b.close()
	}
}

func TestEachPortHasItsRules(t *testing.T) {
	l := newLab(t, netlab.VethOptions{Queues: 3})
	first := l.open("b,start_queue=0", ethdev.Config{})
	second := l.open("b,start_queue=1", ethdev.Config{Isolated: true})
	var senders []*end
	for queue := range 3 {
		senders = append(senders, l.open(fmt.Sprint("a,start_queue=", queue), ethdev.Config{}))
	}
	dropping, taking := first.addRule(onPort(1, true)), second.addRule(onPort(1, false))
	for _, a := range slices.Backward(senders) {
		a.send(0, udpTo(1), udpTo(2), udpTo(1), udpTo(2))
	}
	first.expect(0, udpTo(2), udpTo(2))
	second.expect(0, udpTo(1), udpTo(1))
	first.wantCount(dropping, 2)
	second.wantCount(taking, 2)

	first.close()
	senders[1].send(0, udpTo(2), udpTo(1))
	second.expect(0, udpTo(1))
	second.wantCount(taking, 3)
}

func TestRulesComeAfterFilters(t *testing.T) {
	l := newLab(t, netlab.VethOptions{})
	a, b := l.open("a", ethdev.Config{}), l.open("b,filter_port=1-2", ethdev.Config{})
	id := b.addRule(flow.Rule{Count: true, Place: flow.Hardware})
	to := func(mac packet.MAC, tag string) []byte {
		return slices.Concat(mac[:], udpTo(1)[6:12], []byte(tag), udpTo(1)[12:])
	}
	own, listed, other, group := packet.MAC{2, 1}, packet.MAC{2, 2}, packet.MAC{2, 2, 5: 1}, packet.MAC{3, 1}
	count := 0
	check := func(refused [][]byte, passed ...[]byte) {
		t.Helper()
		a.send(0, slices.Concat(refused, passed)...)
		b.expect(0, passed...)
		count += len(passed)
		b.wantCount(id, count)
	}
	check([][]byte{udpTo(3)}, to(other, ""))
	l.must(b.SetFilter(ethdev.Filter{Unicast: []packet.MAC{listed}, VLANs: []uint16{5}}), b.SetMAC(own))
	check([][]byte{to(other, ""), to(group, ""), to(own, "\x81\x00\x00\x06")},
		to(own, ""), to(listed, "\x81\x00\xa0\x05"), to(own, "\x81\x00\x00\x00"), to(own, "\x88\xa8\x00\x06"), udpTo(1))
	l.must(b.SetFilter(ethdev.Filter{AllMulticast: true}))
	check([][]byte{to(listed, "")}, to(group, ""), to(own, "\x81\x00\x00\x06"))
	l.must(b.SetPromiscuous(true))
	check(nil, to(other, ""))
}

func TestRulesOutlastRestart(t *testing.T) {
	l := newLab(t, netlab.VethOptions{Queues: 2})
	a, b := l.open("a", ethdev.Config{}), l.open("b,start_queue=0", ethdev.Config{Isolated: true})
	id := b.addRule(onPort(1, false))
	a.send(0, udpTo(2), udpTo(1))
	b.expect(0, udpTo(1))
	b.rx[0].Release()
	b.tx[0].Release()
	l.must(b.Stop(), b.Start(context.Background(), ethdev.QueueConfig{Queues: 2}))
	b = l.lease(b.Port, nil)
	a.send(0, udpTo(2), udpTo(1))
	b.expect(0, udpTo(1))
	b.wantCount(id, 2)
}
