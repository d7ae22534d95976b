package bulk

import (
	"testing"
	"time"
)

// A peer sends burst packets at a time, on a simulated clock.
type peer struct {
	burst   int
	every   time.Duration
	perLook time.Duration // what a burst costs it more if the receiver has looked since the last
	replies bool          // it starts on a burst only when the last has been taken
}

// run polls the peer for a while. It returns the packets received, the share of
// them that waited over a microsecond, and the longest wait.
func (s peer) run() (packets int, late float64, longest time.Duration) {
	const poll, length = 100 * time.Nanosecond, 200 * time.Millisecond
	var (
		p       Pacer
		sent    []time.Duration
		next    time.Duration
		looked  bool
		delayed int
	)
	for now := time.Duration(0); now < length; now += poll {
		if now >= next && (!s.replies || len(sent) == 0) {
			if sent, next = append(sent, now), now+s.every; looked {
				next += s.perLook
			}
			looked = false
		}
		if p.pause != 0 && p.waitingAt(now) {
			continue
		}
		for _, at := range sent {
			if longest = max(longest, now-at); now-at > time.Microsecond {
				delayed += s.burst
			}
			if packets += s.burst; p.count(s.burst, 32) {
				p.endRound(now)
			}
		}
		if len(sent) == 0 {
			p.count(0, 32)
		}
		sent, looked = sent[:0], true
	}
	return packets, float64(delayed) / float64(packets), longest
}

func TestPausesSpeedUpAPeerAtItsLimit(t *testing.T) {
	const unpaused = 32 * 200_000 / 3
	packets, _, longest := peer{burst: 32, every: 2400 * time.Nanosecond, perLook: 600 * time.Nanosecond}.run()
	if packets < unpaused*11/10 || longest > longestPause {
		t.Errorf("%d packets against %d without pauses, after waits of up to %v", packets, unpaused, longest)
	}
}

func TestOtherPeersAreHardlyPaused(t *testing.T) {
	for name, c := range map[string]struct {
		peer
		mostLate float64
	}{
		"short bursts":      {peer{burst: 8, every: time.Microsecond, perLook: 600 * time.Nanosecond}, 0},
		"a low rate":        {peer{burst: 32, every: 20 * time.Microsecond, perLook: 5 * time.Microsecond}, 0},
		"time to spare":     {peer{burst: 32, every: 3 * time.Microsecond}, 0.03},
		"waits for replies": {peer{burst: 32, every: 3 * time.Microsecond, replies: true}, 0.03},
	} {
		if _, late, _ := c.run(); late > c.mostLate {
			t.Errorf("%s: %.1f%% of the packets were held up", name, 100*late)
		}
	}
}

func TestPausesEndWithTheFlood(t *testing.T) {
	p := Pacer{pause: longestPause, left: pausedRounds, credit: mostCredit}
	for now := time.Duration(0); now < 2*slowestRound; now += time.Microsecond {
		if p.waitingAt(now) && now > slowestRound+longestPause {
			t.Fatalf("still pausing after %v of silence", now)
		}
	}
}
