package host

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
)

var rigConfig = Config{Router: true, Addresses: []Address{
	{Link: 0, Prefix: netip.MustParsePrefix("192.0.2.1/24")}, {Link: 0, Prefix: netip.MustParsePrefix("2001:db8::1/64")},
	{Link: 1, Prefix: netip.MustParsePrefix("198.51.100.1/24")}, {Link: 1, Prefix: netip.MustParsePrefix("2001:db8:1::1/64")},
}, Routes: []Route{{Prefix: netip.MustParsePrefix("203.0.113.0/24"), Via: netip.MustParseAddr("198.51.100.2")}}}

var hostMAC = packet.MAC{2, 0, 0, 0, 0, 9}

// rig turns one worker by hand, on its own clock, and plays the hosts behind two ports.
type rig struct {
	*Worker
	t      testing.TB
	rt     *eal.Runtime
	hostRx [2]*ethdev.RxQueue
	hostTx [2]*ethdev.TxQueue
	zero   drops
	kept   *[][]byte // if set, gets the local packets
}

type drops [dropReasons]uint64

func newRig(t testing.TB) *rig { return newRigOf(t, rigConfig) }

func newRigOf(t testing.TB, config Config) *rig {
	r := &rig{t: t, rt: porttest.Runtime(t)}
	pool, err := mbuf.NewPool(r.rt.Memory(), mbuf.PoolConfig{})
	testenv.Must(t, err)
	var ports, far [2]*ethdev.Port
	for i := range ports {
		ports[i], far[i], err = ringnet.OpenPair(r.rt, ringnet.Options{}, ringnet.Options{}, ethdev.Config{Pool: pool})
		testenv.Must(t, err)
	}
	h, err := New(r.rt, ports[:], config)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, h.Close()) }) // the runtime then reports leaked buffers
	r.Worker = h.newWorker(pooltest.Cache(t, pool), time.Hour)
	lease := func(port *ethdev.Port) (*ethdev.RxQueue, *ethdev.TxQueue) {
		rx, rxErr := port.LeaseRx(0, r.cache)
		tx, txErr := port.LeaseTx(0, r.cache)
		testenv.Must(t, rxErr, txErr)
		t.Cleanup(func() { rx.Release(); tx.Release() })
		return rx, tx
	}
	for i, port := range ports {
		rx, tx := lease(port)
		r.rx, r.tx = append(r.rx, rx), append(r.tx, tx)
		r.hostRx[i], r.hostTx[i] = lease(far[i])
	}
	r.turn(r.now)
	return r
}

func (r *rig) turn(now time.Duration) {
	r.beginTurn(now)
	for link := range r.rx {
		r.serve(r.Receive(link))
	}
	r.flush()
}

func (r *rig) serve(local, transit []mbuf.Buf) {
	if r.Forward(transit); r.kept == nil {
		r.Refuse(local)
		return
	}
	for _, b := range local {
		*r.kept = append(*r.kept, pooltest.Bytes(b))
	}
	r.cache.Free(local...)
}

func (r *rig) serveClassified() { r.serve(r.local.bufs[:r.local.n], r.transit.bufs[:r.transit.n]) }

// drops returns those since zeroDrops.
func (r *rig) drops() (d drops) {
	for why := keep + 1; why < dropReasons; why++ {
		d[why] = r.host.reasons[why].Total() - r.zero[why]
	}
	return d
}

func (r *rig) zeroDrops() {
	r.zero = drops{}
	r.zero = r.drops()
}

// datagram returns a frame for port 0.
func (r *rig) datagram(from, to string) []byte {
	source, destination := netip.MustParseAddr(from), netip.MustParseAddr(to)
	frame := packet.Ethernet(make([]byte, 64))
	network := frame.Encode(packet.EthernetFields{Destination: r.links[0].mac, Source: hostMAC, Type: packet.EtherTypeIPv4})
	if packet.IPv4(network).Encode(packet.IPv4Fields{Source: source, Destination: destination, Protocol: packet.ProtocolUDP, TTL: 9}) == nil {
		packet.IPv6(network).Encode(packet.IPv6Fields{Source: source, Destination: destination, NextHeader: packet.ProtocolUDP, HopLimit: 9})
		frame.SetType(packet.EtherTypeIPv6)
	}
	return frame
}

func (r *rig) inject(port int, frame []byte) {
	b, _ := r.cache.Alloc()
	r.cache.Write(b, frame)
	r.hostTx[port].SendOrDrop([]mbuf.Buf{b})
	r.turn(r.now)
}

// answer has a host behind port 1 say where it is.
func (r *rig) answer(address string, mac packet.MAC) {
	a := netip.MustParseAddr(address)
	r.inject(1, packet.NeighbourMessage{SenderAddr: r.source(1, a), SenderMAC: r.links[1].mac, TargetAddr: a}.Answer(mac).AppendFrame(nil))
}

// sent returns what the router has sent on a port.
func (r *rig) sent(port int) (frames []packet.Ethernet) {
	for one := make([]mbuf.Buf, 1); r.hostRx[port].Receive(one) == 1; r.cache.Free(one...) {
		frames = append(frames, slices.Clone(one[0].Bytes()))
	}
	return frames
}

// expect is sent for when there must be n frames.
func (r *rig) expect(port, n int, what string) []packet.Ethernet {
	r.t.Helper()
	frames := r.sent(port)
	if len(frames) != n {
		r.t.Fatalf("%s: got %d frames on port %d, want %d; drops %v", what, len(frames), port, n, r.drops())
	}
	return frames
}

func (r *rig) pass(d time.Duration) { r.turn(r.now + d) }

func TestSilentDrops(t *testing.T) {
	r := newRig(t)
	changed := func(at int, bytes ...byte) []byte {
		frame := r.datagram("192.0.2.2", "203.0.113.2")
		copy(frame[at:], bytes)
		return frame
	}
	for why, frames := range map[reason][][]byte{
		dropOtherHost:    {changed(0, 2, 0, 0, 0, 0, 0x77)},
		dropVLAN:         {changed(12, 0x81, 0), changed(12, 0x91, 0)},
		dropNotIP:        {changed(12, 0x88, 0xcc)},
		dropBadDiscovery: {changed(12, 8, 6)},
		dropBadHeader:    {changed(14, 0x44), changed(14, 0x55), changed(22, 8), changed(12, 0x86, 0xdd), changed(0)[:30]},
		dropTruncated:    {changed(0)[:63], r.datagram("2001:db8::2", "2001:db8:1::2")[:63]},
		dropMartianSource: {
			r.datagram("127.0.0.1", "203.0.113.2"), r.datagram("0.0.0.0", "203.0.113.2"), r.datagram("224.0.0.1", "203.0.113.2"),
			r.datagram("198.51.100.1", "203.0.113.2"), r.datagram("192.0.2.255", "10.0.0.1"), r.datagram("::1", "2001:db8:1::2"),
			r.datagram("::ffff:192.0.2.2", "2001:db8:1::2"), r.datagram("ff02::1", "2001:db8:1::2"),
		},
		dropMartianDestination: {r.datagram("192.0.2.2", "127.0.0.1"), r.datagram("2001:db8::2", "::")},
		dropLinkLocal:          {r.datagram("169.254.0.2", "203.0.113.2"), r.datagram("fe80::2", "2001:db8:1::2"), r.datagram("2001:db8::2", "fe80::7")},
		dropGroup:              {changed(0, 0xff), r.datagram("192.0.2.2", "198.51.100.255"), r.datagram("192.0.2.2", "239.0.0.1")},
		dropNoService:          {r.datagram("2001:db8::2", "ff02::1")},
	} {
		for _, frame := range frames {
			r.zeroDrops()
			if r.inject(0, frame); r.drops()[why] != 1 {
				t.Errorf("%x was not dropped as %s: %v", frame, why, r.drops())
			}
		}
	}
	r.expect(0, 0, "answers")
	r.expect(1, 0, "forwarded")
}

func TestErrorsAreLimited(t *testing.T) {
	r := newRig(t)
	for _, want := range []int{errorBurst, 10} {
		for range 2 * errorBurst {
			r.inject(0, r.datagram("192.0.2.2", "10.0.0.1"))
		}
		r.expect(0, want, "errors")
		r.pass(10 * errorInterval)
	}
}

func TestOtherErrorsLeaveRoomForTooBig(t *testing.T) {
	r := newRig(t)
	for range 2 * errorBurst {
		r.inject(0, r.datagram("192.0.2.2", "10.0.0.1"))
	}
	r.expect(0, errorBurst, "errors")
	r.links[1].mtu = packet.IPv6Len
	r.inject(0, r.datagram("2001:db8::2", "2001:db8:1::2"))
	r.expect(0, 1, "too big")
}

// manyRoutes has too many of each IP version to search one by one.
func manyRoutes() Config {
	config := rigConfig
	for i := range byte(2 * fewRoutes) {
		config.Routes = append(slices.Clip(config.Routes),
			Route{Prefix: netip.PrefixFrom(netip.AddrFrom4([4]byte{100, i}), 16), Via: netip.MustParseAddr("192.0.2.2")},
			Route{Prefix: netip.PrefixFrom(netip.AddrFrom16([16]byte{0x3f, i}), 16), Via: netip.MustParseAddr("2001:db8::2")})
	}
	return config
}

func TestTheLongestRouteWinsAmongFewOrMany(t *testing.T) {
	for _, config := range []Config{rigConfig, manyRoutes()} {
		config.Routes = append(slices.Clip(config.Routes), DefaultRoute(netip.MustParseAddr("192.0.2.9")), DefaultRoute(netip.MustParseAddr("fe80::9%1")))
		r := newRigOf(t, config)
		for to, want := range map[string]string{
			"203.0.113.7": "198.51.100.1", "8.8.8.8": "192.0.2.1", "198.51.100.7": "198.51.100.1", "2001:db8::7": "2001:db8::1", "2600::1": "2001:db8:1::1",
			"192.0.2.1": "invalid IP", "224.0.0.1": "invalid IP",
		} {
			if got := r.host.Source(netip.MustParseAddr(to)); got.String() != want {
				t.Errorf("%d routes: %s is reached from %v, want %s", len(config.Routes), to, got, want)
			}
		}
	}
}

func TestConfigureWaitsForAWorkerInTheOldTables(t *testing.T) {
	r, loaded := newRigOf(t, manyRoutes()), make(chan error, 1)
	testenv.Must(t, r.rt.Run(t.Context(), func(w *eal.Worker) error {
		if w.Index() > 0 {
			return nil
		}
		old := r.host.current.Load()
		go func() { loaded <- r.host.Configure(rigConfig.Addresses, nil) }()
		for r.host.current.Load() == old && len(loaded) == 0 {
			time.Sleep(time.Millisecond)
		}
		time.Sleep(20 * time.Millisecond) // for a hasty Configure to close them
		if old.v4.Len() == 0 {
			t.Error("the tables were closed in the middle of a turn")
		}
		return nil
	}))
	testenv.Must(t, <-loaded)
}

func TestNeighbourLife(t *testing.T) {
	for from, to := range map[string]string{"192.0.2.2": "198.51.100.2", "2001:db8::2": "2001:db8:1::2"} {
		r, moved := newRig(t), packet.MAC{2, 0, 0, 0, 0, 10}
		crosses := func(mac packet.MAC) {
			t.Helper()
			if r.inject(0, r.datagram(from, to)); r.expect(1, 1, "forwarded")[0].Destination() != mac {
				t.Fatalf("the packet did not go to %v", mac)
			}
		}
		for range maxHeldEach + 1 {
			r.inject(0, r.datagram(from, to))
		}
		r.expect(1, 1, "the request")
		r.answer(to, hostMAC)
		r.expect(1, maxHeldEach, "held packets")
		crosses(hostMAC)

		r.pass(reachableTime)
		r.pass(retryTime)
		if checks := r.expect(1, 2, "checks"); checks[0].Destination() != hostMAC || !checks[1].Destination().IsMulticast() {
			t.Errorf("want a unicast and then a multicast: %x", checks)
		}
		crosses(hostMAC)
		r.answer(to, moved)
		crosses(moved)

		r.answer(to, moved)
		if r.pass(reachableTime); len(r.host.neighbours.all)+len(r.known) != 0 {
			t.Error("an idle neighbour stays")
		}
		r.inject(0, r.datagram(from, to))
		for range maxRequests {
			r.pass(retryTime)
		}
		r.expect(1, maxRequests, "unanswered requests")
		r.expect(0, 1, "host unreachable")
	}
}

func TestScanLeavesRoomForGateways(t *testing.T) {
	r, to := newRig(t), netip.MustParseAddr("2001:db8:1::100")
	for i := range 2 * maxUnresolved {
		to = to.Next()
		r.inject(0, r.datagram("2001:db8::2", to.String()))
		r.expect(1, 1-i/maxUnresolved, "requests")
	}
	r.inject(0, r.datagram("192.0.2.2", "203.0.113.2"))
	r.answer("198.51.100.2", hostMAC)
	r.expect(1, 2, "a request and the packet")
}

// steady returns a function that routes a burst to a known neighbour.
func (r *rig) steady(from, to string) func() {
	frame, burst := r.datagram(from, to), make([]mbuf.Buf, BurstSize)
	r.inject(0, frame)
	r.answer(to, hostMAC)
	r.expect(1, 2, "a request and the packet")
	return func() {
		for _, b := range burst[:r.cache.AllocPackets(burst, 0, len(frame))] {
			copy(b.Bytes(), frame)
		}
		r.hostTx[0].SendOrDrop(burst)
		if r.turn(r.now); r.hostRx[1].Receive(burst) != BurstSize {
			r.t.Fatal("packets were lost")
		}
		r.cache.Free(burst...)
	}
}

func TestFastPathNeitherLocksNorAllocates(t *testing.T) {
	r := newRig(t)
	v4, v6 := r.steady("192.0.2.2", "198.51.100.2"), r.steady("2001:db8::2", "2001:db8:1::2")
	v4()
	v6()
	r.host.neighbours.Lock()
	defer r.host.neighbours.Unlock()
	if n := testing.AllocsPerRun(100, func() { v4(); v6() }); n != 0 {
		t.Errorf("%v allocations a burst", n)
	}
}

func BenchmarkBurst(b *testing.B) {
	for from, to := range map[string]string{"192.0.2.2": "198.51.100.2", "2001:db8::2": "2001:db8:1::2"} {
		b.Run(to, func(b *testing.B) {
			for burst := newRig(b).steady(from, to); b.Loop(); {
				burst()
			}
		})
	}
}

// A hook that sends needs the neighbours' lock, also when the error is that one never answered.
func TestErrorHooksMaySend(t *testing.T) {
	r, called := newRig(t), false
	r.host.OnError(func(w *Worker, _ mbuf.Buf, _ *packet.ICMPError) bool {
		if called = true; !w.host.neighbours.TryLock() {
			t.Fatal("the hook runs under the lock")
		}
		w.host.neighbours.Unlock()
		return false
	})
	r.inject(0, r.datagram("192.0.2.2", "198.51.100.9"))
	for range maxRequests {
		r.pass(retryTime)
	}
	if r.sent(1); !called {
		t.Error("the sender was not to be told")
	}
}
