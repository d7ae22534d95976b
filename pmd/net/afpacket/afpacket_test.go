package afpacket_test

import (
	"bytes"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// rig is a veth pair, "a" and "b", on which to open ports.
type rig struct {
	*testing.T
	net   *netlab.Namespace
	rt    *eal.Runtime
	cache *mbuf.Cache
}

type end struct {
	*ethdev.Port
	rx []*ethdev.RxQueue
	tx *ethdev.TxQueue
}

func newRig(t *testing.T) *rig { return newRigWith(t, 9000, mbuf.PoolConfig{}) }

func newRigWith(t *testing.T, mtu int, pool mbuf.PoolConfig) *rig {
	r := &rig{T: t, net: netlab.SilentPair(t, netlab.VethOptions{MTU: mtu})}
	r.cache = pooltest.Cache(t, pooltest.New(t, pool))
	r.rt = porttest.RuntimeWith(t, eal.Config{})
	return r
}

func (r *rig) open(keys string, queues int) (e end) {
	testenv.Must(r, r.net.Do(func() (err error) {
		name := "net_af_packet_" + strings.NewReplacer("=", "", ",", "").Replace(keys)
		e.Port, err = ethdev.Open(r.rt, name+","+keys, ethdev.Config{Pool: r.cache.Pool(), RxQueues: queues})
		return err
	}))
	for i := range queues {
		rx, err := e.LeaseRx(i, r.cache)
		testenv.Must(r, err)
		r.Cleanup(rx.Release)
		e.rx = append(e.rx, rx)
	}
	var err error
	e.tx, err = e.LeaseTx(0, r.cache)
	testenv.Must(r, err)
	r.Cleanup(e.tx.Release)
	return e
}

func (r *rig) send(from end, frames ...[]byte) {
	var bufs []mbuf.Buf
	for _, data := range frames {
		bufs = append(bufs, pooltest.Packet(r, r.cache, data))
	}
	from.tx.SendOrDrop(bufs)
}

// next returns a packet that is freed when the test ends.
func (r *rig) next(rx *ethdev.RxQueue) mbuf.Buf {
	r.Helper()
	var one [1]mbuf.Buf
	testenv.Eventually(r, "a frame arrives", func() bool { return rx.Receive(one[:]) == 1 })
	r.Cleanup(func() { r.cache.Free(one[0]) })
	return one[0]
}

func (r *rig) expect(rx *ethdev.RxQueue, frames ...[]byte) {
	r.Helper()
	for i, want := range frames {
		if got := pooltest.Bytes(r.next(rx)); !bytes.Equal(got, want) {
			r.Fatalf("frame %d: got %d bytes, %.30x, want %d, %.30x", i, len(got), got, len(want), want)
		}
	}
}

var addresses = []byte{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2}

func frame(length int, fill byte) []byte {
	return slices.Concat(addresses, []byte{0x88, 0xb5}, bytes.Repeat([]byte{fill}, length-packet.EthernetLen))
}

func TestVLANTagsAreRestoredAroundAnUnfinishedChecksum(t *testing.T) {
	r := newRig(t)
	a, b := r.open("iface=a", 1), r.open("iface=b", 1)
	for _, tags := range [][]byte{
		nil, {0x81, 0, 0, 0}, {0x81, 0, 0xff, 0xfe}, {0x88, 0xa8, 0, 0}, {0x88, 0xa8, 0x20, 5, 0x81, 0, 0, 7}, {0x81, 0, 0, 1, 0x81, 0, 0, 2},
	} {
		for _, c := range []struct{ payload, segmentSize int }{{10, 0}, {5000, 0}, {1000, 400}, {60000, 1400}} {
			ip := make(packet.IPv4, packet.IPv4Len+packet.TCPLen+c.payload)
			ip[0], ip[9], ip[packet.IPv4Len+12] = 0x45, byte(packet.ProtocolTCP), 5<<4
			ip.SetTotalLen(uint16(len(ip)))
			ip.SetSource(netip.MustParseAddr(netlab.LeftIPv4))
			ip.SetDestination(netip.MustParseAddr(netlab.RightIPv4))
			want := slices.Concat(addresses, tags, []byte{8, 0}, ip)
			wantStart := packet.EthernetLen + len(tags) + packet.IPv4Len
			sent := pooltest.Packet(t, r.cache, want)
			sent.SetUnfinishedChecksum(wantStart, 16)
			sent.SetSegmentSize(uint16(c.segmentSize))
			a.tx.SendOrDrop([]mbuf.Buf{sent})

			got := r.next(b.rx[0])
			start, offset, _ := got.UnfinishedChecksum()
			if !bytes.Equal(pooltest.Bytes(got), want) || start != wantStart || offset != 16 || got.SegmentSize() != c.segmentSize || got.Offloads()&mbuf.OffloadVLAN != 0 {
				t.Fatalf("tags %x, %+v: got %d bytes, %.24x, checksum at %d+%d, segments of %d", tags, c, got.Len(), got.Bytes(), start, offset, got.SegmentSize())
			}
		}
	}
}

func TestLargeFramesKeepTheirPlaceEvenAcrossALinkFlap(t *testing.T) {
	r := newRig(t)
	a, b := r.open("iface=a,framesz=256", 1), r.open("iface=b,framesz=512", 1)
	var frames [][]byte
	for i := range 100 {
		frames = append(frames, frame([]int{60, 9000, 200 + i/5*2, 420 + i/5*2, 2049}[i%5], byte(i)))
	}
	r.send(a, frames...)
	r.expect(b.rx[0], frames[:50]...)
	testenv.Must(t, r.net.SetUp("b", false), r.net.SetUp("b", true))
	r.expect(b.rx[0], frames[50:]...)
}

func TestFanoutSharesFramesAndEchoesNone(t *testing.T) {
	r := newRig(t)
	a, b := r.open("iface=a", 1), r.open("iface=b,fanout_mode=lb,qpairs=2", 2)
	r.send(b, frame(60, 1), frame(3000, 2))
	r.expect(a.rx[0], frame(60, 1), frame(3000, 2))
	same := frame(60, 3)
	r.send(a, same, same, same, same)
	r.expect(b.rx[0], same, same)
	r.expect(b.rx[1], same, same)
	r.send(b, frame(60, 4))
	r.expect(a.rx[0], frame(60, 4))
}

func TestKernelDropsAreMissed(t *testing.T) {
	r := newRig(t)
	a, b := r.open("iface=a", 1), r.open("iface=b,framecnt=32,blocksz=65536", 1)
	r.send(a, slices.Repeat([][]byte{frame(60, 0)}, 100)...)
	testenv.Eventually(t, "the drops are counted", func() bool { return b.Stats().RxMissed == 100-32 })
}

func TestFrameThatThePeerRefusesLeavesTheRest(t *testing.T) {
	r := newRig(t)
	a, b := r.open("iface=a", 1), r.open("iface=b", 1)
	testenv.Must(t, b.SetMTU(1000))
	r.send(a, frame(60, 1), frame(1500, 2), frame(60, 3))
	r.send(a, frame(60, 4))
	r.expect(b.rx[0], frame(60, 1), frame(60, 3), frame(60, 4))
	if stats := a.Stats(); stats.TxPackets != 3 || stats.Drops[ethdev.TxError] != 1 {
		t.Errorf("got %+v", stats)
	}
}

func TestPromiscuousModeLastsAsLongAsThePort(t *testing.T) {
	r := newRig(t)
	a, b := r.open("iface=a", 1), r.open("iface=b", 1)
	expectCount := func(want int) {
		t.Helper()
		testenv.Must(t, r.net.WithLink("b", func(link netlink.Link) error {
			if got := link.Attrs().Promisc; got != want {
				t.Errorf("promiscuity is %d, want %d", got, want)
			}
			return nil
		}))
	}
	testenv.Must(t, b.SetPromiscuous(true), b.SetPromiscuous(true), b.SetPromiscuous(false))
	expectCount(0)
	own, mac := frame(60, 2), b.Info().MAC
	copy(own, mac[:])
	r.send(a, frame(3000, 1), own)
	r.expect(b.rx[0], own)
	testenv.Must(t, b.SetPromiscuous(true))
	expectCount(1)
	r.send(a, frame(3000, 3))
	r.expect(b.rx[0], frame(3000, 3))
	testenv.Must(t, b.Close())
	expectCount(0)
}

func TestLinuxIsToldOfTheFilter(t *testing.T) {
	r := newRig(t)
	b := r.open("iface=b", 1)
	joined := func() bool {
		var groups []byte
		testenv.Must(t, r.net.Do(func() (err error) {
			groups, err = os.ReadFile("/proc/thread-self/net/dev_mcast")
			return err
		}))
		return bytes.Contains(groups, []byte("01005e010203"))
	}
	testenv.Must(t, b.SetFilter(ethdev.Filter{Multicast: []packet.MAC{{1, 0, 0x5e, 1, 2, 3}}}))
	b.rx[0].Release()
	b.tx.Release()
	atFirst := joined()
	testenv.Must(t, b.Stop(), r.net.SetMTU("b", 1234))
	whileStopped := joined()
	testenv.Must(t, b.Start(t.Context(), ethdev.QueueConfig{})) // from outside the namespace
	if !atFirst || whileStopped || !joined() || b.Info().MTU != 1234 {
		t.Errorf("in the group at first: %v, while stopped: %v, and now: %v; the MTU is %d", atFirst, whileStopped, joined(), b.Info().MTU)
	}
}
