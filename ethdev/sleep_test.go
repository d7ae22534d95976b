package ethdev_test

import (
	"context"
	"testing"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// waker is a receiver that calls onArm, with how often it was armed since the last Disarm.
type waker struct {
	receiverFunc
	event         eventfd.FD
	onArm         func(arms int) (ready bool)
	arms, disarms int
}

func (w *waker) Arm(*ethdev.Queue) (int, bool) {
	w.arms++
	return int(w.event), w.onArm(w.arms)
}

func (w *waker) Disarm(*ethdev.Queue) {
	w.event.Clear()
	w.arms = 0
	w.disarms++
}

type sleepRig struct {
	*ethdev.Sleeper
	waker  *waker
	port   *ethdev.Port
	cancel func()
}

// newSleepRig watches a waker, and the queue of each other device.
func newSleepRig(t *testing.T, others ...ethdev.Backend) sleepRig {
	event, err := eventfd.New()
	testenv.Must(t, err)
	t.Cleanup(event.Close)
	h, device := newHost(t), newFake()
	r := sleepRig{waker: &waker{receiverFunc: generate, event: event, onArm: func(int) bool { return false }}}
	device.receiver = r.waker
	var queues []*ethdev.RxQueue
	for _, d := range append(others, device) {
		r.port = h.open(d, ethdev.Config{})
		rx, _ := h.lease(r.port, 0)
		queues = append(queues, rx)
	}
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	r.cancel = cancel
	r.Sleeper, err = ethdev.NewSleeper(ctx, queues...)
	testenv.Must(t, err)
	t.Cleanup(r.Close)
	return r
}

// sleepOnce returns how long the next sleep takes.
func (r sleepRig) sleepOnce() (took time.Duration) {
	for before := r.waker.disarms; r.waker.disarms == before; {
		began := time.Now()
		r.Polled(0)
		took = time.Since(began)
	}
	return took
}

// wantWoken requires a sleep shorter than the second after which any ends. A
// busy machine can slow one attempt, so there are several.
func wantWoken(t *testing.T, prepare func() sleepRig) {
	for range 10 {
		if prepare().sleepOnce() < time.Second {
			return
		}
	}
	t.Error("the sleeper is not woken")
}

func TestSleeperWakes(t *testing.T) {
	later := func(f func()) bool { time.AfterFunc(2*time.Millisecond, f); return false }
	for name, event := range map[string]func(sleepRig) (ready bool){
		"packet during the sleep":    func(r sleepRig) bool { r.waker.event.Signal(); return false },
		"packet that did not signal": func(sleepRig) bool { return true },
		"context":                    func(r sleepRig) bool { return later(r.cancel) },
		"closed port":                func(r sleepRig) bool { return later(func() { r.port.Close() }) },
	} {
		t.Run(name, func(t *testing.T) {
			wantWoken(t, func() sleepRig {
				r := newSleepRig(t)
				r.waker.onArm = func(arms int) bool { return arms == 2 && event(r) } // before the long sleep
				return r
			})
		})
	}
	t.Run("queue that cannot wake", func(t *testing.T) {
		wantWoken(t, func() sleepRig { return newSleepRig(t, newFake()) })
	})
}

func TestSleeperSleepsOnlyWhenQuiet(t *testing.T) {
	r := newSleepRig(t)
	for range 1000 {
		r.Polled(0)
		r.Polled(1)
	}
	if r.waker.arms+r.waker.disarms != 0 {
		t.Error("it slept between packets")
	}
	for range 10 { // a signal may end a sleep early
		if r.sleepOnce() >= time.Second {
			return
		}
	}
	t.Error("it does not stay asleep")
}
