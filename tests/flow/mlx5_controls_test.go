package flow_test

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// mlx5Datagram returns a frame with tags, each a type and a value.
func mlx5Datagram(to packet.MAC, source, destination uint16, tags ...uint16) []byte {
	frame := make([]byte, 64)
	ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: to, Source: packet.MAC{2}, Type: packet.EtherTypeIPv4})
	udp := packet.IPv4(ip).Encode(packet.IPv4Fields{
		Source: netip.MustParseAddr("198.18.0.1"), Destination: netip.MustParseAddr("198.18.0.2"), Protocol: packet.ProtocolUDP, TTL: 1,
	})
	packet.UDP(udp).Encode(packet.UDPFields{SourcePort: source, DestinationPort: destination})
	inserted, _ := binary.Append(nil, binary.BigEndian, tags)
	return slices.Insert(frame, 12, inserted...)
}

// checkFilters has a counting rule, which must see only what passes.
func (p *mlx5Port) checkFilters() {
	own, friend, stranger := p.port.MAC(), packet.MAC{2, 1}, packet.MAC{2, 2}
	group, otherGroup, everyone := packet.MAC{3, 1}, packet.MAC{3, 2}, packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	to := func(macs ...packet.MAC) (frames [][]byte) {
		for _, mac := range macs {
			frames = append(frames, mlx5Datagram(mac, 1, 9))
		}
		return frames
	}
	tagged := func(kind, id uint16) []byte { return mlx5Datagram(own, 1, 9, kind, id) }
	for i, c := range []struct {
		ethdev.Filter
		pass, stop [][]byte
	}{
		{ethdev.Filter{}, to(own, everyone), to(friend, group)},
		{ethdev.Filter{Unicast: []packet.MAC{friend, own}, Multicast: []packet.MAC{group}}, to(own, friend, group, everyone), to(stranger, otherGroup)},
		{ethdev.Filter{AllMulticast: true}, to(own, group, otherGroup, everyone), to(friend)},
		{ethdev.Filter{AllMulticast: true, VLANs: []uint16{10, 11}},
			append(to(own, group), tagged(0x8100, 0xa00a), tagged(0x8100, 11), tagged(0x8100, 0), tagged(0x88a8, 12)), append(to(friend), tagged(0x8100, 12))},
		{ethdev.Filter{Promiscuous: true, VLANs: []uint16{12}}, append(to(stranger), tagged(0x8100, 12)), [][]byte{tagged(0x8100, 10)}},
		{ethdev.Filter{Multicast: []packet.MAC{group, everyone}}, append(to(group, everyone), tagged(0x8100, 10)), to(stranger, otherGroup)},
	} {
		if testenv.Must(p, p.port.SetFilter(c.Filter)); p.port.InSoftware().Filter {
			p.Errorf("%+v is left to software", c.Filter)
		}
		if i == 4 {
			p.add(flow.Rule{Count: true, Place: flow.Hardware})
		}
		p.send(c.stop...)
		p.exchange(c.pass...)
		p.exchange(c.pass[0]) // by now a stray one has come, on whichever queue
	}
}

func (p *mlx5Port) checkCounters(names ...string) {
	p.port.ResetStats()
	p.exchange(mlx5Datagram(p.port.MAC(), 1, 9), mlx5Datagram(p.port.MAC(), 2, 9))
	for _, name := range names {
		if all := p.port.DeviceCounters(); all[name] != 2 {
			p.Errorf("%s is not 2 in %v", name, all)
		}
	}
}

func TestMLX5Controls(t *testing.T) {
	p, m := onMLX5Model(t, nil, ethdev.Config{})
	p.checkFilters()
	p.checkCounters("rx_unicast_packets", "tx_unicast_packets", "rx_phy_packets", "tx_phy_packets")

	var long ethdev.Filter
	for i := range 600 {
		long.Unicast, long.VLANs = append(long.Unicast, packet.MAC{2, 1, byte(i >> 8), byte(i)}), append(long.VLANs, uint16(i))
	}
	p.remove(0)
	if testenv.Must(t, p.port.SetFilter(long)); !p.port.InSoftware().Filter {
		t.Error("the adapter claims to hold 600 addresses")
	}
	p.send(mlx5Datagram(packet.MAC{2, 2}, 1, 9), mlx5Datagram(p.port.MAC(), 1, 9, 0x8100, 600))
	p.exchange(mlx5Datagram(long.Unicast[599], 1, 9, 0x8100, 599))
	testenv.Must(t, p.port.SetFilter(ethdev.Filter{}))

	events := p.port.LinkEvents(t.Context())
	<-events
	for _, change := range []func(bool){m.SetLink, func(up bool) { testenv.Must(t, p.port.SetLinkUp(up)) }} {
		for _, up := range []bool{false, true} {
			if change(up); (<-events).Up != up || p.port.InSoftware().LinkDown {
				t.Errorf("the link is %+v, and in software are %+v", p.port.Link(), p.port.InSoftware())
			}
		}
	}

	// Rules follow the rings that a new MTU or a restart makes.
	p.add(flow.Rule{Match: mlx5UDP(7), Queues: []int{2}, Mark: 7, Count: true, Place: flow.Hardware})
	p.add(flow.Rule{Match: mlx5UDP(8), Queues: []int{2, 1, 0}, Place: flow.Hardware})
	p.add(flow.Rule{Match: mlx5UDP(9), Drop: true, Place: flow.Hardware})
	var frames [][]byte
	for i := range uint16(64) {
		frames = append(frames, mlx5Datagram(p.port.MAC(), i, 6+i%4))
	}
	p.port.ResetStats()
	p.exchange(frames...)
	testenv.Must(t, p.port.SetMTU(4000), p.port.SetRSS(ethdev.RSS{Fields: packet.HashIPv4, Table: []uint16{4, 3}}))
	p.exchange(frames...)
	p.release()
	testenv.Must(t, p.port.Stop(), p.port.Start(t.Context(), ethdev.QueueConfig{RxQueues: 3}))
	p.lease()
	p.exchange(frames...)
}

// A flow that no change concerns must not notice any, be it the first rule, which
// moves all traffic to other tables, or one that makes other rules move.
func TestMLX5RulesChangeUnderTraffic(t *testing.T) {
	p, _ := onMLX5Model(t, func(c mlx5model.Capabilities) {
		prm.FlowPropLogMaxSize.Set(prm.FlowCapReceive.In(c.Page(prm.CapTypeFlowTable)), 11)
	}, ethdev.Config{})
	var frames [][]byte
	for i := range uint16(32) {
		frames = append(frames, mlx5Datagram([]packet.MAC{p.port.MAC(), {3}}[i%2], i, 7+i/2%2))
	}
	during := func(change func() error) {
		done := make(chan error, 1)
		var changer sync.WaitGroup
		defer changer.Wait()
		changer.Go(func() { done <- change() })
		for len(done) == 0 {
			p.exchange(frames...)
		}
		testenv.Must(t, <-done)
	}
	during(func() error {
		_, err := p.port.AddRule(flow.Rule{Match: mlx5UDP(1), Drop: true, Place: flow.Hardware})
		return err
	})
	p.add(flow.Rule{Priority: 500, Match: mlx5UDP(7), Queues: []int{4}, Mark: 1, Count: true, Place: flow.Hardware})
	p.add(flow.Rule{Priority: 501, Match: mlx5UDP(7), Drop: true, Place: flow.Hardware})
	during(func() (errs error) {
		for range 3 {
			var ids []ethdev.RuleID
			for i := range 24 {
				id, err := p.port.AddRule(flow.Rule{Priority: []int{470 + i, 530 - i}[i%2], Match: mlx5UDP(2), Queues: []int{0, 1}, Place: flow.Hardware})
				ids, errs = append(ids, id), errors.Join(errs, err)
			}
			for _, id := range ids {
				errs = errors.Join(errs, p.port.RemoveRule(id))
			}
		}
		return errs
	})
}

func TestMLX5LeavesToSoftwareWhatItLacks(t *testing.T) {
	p, _ := onMLX5Model(t, func(c mlx5model.Capabilities) {
		table := prm.FlowCapReceive.In(c.Page(prm.CapTypeFlowTable))
		clear(prm.FlowPropPartialFields.In(table)[1:]) // which leaves the MAC addresses
		prm.FlowPropCounters.Set(table, false)
		prm.CapFlexParsers.Set(c.Page(prm.CapTypeGeneral), 0)
		prm.EthCapRSSTable.Set(c.Page(prm.CapTypeEthernet), 6)
	}, ethdev.Config{Filter: &ethdev.Filter{Promiscuous: true}})
	some := mlx5UDP(0x100)
	some.Outer.DstPort.Mask = 0xff00
	ping := flow.Match{Outer: flow.Headers{EtherType: flow.Is(packet.EtherTypeIPv4), Protocol: flow.Is(packet.ProtocolICMP), ICMPType: flow.Is[uint8](8)}}
	for reason, rule := range map[string]flow.Rule{
		"part of outer_udp_dport": {Match: some, Mark: 1},
		"ICMP":                    {Match: ping, Mark: 2},
		"count":                   {Match: mlx5UDP(1), Drop: true},
		"3 queues":                {Match: mlx5UDP(2), Queues: []int{1, 2, 3}},
	} {
		rule.Place = flow.Hardware
		_, err := p.port.AddRule(rule)
		testenv.WantError(t, err, reason)
		rule.Place = flow.Anywhere
		p.add(rule)
	}
	p.exchange(mlx5Datagram(packet.MAC{}, 1, 1), mlx5Datagram(packet.MAC{}, 1, 2), mlx5Datagram(packet.MAC{}, 1, 3), mlx5Datagram(packet.MAC{}, 1, 0x123))
}

// Whichever command fails, a rule is in force or absent, and nothing is left at the end.
func TestMLX5RuleMeetsFirmwareFailure(t *testing.T) {
	rule := flow.Rule{Match: mlx5UDP(7), Queues: []int{1, 2}, HashFields: packet.HashUDPv4, Mark: 1, Count: true, Place: flow.Hardware}
	for nth, struck := 1, true; struck && !t.Failed(); nth++ {
		struck = false // should -run leave the subtest out
		t.Run("", func(t *testing.T) {
			p, m := onMLX5Model(t, nil, ethdev.Config{})
			finish := m.FailCommand(mlx5model.CommandFault{Nth: nth, Status: prm.StatusLimitExceeded})
			id, err := p.port.AddRule(rule)
			if struck = finish() != 0; err == nil {
				testenv.Must(t, p.port.RemoveRule(id))
			}
			frames := [][]byte{mlx5Datagram(p.port.MAC(), 1, 7), mlx5Datagram(packet.MAC{3}, 1, 8)}
			p.exchange(frames...)
			p.add(rule)
			p.exchange(frames...)
		})
	}
}
