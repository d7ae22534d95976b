package virtio_test

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/virtio"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/virtionet"
)

// newPool fails the test if a buffer is out at its end.
func newPool(t testing.TB, rt *eal.Runtime, config mbuf.PoolConfig) *mbuf.Pool {
	if config.Size == 0 {
		config.Size = 2048
	}
	pool, err := mbuf.NewPool(rt.Memory(), config)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, pool.Close()) })
	return pool
}

func newModel(t testing.TB, config virtionet.Config) *virtionet.Model {
	if !barrier.HasMMIO {
		t.Skip("this architecture cannot drive PCI devices")
	}
	model, err := virtionet.New(config)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, model.Err()) })
	return model
}

// end is a port with all its queues leased.
type end struct {
	*ethdev.Port
	t     testing.TB
	cache *mbuf.Cache
	rx    []*ethdev.RxQueue
	tx    []*ethdev.TxQueue
}

func lease(t testing.TB, port *ethdev.Port) *end {
	e := &end{Port: port, t: t, cache: pooltest.Cache(t, port.Pool())}
	t.Cleanup(func() { testenv.Must(t, port.Close()) })
	rxCount, txCount := port.QueueCounts()
	for i := range rxCount {
		rx, err := port.LeaseRx(i, e.cache)
		testenv.Must(t, err)
		t.Cleanup(rx.Release)
		e.rx = append(e.rx, rx)
	}
	for i := range txCount {
		tx, err := port.LeaseTx(i, e.cache)
		testenv.Must(t, err)
		t.Cleanup(tx.Release)
		e.tx = append(e.tx, tx)
	}
	return e
}

func openModel(t testing.TB, model sim.Model, rings virtio.Rings, config ethdev.Config) (*end, *sim.Device) {
	rt, device := sim.Start(t, model)
	config.Pool = newPool(t, rt, mbuf.PoolConfig{})
	port, err := virtio.Open(rt, virtio.Options{Address: device.Address(), Rings: rings}, config)
	testenv.Must(t, err)
	return lease(t, port), device
}

var (
	broadcast = packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	stranger  = packet.MAC{2, 0, 0, 0, 0, 9}
)

// frame returns bytes that depend on number, which they carry.
func frame(to packet.MAC, number, size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(i*7 + i>>8 + number)
	}
	payload := packet.Ethernet(data).Encode(packet.EthernetFields{Destination: to, Source: stranger, Type: 0x88b5})
	binary.BigEndian.PutUint32(payload, uint32(number))
	return data
}

// offer reports whether a queue takes a frame.
func (e *end) offer(queue int, data []byte) bool {
	return porttest.Offer(e.t, e.tx[queue], e.cache, data)
}

func (e *end) receive(queue int) [][]byte { return porttest.Receive(e.rx[queue], e.cache) }

// expect requires that exactly these frames are next on a queue.
func (e *end) expect(queue int, want ...[]byte) {
	e.t.Helper()
	testenv.Eventually(e.t, "frames arrive", func() bool {
		for _, got := range e.receive(queue) {
			if len(want) == 0 || !bytes.Equal(got, want[0]) {
				e.t.Fatalf("queue %d received %d bytes that are not the next frame: %.32x", queue, len(got), got)
			}
			want = want[1:]
		}
		return len(want) == 0
	})
}

// expectEveryPair requires that what each queue of from sends reaches a queue of e,
// for more than a lap of a small ring.
func (e *end) expectEveryPair(from *end) {
	e.t.Helper()
	for n := range 20 * len(from.tx) {
		pair, data := n%len(from.tx), frame(broadcast, n, 60)
		testenv.Eventually(e.t, "a frame is taken", func() bool { return from.offer(pair, data) })
		e.expect(pair%len(e.rx), data)
	}
}

func (e *end) awaitUp() {
	e.t.Helper()
	testenv.Eventually(e.t, "the link comes up", func() bool { return e.Link().Up })
}

func (e *end) awaitDown(reason string) {
	e.t.Helper()
	testenv.Eventually(e.t, "the link is down: "+reason, func() bool { return strings.Contains(e.Link().Reason, reason) })
}

// stream sends numbered frames of mixed sizes, and requires that they reach to
// intact and in order. Frames of earlier streams may come first.
func stream(from, to *end, queue, first, count int) {
	from.t.Helper()
	nth := func(n int) []byte { return frame(stranger, n, []int{60, 64, 1514, 333, 2048, 5000, 64}[n%7]) }
	sent, received := first, first
	testenv.Eventually(from.t, "the stream arrives", func() bool {
		for before := -1; before != sent+received; {
			before = sent + received
			for sent < first+count && sent-received < 48 && from.offer(queue, nth(sent)) {
				sent++
			}
			for _, got := range to.receive(queue) {
				if received == first && int(binary.BigEndian.Uint32(got[packet.EthernetLen:])) < first {
					continue
				}
				if !bytes.Equal(got, nth(received)) {
					from.t.Fatalf("frame %d arrived as %d bytes: %.32x", received, len(got), got)
				}
				received++
			}
		}
		return received == first+count
	})
}

var layouts = map[string]virtio.Rings{
	"Split":           {},
	"Packed":          {Packed: true},
	"SplitUnordered":  {NoInOrder: true},
	"PackedUnordered": {Packed: true, NoInOrder: true},
}
