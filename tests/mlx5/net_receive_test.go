package mlx5_test

import (
	"bytes"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

func TestNetRSS(t *testing.T) {
	r := newNetRig(t, nil).open("", ethdev.Config{Queues: 3})
	var frames [][]byte
	for i := range 160 {
		frames = append(frames, netFlow{ipv6: i&1 != 0, udp: i&2 != 0, port: uint16(i), payload: 20}.frame())
	}
	fragment, other := netFlow{udp: true, payload: 24}.frame(), netFlow{payload: 20}.frame()
	fragment[20] |= 0x20
	other[12] = 0x88
	frames = append(frames, fragment, other, netTagged(frames[4], mbuf.VLAN{TPID: 0x8100, TCI: 5}))

	for _, change := range []ethdev.RSS{
		{},
		{Key: packet.SymmetricRSSKey()},
		{Table: []uint16{2, 1, 1, 2}},
		{Fields: packet.HashIPv4 | packet.HashUDPv6},
		{Fields: packet.HashAll, Key: packet.DefaultRSSKey()},
	} {
		testenv.Must(t, r.port.SetRSS(change))
		rss, err := r.port.RSS()
		testenv.Must(t, err)
		if !bytes.HasPrefix(rss.Key, change.Key) || !slices.Equal(rss.Table[:len(change.Table)], change.Table) || change.Fields != 0 && rss.Fields != change.Fields {
			t.Fatalf("set %v, and read %v", change, rss)
		}
		hasher, err := packet.NewHasher(rss.Key, rss.Fields)
		testenv.Must(t, err)
		got := r.arrive(frames...)
		if len(got) != len(frames) {
			t.Fatalf("%d of %d frames arrived", len(got), len(frames))
		}
		for _, a := range got {
			hash, hashed := hasher.Frame(a.frame)
			queue := 0
			if hashed {
				queue = int(rss.Table[hash%uint32(len(rss.Table))])
			}
			if a.hashed != hashed || a.hash != hash || a.queue != queue {
				t.Fatalf("after %v: got %+v, want hash %d (%v) on queue %d", change, a, hash, hashed, queue)
			}
		}
	}
}

func TestNetReceiveChecksums(t *testing.T) {
	r := newNetRig(t, nil).open("", ethdev.Config{})
	var frames [][]byte
	var want []mbuf.Checksum
	for i := range 4 {
		good := netFlow{ipv6: i&1 != 0, udp: i&2 != 0, payload: 33}.frame()
		bad, other := slices.Clone(good), slices.Clone(good)
		bad[len(bad)-1]++
		other[12] = 0x88
		frames, want = append(frames, good, bad, other), append(want, mbuf.ChecksumGood, mbuf.ChecksumBad, mbuf.ChecksumUnknown)
	}
	var got []mbuf.Checksum
	for _, a := range r.arrive(frames...) {
		got = append(got, a.checksum)
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestNetVLANStrip(t *testing.T) {
	tag, plain := mbuf.VLAN{TPID: 0x8100, TCI: 0xa00b}, netFlow{payload: 40}.frame()
	tagged := netTagged(plain, tag)
	if a := newNetRig(t, nil).open("", ethdev.Config{}).arriveOne(tagged); !bytes.Equal(a.frame, tagged) || a.tag.TPID != 0 {
		t.Errorf("by default, got %+v", a)
	}
	if a := newNetRig(t, nil).open(",vlan_strip=1", ethdev.Config{}).arriveOne(tagged); !bytes.Equal(a.frame, plain) || a.tag != tag {
		t.Errorf("with vlan_strip, got %+v", a)
	}
}

func TestNetFilter(t *testing.T) {
	other, broadcast := packet.MAC{2, 0, 0, 0, 0, 9}, packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	group, otherGroup := packet.MAC{1, 0, 0x5e, 0, 0, 1}, packet.MAC{0x33, 0x33, 0, 0, 0, 1}
	all := []packet.MAC{netOwnMAC, other, broadcast, group, otherGroup}
	expect := func(r *netRig, want ...packet.MAC) {
		t.Helper()
		var got []packet.MAC
		for _, to := range all {
			for _, a := range r.arrive(append(to[:], netFlow{payload: 20}.frame()[6:]...)) {
				got = append(got, packet.MAC(a.frame))
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("received frames to %v, want %v", got, want)
		}
	}
	r := newNetRig(t, nil).open("", ethdev.Config{})
	expect(r, netOwnMAC, broadcast, group, otherGroup)
	testenv.Must(t, r.port.SetPromiscuous(true))
	expect(r, all...)
	testenv.Must(t, r.port.SetPromiscuous(false))
	testenv.Must(t, r.port.SetMAC(other))
	expect(r, other, broadcast, group, otherGroup)
	expect(newNetRig(t, nil).open(",multicast=01:00:5e:00:00:01", ethdev.Config{}), netOwnMAC, broadcast, group)
}

func TestNetScatterAndMTU(t *testing.T) {
	r := newNetRig(t, nil).open("", ethdev.Config{Queues: 2, Depth: 256})
	sized := func(n int) []byte { return netFlow{udp: true, port: uint16(n), payload: n - 42}.frame() }
	for _, mtu := range []int{9000, 3000, 1500} {
		// A frame that waits in the old ring is not lost.
		r.model.Inject(sized(100))
		r.settle()
		testenv.Must(t, r.port.SetMTU(mtu))
		if got := r.arrive(); len(got) != 1 {
			t.Fatalf("%d frames outlived the change to MTU %d, want 1", len(got), mtu)
		}
		for n := 60; n < mtu+22; n += 61 { // laps the ring
			for _, n := range []int{n, mtu + 22, min(mtu, 2048), min(mtu, 2049)} {
				if a := r.arriveOne(sized(n)); !bytes.Equal(a.frame, sized(n)) || a.chained != (n > 2048) || a.checksum != mbuf.ChecksumGood || !a.hashed {
					t.Fatalf("MTU %d: a frame of %d bytes arrived as %d, or with the wrong metadata", mtu, n, len(a.frame))
				}
			}
		}
		if len(r.arrive(sized(mtu+23))) != 0 {
			t.Errorf("a frame over the MTU of %d arrived", mtu)
		}
	}
	// Rings that no queue came to are given back, and their frames counted.
	for range 20 {
		testenv.Must(t, r.port.SetMTU(9000))
		r.model.Inject(sized(100))
		r.settle()
		testenv.Must(t, r.port.SetMTU(1500))
	}
	if r.arriveOne(sized(100)); r.port.Stats().RxMissed != 20 {
		t.Errorf("counters %+v, want 20 missed", r.port.Stats())
	}
}

func TestNetMissed(t *testing.T) {
	r := newNetRig(t, nil).open("", ethdev.Config{Depth: 64})
	got := r.arrive(slices.Repeat([][]byte{netFlow{payload: 6}.frame()}, 100)...)
	want := ethdev.Stats{RxPackets: 64, RxBytes: 64 * 60, RxMissed: 36, Drops: map[ethdev.DropReason]uint64{ethdev.RxMissed: 36}}
	if stats := r.port.Stats(); len(got) != 64 || !reflect.DeepEqual(stats, want) {
		t.Errorf("got %+v, want %+v", stats, want)
	}
}

func TestNetRefusals(t *testing.T) {
	r := newNetRig(t, nil)
	for _, c := range []struct {
		keys   string
		config ethdev.Config
		want   string
	}{
		{keys: ",tx_pp=500", want: "txq_inline_mpw"},
		{keys: ",lro=1,mprq_log_stride_num=3,mprq_log_stride_size=6", want: "choose from 8 to 13"},
		{keys: ",txq_inline_max=-1", want: "whole number"},
		{keys: ",multicast=02:00:00:00:00:01", want: "not a multicast group"},
		{keys: ",multicast=all", want: "multicast"},
		{config: ethdev.Config{Queues: 9}, want: "use a larger pool"},
		{config: ethdev.Config{RxQueues: 1024}, want: "at most"},
		{config: ethdev.Config{MTU: 20000}, want: "MTU 20000"},
	} {
		c.config.Pool = r.cache.Pool()
		if _, err := ethdev.Open(r.rt, r.slot.Address()+c.keys, c.config); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q with %+v: got %v, want it to mention %q", c.keys, c.config, err, c.want)
		}
	}
}
