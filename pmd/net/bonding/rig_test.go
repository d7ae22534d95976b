package bonding_test

import (
	"encoding/binary"
	"net/netip"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/bonding"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
)

// cables returns the two ends of some links.
func cables(t testing.TB, rt *eal.Runtime, n int, config ethdev.Config) (near, far []*ethdev.Port) {
	for range n {
		a, b, err := ringnet.OpenPair(rt, ringnet.Options{}, ringnet.Options{}, config)
		testenv.Must(t, err)
		t.Cleanup(func() { testenv.Must(t, a.Close()); testenv.Must(t, b.Close()) })
		near, far, config.Pool = append(near, a), append(far, b), a.Pool()
	}
	return near, far
}

func bondOf(t testing.TB, rt *eal.Runtime, o bonding.Options, members []*ethdev.Port) *ethdev.Port {
	o.Members = members
	bond, err := bonding.Open(rt, o, ethdev.Config{})
	testenv.Must(t, err)
	return bond
}

// awaitActive waits for members to be in use or not, as in "+-".
func awaitActive(t testing.TB, rt *eal.Runtime, bond *ethdev.Port, want string) {
	t.Helper()
	testenv.Eventually(t, "members "+want, func() bool {
		got := ""
		for _, m := range bonding.Members(rt, bond) {
			got += map[bool]string{true: "+", false: "-"}[m.Active]
		}
		return got == want
	})
}

// end is a port with its first queues leased.
type end struct {
	*ethdev.Port
	t     testing.TB
	cache *mbuf.Cache
	rx    *ethdev.RxQueue
	tx    *ethdev.TxQueue
}

func lease(t testing.TB, port *ethdev.Port) (e *end) {
	var err error
	e = &end{Port: port, t: t, cache: port.Pool().NewCache()}
	e.rx, err = port.LeaseRx(0, e.cache)
	testenv.Must(t, err)
	e.tx, err = port.LeaseTx(0, e.cache)
	testenv.Must(t, err)
	t.Cleanup(e.release)
	return e
}

func (e *end) release() { e.rx.Release(); e.tx.Release(); e.cache.Close() }

func (e *end) packets(frames ...[]byte) (bufs []mbuf.Buf) {
	for _, frame := range frames {
		bufs = append(bufs, pooltest.Packet(e.t, e.cache, frame))
	}
	return bufs
}

func (e *end) send(frames ...[]byte) {
	e.t.Helper()
	if n := e.tx.SendOrDrop(e.packets(frames...)); n != len(frames) {
		e.t.Fatalf("%s took %d of %d packets", e.Name(), n, len(frames))
	}
}

func (e *end) drain() (frames [][]byte) {
	for got := porttest.Receive(e.rx, e.cache); got != nil; got = porttest.Receive(e.rx, e.cache) {
		frames = append(frames, got...)
	}
	return frames
}

// lab is a bond whose members' peers stand for a switch's ports.
type lab struct {
	rt      *eal.Runtime
	bond    *end
	members []*ethdev.Port
	peers   []*end
}

func newLab(t testing.TB, n int, o bonding.Options, withPrimary bool) *lab {
	l := &lab{rt: porttest.Runtime(t)}
	near, far := cables(t, l.rt, n, ethdev.Config{Depth: 256, ExtraBuffers: 8192})
	if withPrimary {
		o.Primary = near[0]
	}
	l.members, l.bond = near, lease(t, bondOf(t, l.rt, o, near))
	for _, port := range far {
		l.peers = append(l.peers, lease(t, port))
	}
	return l
}

var (
	someMAC   = packet.MAC{2, 0, 0, 0, 0, 1}
	broadcast = packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
)

const flowAt, numberAt = 34, 42

// datagram returns a numbered UDP packet from a port.
func datagram(to packet.MAC, flow, number int) []byte {
	frame := make([]byte, 60)
	ip := packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: to, Source: someMAC, Type: packet.EtherTypeIPv4})
	packet.IPv4(ip).Encode(packet.IPv4Fields{Protocol: packet.ProtocolUDP, Source: netip.MustParseAddr("192.0.2.1"), Destination: netip.MustParseAddr("192.0.2.2")})
	binary.BigEndian.PutUint16(frame[flowAt:], uint16(flow))
	binary.BigEndian.PutUint16(frame[numberAt:], uint16(number))
	return frame
}

func field(frame []byte, at int) int { return int(binary.BigEndian.Uint16(frame[at:])) }

// flows returns packets that are numbered from 0, of so many flows in turn.
func flows(count, flows int) (frames [][]byte) {
	for i := range count {
		frames = append(frames, datagram(someMAC, i%flows, i))
	}
	return frames
}
