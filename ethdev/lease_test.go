package ethdev_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

type releaser struct {
	receiverFunc
	releases int
}

func (r *releaser) Release(*ethdev.Queue) { r.releases++ }

func TestLeases(t *testing.T) {
	h, device, receiver := newHost(t), newFake(), &releaser{receiverFunc: generate}
	device.receiver = receiver
	port := h.open(device, ethdev.Config{})
	foreign := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{Size: 8}))
	refused := func(index int, cache *mbuf.Cache, want string) {
		t.Helper()
		_, err := port.LeaseRx(index, cache)
		testenv.WantError(t, err, want)
	}
	refused(1, h.cache, "has only 1")
	refused(-1, h.cache, "has only 1")
	refused(0, nil, "no cache")
	refused(0, foreign, "another pool")
	oldRx, oldTx := h.lease(port, 0)
	refused(0, h.cache, "already leased")
	oldRx.Release()
	oldTx.Release()

	rx, _ := h.lease(port, 0)
	oldRx.Release() // must not end the new lease
	refused(0, h.cache, "already leased")
	if h.drain(oldRx, 1) != 0 || oldTx.SendOrDrop(h.packets(60)) != 0 || !errors.Is(oldRx.Err(), ethdev.ErrClosed) {
		t.Error("a released queue still works")
	}
	if h.drain(rx, 1) != 1 || h.drain(rx, 0) != 0 || receiver.releases != 1 {
		t.Errorf("the new lease does not work, after %d releases", receiver.releases)
	}
	testenv.Must(t, port.Close())
	refused(0, h.cache, "closed")
}

func TestWorkersLeaseTheirOwnQueues(t *testing.T) {
	h := newHost(t)
	port := h.open(newFake(), ethdev.Config{Queues: h.rt.Workers()})
	for range 2 { // the first run's leases have ended
		testenv.Must(t, h.rt.Run(t.Context(), func(w *eal.Worker) error {
			rx, _, err := port.Queues(w)
			if err == nil {
				bufs := make([]mbuf.Buf, 1)
				w.Cache(h.pool).Free(bufs[:rx.Receive(bufs)]...)
			}
			return err
		}))
	}
	for i := range h.rt.Workers() {
		if s := port.QueueStats(i); s.RxPackets != 2 {
			t.Errorf("queue %d counts %+v", i, s)
		}
	}
	tx, err := port.LeaseTx(0, h.cache)
	testenv.Must(t, err)
	testenv.WantError(t, h.rt.Run(t.Context(), func(w *eal.Worker) error { _, _, err := port.Queues(w); return err }), "transmit queue 0")
	tx.Release()
	h.lease(port, 0)
}

func TestCloseInTheMiddleOfABurst(t *testing.T) {
	h, device := newHost(t), newFake()
	inside, proceed, received := make(chan struct{}), make(chan struct{}), make(chan int)
	device.receiver = receiverFunc(func(q *ethdev.Queue, bufs []mbuf.Buf) (int, int) {
		close(inside)
		<-proceed
		return generate(q, bufs)
	})
	port := h.open(device, ethdev.Config{})
	rx, tx := h.lease(port, 0)
	go func() { received <- h.drain(rx, 4) }()
	<-inside
	testenv.Must(t, errors.Join(port.Close(), port.Close()))
	if err := h.rt.Close(); !errors.Is(err, hugepage.ErrInUse) {
		t.Errorf("closing the runtime under a lease: %v", err)
	}
	close(proceed)
	if <-received != 4 || h.drain(rx, 4) != 0 || tx.SendOrDrop(h.packets(60)) != 0 || !errors.Is(rx.Err(), ethdev.ErrClosed) {
		t.Error("the burst in hand did not finish, or another began")
	}
	for closes, release := range []func(){rx.Release, tx.Release} {
		if release(); device.stops.Load() != 1 || int(device.closes.Load()) != closes {
			t.Errorf("%d stops and %d closes, want 1 and %d", device.stops.Load(), device.closes.Load(), closes)
		}
	}
	if port.Link().Up || port.Info().MTU != 1500 || port.Stats().RxPackets != 4 {
		t.Error("a closed port cannot be read")
	}
}

func TestPortKeepsItsPoolOpen(t *testing.T) {
	h := newHost(t)
	port := h.open(newFake(), ethdev.Config{})
	h.cache.Close()
	if err := h.pool.Close(); !errors.Is(err, hugepage.ErrInUse) {
		t.Errorf("got %v", err)
	}
	testenv.Must(t, errors.Join(port.Close(), h.pool.Close()))
}

func TestEndOfInput(t *testing.T) {
	for cause, want := range map[error]string{io.EOF: "EOF", io.ErrUnexpectedEOF: "net_fake0: unexpected EOF"} {
		h, device := newHost(t), newFake()
		device.receiver = receiverFunc(func(q *ethdev.Queue, bufs []mbuf.Buf) (int, int) {
			q.End(cause)
			return generate(q, bufs)
		})
		rx, _ := h.lease(h.open(device, ethdev.Config{}), 0)
		testenv.Must(t, rx.Err())
		if h.drain(rx, 2) != 2 || !errors.Is(rx.Err(), cause) || fmt.Sprint(rx.Err()) != want {
			t.Errorf("got %v, want %s", rx.Err(), want)
		}
	}
}
