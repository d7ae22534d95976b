package ethdev_test

import (
	"encoding/json"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

type drops = map[ethdev.DropReason]uint64

func wantStats(t *testing.T, got, want ethdev.Stats) {
	t.Helper()
	if want.Drops == nil {
		want.Drops = drops{}
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("counters\n got %+v\nwant %+v", got, want)
	}
}

func TestCounters(t *testing.T) {
	h, device := newHost(t), newAble()
	device.receiver = receiverFunc(func(q *ethdev.Queue, bufs []mbuf.Buf) (int, int) {
		q.Count(ethdev.RxError, 1)
		q.Count(ethdev.RxTooLong, 2)
		q.Count(ethdev.RxNoBuffer, 4)
		return generate(q, bufs)
	})
	port := h.open(device, ethdev.Config{Queues: 2})
	rx, _ := h.lease(port, 0)
	_, tx := h.lease(port, 1)
	total := ethdev.Stats{RxPackets: 5, RxBytes: 320, RxMissed: 7, RxErrors: 3, RxNoBuf: 4, TxPackets: 2, TxBytes: 160, TxDropped: 5, Drops: drops{
		ethdev.RxMissed: 7, ethdev.RxError: 1, ethdev.RxTooLong: 2, ethdev.RxNoBuffer: 4,
		ethdev.TxMalformed: 1, ethdev.TxError: 1, ethdev.TxTooLong: 1, ethdev.TxFull: 2}}
	for range 2 {
		port.ResetStats()
		wantStats(t, port.Stats(), ethdev.Stats{})
		h.drain(rx, 5)
		device.missed += 7
		device.room = 3
		if n := tx.SendOrDrop(h.packets(60, 13, unsendable, 1523, 100, 60, 13)); n != 5 {
			t.Errorf("%d packets were taken", n)
		}
		wantStats(t, port.Stats(), total)
		if a, b := port.QueueStats(0), port.QueueStats(1); a.RxPackets != 5 || a.TxPackets+a.RxMissed+b.RxPackets != 0 || b.TxDropped != 5 {
			t.Errorf("the queues count %+v and %+v", a, b)
		}
	}
	wantStats(t, port.QueueStats(2), ethdev.Stats{})
	testenv.Must(t, port.Close())
	tx.SendOrDrop(h.packets(60))
	total.TxDropped, total.Drops[ethdev.TxLinkDown] = 6, 1
	wantStats(t, port.Stats(), total)
}

func TestResetUnderTraffic(t *testing.T) {
	h := newHost(t)
	port := h.open(newFake(), ethdev.Config{})
	rx, _ := h.lease(port, 0)
	var stop atomic.Bool
	var received atomic.Uint64
	var wg sync.WaitGroup
	defer func() { stop.Store(true); wg.Wait() }()
	wg.Go(func() {
		for !stop.Load() {
			received.Add(uint64(h.drain(rx, 1)))
		}
	})
	for range 20 {
		before := received.Load()
		port.ResetStats()
		testenv.Eventually(t, "packets are counted", func() bool { return port.Stats().RxPackets > 0 })
		if counted := port.Stats().RxPackets; counted > received.Load()+1-before {
			t.Fatalf("%d packets are counted since a reset", counted)
		}
	}
}

func TestDropReasonNames(t *testing.T) {
	text, err := json.Marshal(drops{ethdev.RxMissed: 1, ethdev.TxFull: 2, ethdev.TxError: 3, 200: 4})
	if want := `{"DropReason(200)":4,"rx_missed":1,"tx_error":3,"tx_full":2}`; err != nil || string(text) != want {
		t.Errorf("got %s and %v", text, err)
	}
}

func TestDeviceDropsThatFallDoNotWrapAround(t *testing.T) {
	device := newAble()
	port := newHost(t).open(device, ethdev.Config{})
	device.missed = 7
	port.ResetStats()
	device.missed = 0
	wantStats(t, port.Stats(), ethdev.Stats{})
}
