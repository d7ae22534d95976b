package mlx5_test

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/sim"
)

var netOwnMAC = packet.MAC{2, 0, 0, 0, 0, 1}

// netRig is a port on a model whose wire the test holds. Its runtime's end checks
// that every buffer has come back.
type netRig struct {
	*testing.T
	model *mlx5model.Model
	slot  *sim.Device
	rt    *eal.Runtime
	cache *mbuf.Cache
	port  *ethdev.Port
	rx    []*ethdev.RxQueue
	tx    *ethdev.TxQueue
}

func newNetRig(t *testing.T, adjust func(mlx5model.Capabilities)) *netRig {
	t.Helper()
	m, err := mlx5model.New(mlx5model.Config{MAC: netOwnMAC, Adjust: adjust})
	testenv.Must(t, err)
	r := &netRig{T: t, model: m}
	r.rt, r.slot = sim.Start(t, m)
	r.cache = r.newCache(mbuf.PoolConfig{Size: 4096, CacheSize: 16})
	t.Cleanup(func() {
		if errs := m.Errors(); len(errs) > 0 {
			t.Errorf("the model objects: %q", errs)
		}
	})
	return r
}

func (r *netRig) newCache(config mbuf.PoolConfig) *mbuf.Cache {
	pool, err := mbuf.NewPool(r.rt.Memory(), config)
	testenv.Must(r, err)
	return pooltest.Cache(r, pool)
}

// open opens the port with keys, such as ",vlan_strip=1", and leases its queues.
func (r *netRig) open(keys string, config ethdev.Config) *netRig {
	r.Helper()
	var err error
	config.Pool = r.cache.Pool()
	r.port, err = ethdev.Open(r.rt, r.slot.Address()+keys, config)
	testenv.Must(r, err)
	queues, _ := r.port.QueueCounts()
	for i := range queues {
		rx, err := r.port.LeaseRx(i, r.cache)
		testenv.Must(r, err)
		r.Cleanup(rx.Release)
		r.rx = append(r.rx, rx)
	}
	r.tx, err = r.port.LeaseTx(0, r.cache)
	testenv.Must(r, err)
	r.Cleanup(r.tx.Release)
	return r
}

func (r *netRig) await(what string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("timed out awaiting %s; counters %+v", what, r.port.Stats())
		}
	}
}

// settle has the model finish all that it has been given.
func (r *netRig) settle() {
	for r.slot.Step() {
	}
}

// netArrival is a received packet.
type netArrival struct {
	frame           []byte
	queue           int
	hash            uint32
	checksum        mbuf.Checksum
	tag             mbuf.VLAN
	hashed, chained bool
}

// arrive puts frames on the wire, and returns what the queues then have.
func (r *netRig) arrive(frames ...[]byte) (got []netArrival) {
	for _, frame := range frames {
		r.model.Inject(frame)
	}
	r.settle()
	room := make([]mbuf.Buf, 1024)
	for queue, rx := range slices.Concat(r.rx, r.rx) { // the first poll may only change rings
		for _, b := range room[:rx.Receive(room)] {
			a := netArrival{frame: pooltest.Bytes(b), queue: queue % len(r.rx), checksum: b.Checksum(), chained: b.Chained()}
			a.hash, a.hashed = b.RSSHash()
			a.tag, _ = b.VLAN()
			got = append(got, a)
			r.cache.Free(b)
		}
	}
	return got
}

// arriveOne requires that a frame is received.
func (r *netRig) arriveOne(frame []byte) netArrival {
	r.Helper()
	got := r.arrive(frame)
	if len(got) != 1 {
		r.Fatalf("%d packets arrived for %.64x; counters %+v", len(got), frame, r.port.Stats())
	}
	return got[0]
}

// send returns the frames that packets become on the wire.
func (r *netRig) send(bufs ...mbuf.Buf) [][]byte {
	r.Helper()
	r.await("room to send", func() bool {
		bufs = bufs[r.tx.Send(bufs):]
		r.settle()
		return len(bufs) == 0
	})
	r.tx.Send(nil)
	return r.model.Sent()
}

func (r *netRig) packet(frame []byte) mbuf.Buf { return pooltest.Packet(r, r.cache, frame) }

func (r *netRig) expectFrames(got [][]byte, want ...[]byte) {
	r.Helper()
	if len(got) != len(want) {
		r.Fatalf("%d frames, want %d", len(got), len(want))
	}
	for i, frame := range want {
		if frame = append(slices.Clip(frame), make([]byte, max(60-len(frame), 0))...); !bytes.Equal(got[i], frame) {
			r.Fatalf("frame %d has %d bytes, want %d\n got %.128x\nwant %.128x", i, len(got[i]), len(frame), got[i], frame)
		}
	}
}

// netFlow describes a TCP or UDP frame to the port.
type netFlow struct {
	ipv6, udp bool
	extension bool // an IPv6 header of destination options
	port      uint16
	payload   int
}

func (f netFlow) addresses() (source, destination netip.Addr) {
	if f.ipv6 {
		return netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("2001:db8::2")
	}
	return netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("198.18.0.2")
}

// build returns a finished frame, and where its checksum is.
func (f netFlow) build() (frame []byte, start, offset int) {
	source, destination := f.addresses()
	protocol, etherType, start, header, offset := packet.ProtocolTCP, packet.EtherTypeIPv4, 34, 20, 16
	if f.udp {
		protocol, header, offset = packet.ProtocolUDP, 8, 6
	}
	if f.ipv6 {
		etherType, start = packet.EtherTypeIPv6, 54
	}
	if f.extension {
		start += 8
	}
	frame = make([]byte, start+header, start+header+f.payload)
	for i := range f.payload {
		frame = append(frame, byte(i%251))
	}
	packet.Ethernet(frame).Encode(packet.EthernetFields{Destination: netOwnMAC, Source: packet.MAC{2, 0, 0, 0, 0, 2}, Type: etherType})
	if f.extension {
		const destinationOptions = 60
		frame[54], protocol = byte(protocol), destinationOptions
	}
	if f.ipv6 {
		packet.IPv6(frame[14:]).Encode(packet.IPv6Fields{Source: source, Destination: destination, NextHeader: protocol, HopLimit: 64})
	} else {
		packet.IPv4(frame[14:]).Encode(packet.IPv4Fields{Source: source, Destination: destination, Protocol: protocol, TTL: 64})
	}
	if f.udp {
		packet.UDP(frame[start:]).Encode(packet.UDPFields{SourcePort: f.port, DestinationPort: 9})
		packet.UDP(frame[start:]).FillChecksum(source, destination)
	} else {
		packet.TCP(frame[start:]).Encode(packet.TCPFields{SourcePort: f.port, DestinationPort: 9, Flags: packet.TCPAck | packet.TCPPsh})
		packet.TCP(frame[start:]).FillChecksum(source, destination)
	}
	return frame, start, offset
}

func (f netFlow) frame() []byte {
	frame, _, _ := f.build()
	return frame
}

func netTagged(frame []byte, tag mbuf.VLAN) []byte {
	return slices.Insert(slices.Clone(frame), 12, byte(tag.TPID>>8), byte(tag.TPID), byte(tag.TCI>>8), byte(tag.TCI))
}

// likeConnectX4 takes away what that adapter lacks.
func likeConnectX4(caps mlx5model.Capabilities) {
	eth := caps.Page(prm.CapTypeEthernet)
	prm.EthCapEnhancedMultiPktSendWQE.Set(eth, false)
	prm.EthCapWQEVLANInsert.Set(eth, false)
	prm.EthCapWQEInlineMode.Set(eth, 0)
}
