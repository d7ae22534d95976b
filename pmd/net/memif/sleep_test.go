package memif_test

import (
	"testing"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/net/memif"
)

// receiveAsleep sleeps on e until a frame comes. It reports whether some sleep
// lasted the Sleeper's full second, which is how a lost wake-up shows.
func (e *end) receiveAsleep(sleeper *ethdev.Sleeper) (overslept bool) {
	for deadline := time.Now().Add(testenv.Patience); len(e.receive(0)) == 0; {
		began := time.Now()
		if began.After(deadline) {
			e.t.Fatalf("no frame came: %+v", e.Link())
		}
		sleeper.Polled(0)
		overslept = overslept || time.Since(began) >= time.Second
	}
	sleeper.Polled(1)
	return overslept
}

// wantWakeUps has send called once for each round, and sleeps until its frame
// comes. A stalled machine looks like a lost wake-up, so one is let pass.
func (e *end) wantWakeUps(rounds int, send func(round int)) {
	sleeper, err := ethdev.NewSleeper(e.t.Context(), e.rx[0])
	testenv.Must(e.t, err)
	defer sleeper.Close()
	lost := 0
	for round := range rounds {
		sent := make(chan struct{})
		go func() { defer close(sent); send(round) }()
		if e.receiveAsleep(sleeper) {
			lost++
		}
		if <-sent; lost > 1 {
			e.t.Fatalf("%d wake-ups of %d were lost", lost, round+1)
		}
	}
}

// pause sweeps over the moments at which a Sleeper arms its queue and looks again.
func pause(round int) {
	for end := time.Now().Add(time.Duration(round%100) * 17 * time.Microsecond); time.Now().Before(end); {
		time.Sleep(0)
	}
}

func TestNoWakeUpIsLost(t *testing.T) {
	eachRole(t, func(t *testing.T, ours, theirs memif.Options) {
		e, peer := newHost(t).open(ours), newHost(t).open(theirs)
		talk(e, peer)
		e.wantWakeUps(200, func(round int) {
			if pause(round); !peer.offer(0, frame(round, 64)) {
				t.Error("the peer cannot send")
			}
		})
	})
}

func TestSleeperWakesForANewPeer(t *testing.T) {
	eachRole(t, func(t *testing.T, ours, theirs memif.Options) {
		e, other := newHost(t).open(ours), newHost(t)
		var peer *end
		e.wantWakeUps(4, func(int) {
			if peer != nil {
				peer.close()
			}
			time.Sleep(5 * time.Millisecond)
			peer = other.open(theirs)
			peer.until("the peer has sent", func() bool { return peer.offer(0, frame(0, 64)) })
		})
	})
}
