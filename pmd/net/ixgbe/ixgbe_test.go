package ixgbe_test

import (
	"bytes"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/testing/flowtest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/intel"
	"github.com/gopmd/gopmd/pmd/kit"
	"github.com/gopmd/gopmd/pmd/net/ixgbe"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/ixgbesim"
)

// bench is an open port, with all its receive queues and one that sends.
type bench struct {
	*ethdev.Port
	t      testing.TB
	model  *ixgbesim.Model
	device *sim.Device
	cache  *mbuf.Cache
	rx     []*ethdev.RxQueue
	tx     *ethdev.TxQueue
}

func open(t testing.TB, c ixgbesim.Config, keys string, config ethdev.Config) *bench {
	m := newModel(t, c)
	return openOn(t, m, m, keys, config)
}

// openOn opens a device that behaves as the model m, but for what outer changes.
func openOn(t testing.TB, outer sim.Model, m *ixgbesim.Model, keys string, config ethdev.Config) *bench {
	rt, device := sim.Start(t, outer)
	port, err := ethdev.Open(rt, device.Address()+keys, config)
	testenv.Must(t, err)
	b := &bench{Port: port, t: t, model: m, device: device, cache: port.Pool().NewCache()}
	for i := range max(config.Queues, 1) {
		rx, err := port.LeaseRx(i, b.cache)
		testenv.Must(t, err)
		b.rx = append(b.rx, rx)
	}
	b.tx, err = port.LeaseTx(0, b.cache)
	testenv.Must(t, err)
	t.Cleanup(func() {
		for _, rx := range b.rx {
			rx.Release()
		}
		b.tx.Release()
		b.cache.Close()
		if testenv.Must(t, port.Close()); port.Pool().Available() != port.Pool().Size() {
			t.Errorf("%d buffers have leaked", port.Pool().Size()-port.Pool().Available())
		}
	})
	return b
}

func (b *bench) until(what string, done func() bool) {
	b.t.Helper()
	if !kit.Await(testenv.Patience, done) {
		b.t.Fatalf("waited in vain until %s: the link is %+v, and the port counts %+v", what, b.Link(), b.Stats())
	}
}

func (b *bench) awaitSpeed(mbps int) {
	b.t.Helper()
	b.until("the link is up", func() bool { return b.Link() == ethdev.Link{Up: true, Mbps: mbps} })
}

func (b *bench) awaitDown(reason string) {
	b.t.Helper()
	b.until("the link is down as "+reason, func() bool { return strings.Contains(b.Link().Reason, reason) })
}

// arrive has a frame arrive, and returns what the port receives next, and its queue.
func (b *bench) arrive(frame []byte) (got []byte, queue int) {
	b.t.Helper()
	b.model.Inject(frame)
	b.until("a frame arrives", func() bool {
		b.device.Step()
		for queue = range b.rx {
			if frames := porttest.Receive(b.rx[queue], b.cache); len(frames) > 0 {
				got = frames[0]
				return true
			}
		}
		return false
	})
	return got, queue
}

func (b *bench) checkBothWays() {
	b.t.Helper()
	porttest.Receive(b.rx[0], b.cache) // a queue starts again when it is polled
	frame := datagram(b.MAC(), 9)
	if got, _ := b.arrive(frame); !bytes.Equal(got, frame) {
		b.t.Fatalf("received %x, want %x", got, frame)
	}
	b.until("a frame is taken", func() bool { return porttest.Offer(b.t, b.tx, b.cache, frame) })
	b.until("it has left", func() bool {
		return slices.ContainsFunc(b.model.Collect(), func(f []byte) bool { return bytes.HasSuffix(f, frame[12:]) })
	})
}

var here, there = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")

func datagram(to packet.MAC, port uint16) []byte {
	frame := make([]byte, 60)
	ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: to, Source: packet.MAC{2}, Type: packet.EtherTypeIPv4})
	udp := packet.UDP(packet.IPv4(ip).Encode(packet.IPv4Fields{Source: there, Destination: here, Protocol: packet.ProtocolUDP, TTL: 64}))
	udp.Encode(packet.UDPFields{SourcePort: 1000, DestinationPort: port})
	udp.FillChecksum(there, here)
	return frame
}

func TestModulesComeAndGo(t *testing.T) {
	t.Parallel()
	b := open(t, ixgbesim.Config{Module: ixgbesim.NoModule}, "", ethdev.Config{})
	b.awaitDown("there is no SFP+ module")
	b.model.Plug(ixgbesim.DirectAttach)
	b.awaitSpeed(10000)
	b.checkBothWays()
	b.model.Plug(ixgbesim.UnknownModule)
	b.awaitDown("unsupported kind")
	b.model.Plug(ixgbesim.Gigabit)
	b.awaitSpeed(1000)
	b.checkBothWays()
	b.model.SetLink(false)
	b.awaitDown("no signal")
	b.model.SetLink(true)
	b.awaitSpeed(1000)
	if testenv.Must(t, b.SetLinkUp(false)); b.model.Mbps() != 0 {
		t.Error("the link is set down, but the laser is on")
	}
	testenv.Must(t, b.SetLinkUp(true))
	b.awaitSpeed(1000)
	if testenv.Must(t, b.Stop()); b.model.Mbps() != 0 {
		t.Error("the port is stopped, but the laser is on")
	}
}

func TestSpeeds(t *testing.T) {
	t.Parallel()
	open(t, ixgbesim.Config{Module: ixgbesim.DualRate}, "", ethdev.Config{}).awaitSpeed(10000)
	open(t, ixgbesim.Config{Module: ixgbesim.DualRate, PeerMbps: 1000}, "", ethdev.Config{}).awaitSpeed(1000)
	open(t, ixgbesim.Config{Module: ixgbesim.DualRate}, ",speed=1000", ethdev.Config{}).awaitSpeed(1000)
	open(t, ixgbesim.Config{}, ",speed=1000", ethdev.Config{}).awaitDown("cannot run at 1000 ")
	open(t, ixgbesim.Config{Module: ixgbesim.Gigabit}, ",speed=10000", ethdev.Config{}).awaitDown("cannot run at 10000 ")
}

func TestChecksumVerdicts(t *testing.T) {
	b := open(t, ixgbesim.Config{}, "", ethdev.Config{})
	b.awaitSpeed(10000)
	for want, spoil := range map[mbuf.Checksum]func([]byte){
		mbuf.ChecksumGood:    func([]byte) {},
		mbuf.ChecksumBad:     func(frame []byte) { frame[59]++ },
		mbuf.ChecksumUnknown: func(frame []byte) { clear(frame[40:42]) }, // which the adapter calls bad
	} {
		frame, burst := datagram(b.MAC(), 9), make([]mbuf.Buf, 1)
		spoil(frame)
		b.model.Inject(frame)
		b.until("it arrives", func() bool { return b.rx[0].Receive(burst) == 1 })
		if got := burst[0].Checksum(); got != want {
			t.Errorf("the checksum is %v, want %v", got, want)
		}
		b.cache.Free(burst...)
	}
}

func TestTheDevicesDropsAreCounted(t *testing.T) {
	for queues, counter := range map[int]string{1: "rx_missed_packets", 2: "rx_no_descriptor_packets"} {
		b := open(t, ixgbesim.Config{Lossy: true}, "", ethdev.Config{Queues: queues, Depth: 64})
		b.awaitSpeed(10000)
		b.model.Inject(append(datagram(b.MAC(), 9), make([]byte, 2000)...))
		for range 100 {
			b.model.Inject(datagram(b.MAC(), 9))
		}
		b.until("all but a ring's worth is lost", func() bool {
			drops := b.Stats().Drops
			return drops[ethdev.RxMissed] == 37 && drops[ethdev.RxTooLong] == 1
		})
		if c := b.DeviceCounters(); c[counter] != 37 || c["rx_good_packets"] != 63 || c["rx_good_bytes"] != 63*64 {
			t.Errorf("with %d queues, the device counts %v", queues, c)
		}
	}
}

func TestRulesInHardwareMeanWhatTheReferenceSays(t *testing.T) {
	b := open(t, ixgbesim.Config{}, "", ethdev.Config{Queues: 2, RSS: &ethdev.RSS{Table: []uint16{1}}, Filter: &ethdev.Filter{Promiscuous: true}})
	b.awaitSpeed(10000)
	udp := flow.Is(packet.ProtocolUDP)
	rule := func(h flow.Headers) flow.Rule {
		return flow.Rule{Match: flow.Match{Outer: h}, Queues: []int{0}, Place: flow.Hardware}
	}
	g := flowtest.New(1)
	g.WellFormed = true
	for _, h := range []flow.Headers{
		{Dst: flow.Addr(here)},
		{Src: flow.Addr(there), Protocol: flow.Is(packet.ProtocolTCP), SrcPort: flow.Is[uint16](179)},
		{Src: flow.Addr(there), Dst: flow.Addr(here), Protocol: udp, SrcPort: flow.Is[uint16](1000), DstPort: flow.Is[uint16](53)},
		{EtherType: flow.Is(packet.EtherTypeARP)},
	} {
		r, err := rule(h).Canonical()
		testenv.Must(t, err)
		id, err := b.AddRule(r)
		testenv.Must(t, err)
		var seen [2]int
		for range 200 {
			frame := g.Frame(r)
			frame = append(frame, make([]byte, max(60-len(frame), 0))...)
			if _, queue := b.arrive(frame); r.Match.Matches(frame) && queue != 0 {
				t.Fatalf("%v left this on queue %d: %x", r, queue, frame)
			} else {
				seen[queue]++
			}
		}
		if _, queue := b.arrive(datagram(b.MAC(), 54)); seen[0] == 0 || (queue == 0) != r.Match.Matches(datagram(b.MAC(), 54)) {
			t.Errorf("under %v, the queues got %v, and queue %d a datagram to port 54", r, seen, queue)
		}
		testenv.Must(t, b.RemoveRule(id))
		if _, queue := b.arrive(datagram(b.MAC(), 53)); queue != 1 {
			t.Errorf("%v still steers after its removal", r)
		}
	}
	for want, r := range map[string]flow.Rule{
		"queue 0":      {Match: rule(flow.Headers{Dst: flow.Addr(here)}).Match, Queues: []int{1}, Place: flow.Hardware},
		"prefixes":     rule(flow.Headers{Dst: flow.Prefix(netip.MustParsePrefix("192.0.2.0/24"))}),
		"IPv4 address": rule(flow.Headers{EtherType: flow.Is(packet.EtherTypeIPv4), Protocol: udp}),
		"matches only": rule(flow.Headers{Dst: flow.Addr(here), VLAN: flow.VLANID(5)}),
	} {
		_, err := b.AddRule(r)
		testenv.WantError(t, err, want)
	}
	for i := range 129 {
		if _, err := b.AddRule(rule(flow.Headers{Dst: flow.Addr(here), Protocol: udp, DstPort: flow.Is(uint16(i))})); errors.Is(err, errors.ErrUnsupported) != (i == 128) {
			t.Fatalf("rule %d of 128: %v", i+1, err)
		}
	}
}

func TestVirtualFunctionOutlivesThePhysicalOnesReset(t *testing.T) {
	t.Parallel()
	group := packet.MAC{1, 0, 0x5e, 0, 0, 9}
	b := open(t, ixgbesim.Config{Virtual: true, Unassigned: true, Jumbo: true}, "", ethdev.Config{MTU: 9000, Filter: &ethdev.Filter{Multicast: []packet.MAC{group}, VLANs: []uint16{7}}})
	for round := range uint64(3) {
		b.awaitSpeed(10000)
		b.checkBothWays()
		frame := slices.Concat(group[:], make([]byte, 6), []byte{0x81, 0, 0, 7, 0x88, 0xb5}, make([]byte, 9000))
		if got, _ := b.arrive(frame); !bytes.Equal(got, frame) {
			t.Fatal("a jumbo frame for a group in a VLAN has changed")
		}
		b.device.SetManual(true)
		b.model.Inject(frame)
		b.device.Step() // so one frame is left in each ring
		porttest.Offer(t, b.tx, b.cache, frame)
		before := b.DeviceCounters()
		b.model.SetPhysicalUp(false)
		if after := b.DeviceCounters(); before["rx_good_packets"] == 0 || !maps.Equal(before, after) {
			t.Errorf("the reset changed the counters from %v to %v", before, after)
		}
		b.device.SetManual(false)
		b.awaitDown("bring its interface up")
		b.model.SetPhysicalUp(true)
		b.awaitSpeed(10000)
		b.tx.Send(nil)
		porttest.Receive(b.rx[0], b.cache)
		if s := b.Stats(); s.TxPackets != round+1 || s.Drops[ethdev.TxLinkDown] != round+1 || s.RxMissed != round+1 {
			t.Fatalf("after %d resets, the port counts %+v", round+1, s)
		}
	}
}

func TestVirtualFunctionSaysWhatItIsRefused(t *testing.T) {
	b := open(t, ixgbesim.Config{Virtual: true}, "", ethdev.Config{})
	b.awaitSpeed(10000)
	groups := make([]packet.MAC, 31)
	for i := range groups {
		groups[i] = packet.MAC{1, 5: byte(i)}
	}
	testenv.WantError(t, b.SetMAC(packet.MAC{2, 1}), "trust on")
	testenv.WantError(t, b.SetMTU(9000), "raise the MTU")
	testenv.WantError(t, b.SetFilter(ethdev.Filter{Unicast: []packet.MAC{{2, 1}}}), "trust on")
	testenv.WantError(t, b.SetFilter(ethdev.Filter{Multicast: groups}), "at most 30")
	if b.checkBothWays(); b.MAC() != b.model.MAC() {
		t.Errorf("the address is %v, not the assigned %v", b.MAC(), b.model.MAC())
	}
}

func TestPortVLANIsHidden(t *testing.T) {
	b := open(t, ixgbesim.Config{Virtual: true, PortVLAN: 5}, "", ethdev.Config{})
	b.awaitSpeed(10000)
	frame := datagram(b.MAC(), 9)
	if got, _ := b.arrive(slices.Insert(slices.Clone(frame), 12, 0x81, 0, 0, 5)); !bytes.Equal(got, frame) {
		t.Errorf("received %x, want %x", got, frame)
	}
}

func TestRemoval(t *testing.T) {
	for _, virtual := range []bool{false, true} {
		b := open(t, ixgbesim.Config{Virtual: virtual}, "", ethdev.Config{})
		b.awaitSpeed(10000)
		b.device.Remove()
		b.until("the queues end", func() bool {
			porttest.Offer(t, b.tx, b.cache, datagram(b.MAC(), 9))
			porttest.Receive(b.rx[0], b.cache)
			return errors.Is(b.tx.Err(), intel.ErrGone) && errors.Is(b.rx[0].Err(), intel.ErrGone)
		})
		if s := b.Stats(); b.Link().Up || s.RxMissed+s.RxErrors != 0 || b.SetMTU(1400) == nil {
			t.Errorf("a removed device has the link %+v, and counts %+v", b.Link(), s)
		}
	}
}

// altered is a model with another id, or a register that is stuck.
type altered struct {
	*ixgbesim.Model
	id       uint16
	register int
	value    byte
}

func (a altered) Describe() sim.Description {
	d := a.Model.Describe()
	if a.id != 0 {
		d.ID = pci.ID{Vendor: d.ID.Vendor, Device: a.id}
	}
	return d
}

func (a altered) ReadRegister(bar, offset int, p []byte) {
	if a.Model.ReadRegister(bar, offset, p); offset == a.register {
		copy(p, []byte{a.value, 0, 0, 0})
	}
}

func TestOpenErrors(t *testing.T) {
	t.Parallel()
	for want, c := range map[string]struct {
		model  ixgbesim.Config
		change altered
		keys   string
		config ethdev.Config
	}{
		"choose 1000 or 10000":   {keys: ",speed=100"},
		"the device has 16":      {config: ethdev.Config{Queues: 17}},
		"choose 64 to 4096":      {config: ethdev.Config{Depth: 32}},
		"8086:10f8":              {change: altered{id: 0x10f8}},
		"finish its reset":       {change: altered{value: 1 << 3}},
		"enable receive queue 0": {change: altered{register: 0x1028}},
		"1, 2 or 4":              {model: ixgbesim.Config{Virtual: true}, config: ethdev.Config{Queues: 3}},
		"gives this one 2":       {model: ixgbesim.Config{Virtual: true, Queues: 2}, config: ethdev.Config{Queues: 4}},
		"bring its interface up": {model: ixgbesim.Config{Virtual: true}, change: altered{register: 0x2fc, value: 1 << 2}},
	} {
		c.change.Model = newModel(t, c.model)
		rt, device := sim.Start(t, c.change)
		_, err := ethdev.Open(rt, device.Address()+c.keys, c.config)
		testenv.WantError(t, err, want)
	}
}

func TestFailingEachCallLeaksNothing(t *testing.T) {
	t.Parallel()
	for _, virtual := range []bool{false, true} {
		m, err := ixgbesim.New(ixgbesim.Config{Virtual: virtual}) // it may object to a write that is lost
		testenv.Must(t, err)
		rt, device := sim.Start(t, m)
		pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 256})
		testenv.Must(t, err)
		config := ethdev.Config{Pool: pool, Depth: 64}
		for n, call := 1, "the first"; call != ""; n++ {
			finish := device.Host().FailCall(n, unix.EIO)
			var port *ethdev.Port
			if virtual {
				port, err = ixgbe.OpenVF(rt, device.Address(), config)
			} else {
				port, err = ixgbe.Open(rt, ixgbe.Options{Address: device.Address()}, config)
			}
			if call = finish(); err == nil {
				testenv.Must(t, port.Close())
			}
			if leaks := device.Host().Leaks(); len(leaks) > 0 || pool.Available() != pool.Size() {
				t.Fatalf("after call %d, %s, failed: %v, and %d buffers out", n, call, leaks, pool.Size()-pool.Available())
			}
			if call == "" && (err != nil || n < 20) {
				t.Fatalf("opening made %d calls, and then said: %v", n, err)
			}
		}
	}
}
