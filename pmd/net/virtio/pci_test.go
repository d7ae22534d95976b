package virtio_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/virtio"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/virtionet"
)

func TestRingAndPoolShapes(t *testing.T) {
	for name, rings := range layouts {
		for _, c := range []struct {
			size int
			pool mbuf.PoolConfig
		}{
			{4, mbuf.PoolConfig{}},
			{64, mbuf.PoolConfig{Headroom: -1, DataRoom: 200}},
			{32768, mbuf.PoolConfig{Size: 36000, Headroom: 5, DataRoom: 256}},
		} {
			t.Run(fmt.Sprint(name, c.size), func(t *testing.T) {
				rt, device := sim.Start(t, newModel(t, virtionet.Config{Loopback: true, RingSize: 32768}))
				rings.Size = c.size
				port, err := virtio.Open(rt, virtio.Options{Address: device.Address(), Rings: rings},
					ethdev.Config{Pool: newPool(t, rt, c.pool), MTU: 5000, MAC: stranger})
				testenv.Must(t, err)
				e := lease(t, port)
				stream(e, e, 0, 0, 60)
			})
		}
	}
}

func TestPoolOfOtherMemory(t *testing.T) {
	rt, device := sim.Start(t, newModel(t, virtionet.Config{}))
	_, err := ethdev.Open(rt, device.Address(), ethdev.Config{Pool: pooltest.New(t, mbuf.PoolConfig{})})
	testenv.WantError(t, err, "make it in this runtime's Memory")
}

func TestErrorNamesTheAddressOnce(t *testing.T) {
	rt, device := sim.Start(t, newModel(t, virtionet.Config{}))
	held, err := vfio.Open(rt, device.Address())
	testenv.Must(t, err)
	defer held.Close()
	_, err = ethdev.Open(rt, device.Address(), ethdev.Config{Pool: newPool(t, rt, mbuf.PoolConfig{})})
	if prefix := device.Address() + ": "; !strings.HasPrefix(fmt.Sprint(err), prefix) || strings.Count(err.Error(), prefix) != 1 {
		t.Errorf("got %v, want an error that names the device once", err)
	}
}

func TestAddressFilter(t *testing.T) {
	own, group := packet.MAC{2, 1, 2, 3, 4, 5}, packet.MAC{1, 0, 0x5e, 0, 0, 1}
	model := newModel(t, virtionet.Config{MAC: own})
	e, _ := openModel(t, model, virtio.Rings{}, ethdev.Config{})
	if got := e.Info().MAC; got != own {
		t.Fatalf("the address is %v, want %v", got, own)
	}
	passes := func(want ...packet.MAC) {
		t.Helper()
		var frames [][]byte
		for _, to := range []packet.MAC{own, stranger, group, broadcast} {
			if model.Inject(frame(to, 0, 60)); slices.Contains(want, to) {
				frames = append(frames, frame(to, 0, 60))
			}
		}
		e.expect(0, frames...)
	}
	passes(own, group, broadcast)
	testenv.Must(t, e.SetPromiscuous(true))
	passes(own, stranger, group, broadcast)
	testenv.Must(t, errors.Join(e.SetPromiscuous(false), e.SetMAC(stranger)))
	passes(stranger, group, broadcast)
}

func TestWithoutControlQueue(t *testing.T) {
	e, _ := openModel(t, newModel(t, virtionet.Config{NoControl: true}), virtio.Rings{}, ethdev.Config{})
	for _, err := range []error{e.SetMAC(stranger), e.SetRSS(ethdev.RSS{})} {
		if !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("got %v, want ErrUnsupported", err)
		}
	}
}

var source, destination = netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("198.18.0.2")

func udpFrame(port, id uint16, payload []byte) []byte {
	data := append(make([]byte, packet.EthernetLen+packet.IPv4Len+packet.UDPLen), payload...)
	ip := packet.IPv4(packet.Ethernet(data).Encode(packet.EthernetFields{Destination: broadcast, Source: stranger, Type: packet.EtherTypeIPv4}))
	udp := packet.UDP(ip.Encode(packet.IPv4Fields{Source: source, Destination: destination, Protocol: packet.ProtocolUDP, TTL: 64, ID: id}))
	udp.Encode(packet.UDPFields{SourcePort: port, DestinationPort: 9})
	udp.FillChecksum(source, destination)
	return data
}

func TestRSS(t *testing.T) {
	model := newModel(t, virtionet.Config{})
	e, _ := openModel(t, model, virtio.Rings{}, ethdev.Config{RxQueues: 3, TxQueues: 4})
	for _, change := range []ethdev.RSS{{}, {Key: packet.SymmetricRSSKey(), Table: []uint16{2, 0, 2, 1}}} {
		testenv.Must(t, e.SetRSS(change))
		rss, err := e.RSS()
		testenv.Must(t, err)
		hasher, err := packet.NewHasher(rss.Key, rss.Fields)
		testenv.Must(t, err)
		var want [3][][]byte
		for port := range uint16(60) {
			data := udpFrame(1000+port*37, 0, make([]byte, 20))
			hash, _ := hasher.Frame(data)
			queue := rss.Table[hash%uint32(len(rss.Table))]
			want[queue] = append(want[queue], data)
			model.Inject(data)
		}
		for queue, frames := range want {
			if len(frames) == 0 {
				t.Errorf("no flow goes to queue %d", queue)
			}
			e.expect(queue, frames...)
		}
	}
}

// Without RSS, the model answers on the pair that a frame was sent on.
func TestFewerReceiveQueuesWithoutRSS(t *testing.T) {
	model := newModel(t, virtionet.Config{NoRSS: true, Loopback: true})
	e, _ := openModel(t, model, virtio.Rings{Size: 16}, ethdev.Config{RxQueues: 2, TxQueues: 5})
	e.expectEveryPair(e)
}

// The model cuts only TCP, and the ring holds fewer frames than the packet makes.
func TestSegmentationThatTheDeviceLacks(t *testing.T) {
	const size, udpAt = 500, packet.EthernetLen + packet.IPv4Len
	model := newModel(t, virtionet.Config{})
	e, _ := openModel(t, model, virtio.Rings{Size: 4}, ethdev.Config{})
	payload := frame(stranger, 1, 9*size+1)
	b := pooltest.Packet(t, e.cache, udpFrame(7, 0, payload))
	packet.UDP(b.Bytes()[udpAt:]).SetChecksum(packet.PseudoHeaderSum(source, destination, packet.ProtocolUDP, b.Len()-udpAt))
	b.SetUnfinishedChecksum(udpAt, 6)
	b.SetSegmentSize(size)
	var got, want [][]byte
	for part := range slices.Chunk(payload, size) {
		want = append(want, udpFrame(7, uint16(len(want)), part))
	}
	waiting := []mbuf.Buf{b}
	testenv.Eventually(t, "the frames leave", func() bool {
		waiting, got = waiting[e.tx[0].Send(waiting):], append(got, model.Collect()...)
		return len(got) >= len(want)
	})
	if !slices.EqualFunc(got, want, bytes.Equal) {
		t.Fatalf("got  %.50x\nwant %.50x", got, want)
	}
}

func TestMTU(t *testing.T) {
	for _, c := range []struct {
		model       virtionet.Config
		mtu, maxMTU int
	}{
		{virtionet.Config{}, 1500, 65535},
		{virtionet.Config{MTU: 9000}, 9000, 9000},
		{virtionet.Config{MTU: 9000, NoMergeable: true}, 1500, 2026},
	} {
		e, _ := openModel(t, newModel(t, c.model), virtio.Rings{}, ethdev.Config{})
		if info := e.Info(); info.MTU != c.mtu || info.MaxMTU != c.maxMTU {
			t.Errorf("%+v: MTU %d of at most %d, want %d of %d", c.model, info.MTU, info.MaxMTU, c.mtu, c.maxMTU)
		}
	}
}

func TestLinkAndRemoval(t *testing.T) {
	for _, noMSIX := range []bool{false, true} {
		model := newModel(t, virtionet.Config{Loopback: true, NoMSIX: noMSIX})
		e, device := openModel(t, model, virtio.Rings{}, ethdev.Config{MAC: stranger, MTU: 9000})
		if link := e.Link(); !link.Up || link.Mbps != 100000 {
			t.Fatalf("the link is %+v", link)
		}
		model.SetLink(false)
		if e.awaitDown("no carrier"); e.offer(0, frame(stranger, 0, 60)) {
			t.Fatal("a link that is down took a frame")
		}
		model.SetLink(true)
		e.awaitUp()
		stream(e, e, 0, 0, 20)

		device.Remove()
		e.awaitDown("removed")
		testenv.WantError(t, e.SetPromiscuous(true), "removed")
		e.awaitBuffers()
	}
}

// awaitBuffers requires that polling a port without a device empties its rings.
func (e *end) awaitBuffers() {
	e.t.Helper()
	testenv.Eventually(e.t, "the buffers return", func() bool {
		if len(e.receive(0)) > 0 || e.offer(0, frame(stranger, 0, 60)) {
			e.t.Fatal("a port without a device moved a frame")
		}
		return e.Pool().Available() == e.Pool().Size()
	})
}

func TestFailingEachCallLeaksNothing(t *testing.T) {
	rt, device := sim.Start(t, newModel(t, virtionet.Config{}))
	pool := newPool(t, rt, mbuf.PoolConfig{Size: 1024})
	for n := 1; ; n++ {
		finish := device.Host().FailCall(n, unix.EIO)
		port, err := virtio.Open(rt, virtio.Options{Address: device.Address()}, ethdev.Config{Pool: pool, Queues: 2})
		call := finish()
		if err == nil {
			testenv.Must(t, port.Close())
		}
		if leaks := device.Host().Leaks(); len(leaks) > 0 || pool.Available() != pool.Size() {
			t.Fatalf("after call %d, %s, failed: %v, and %d buffers out", n, call, leaks, pool.Size()-pool.Available())
		}
		if call == "" {
			if testenv.Must(t, err); n < 20 {
				t.Fatalf("opening made only %d calls", n)
			}
			return
		}
	}
}

func TestOpenErrors(t *testing.T) {
	rt, device := sim.Start(t, newModel(t, virtionet.Config{Pairs: 2}))
	pool := newPool(t, rt, mbuf.PoolConfig{})
	for args, want := range map[string]string{
		device.Address():                             "the device has 2",
		device.Address() + ",queue_size=100":         "power of two",
		device.Address() + ",path=x":                 "packed_vq",
		"virtio_user0,path=x,iface=tap0":             "use net_tap",
		"net_virtio0":                                "takes a PCI address",
		"net_virtio_user0":                           "add path=",
		"virtio_user0,path=" + t.TempDir():           "is not a socket",
		"net_virtio_user0,path=x,queues=2":           "raise that",
		"net_virtio_user0,server=1,path=/missing/at": "no such file",
	} {
		_, err := ethdev.Open(rt, args, ethdev.Config{Pool: pool, Queues: 3})
		testenv.WantError(t, err, want)
	}
	_, err := ethdev.Open(rt, device.Address(), ethdev.Config{Pool: newPool(t, rt, mbuf.PoolConfig{DataRoom: 64})})
	testenv.WantError(t, err, "DataRoom")
}
