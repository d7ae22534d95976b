package gen

import (
	"time"

	"github.com/gopmd/gopmd/eal"
)

// worker is one queue's part of a trial.
type worker struct {
	*trial
	stations  []*station
	receivers []*receiver // by end; nil where no test frame is due
	senders   []*sender   // those that have more to send
	strangers *strangers
	first     bool

	nextChores time.Duration
	// The first worker ends the trial. It last saw a new frame at quietSince.
	received   uint64
	quietSince time.Duration
}

// work is a worker's loop. Unless it sends, it only waits for what is under way.
func (t *trial) work(ew *eal.Worker, sends bool) error {
	stations, err := t.attach(ew, t.blankPools)
	if err != nil {
		return err
	}
	queue := ew.Index()
	w := &worker{trial: t, stations: stations, receivers: make([]*receiver, len(stations)), strangers: &t.strangers[queue], first: queue == 0, quietSince: t.rt.Now()}
	for _, c := range t.courses {
		if w.receivers[c.to.index] = c.receivers[queue]; sends {
			w.senders = append(w.senders, c.senders[queue])
			ew.Defer(func() { c.senders[queue].abandon(stations[c.from.index].source) })
		}
	}
	for ew.Running() && !t.over.Load() {
		now := t.rt.Now()
		if err := w.chores(now); err != nil {
			return err
		}
		if err := w.send(now); err != nil {
			return err
		}
		for i, s := range stations {
			w.receive(s, w.receivers[i])
			s.stack.Turn(now)
		}
		if len(w.senders) == 0 && w.first && w.settled(now) {
			t.over.Store(true)
		}
	}
	return nil
}

func (w *worker) chores(now time.Duration) error {
	if now < w.nextChores {
		return nil
	}
	w.nextChores = now + choresInterval
	for _, s := range w.senders {
		s.follow(w.stations[s.course.from.index])
	}
	if w.first && now >= w.nextAnnouncement {
		w.announce(w.stations, now)
	}
	for _, s := range w.stations {
		if err := s.err(); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) send(now time.Duration) error {
	if len(w.senders) == 0 {
		return nil
	}
	done := true
	for i, s := range w.senders {
		if i > 0 { // the other's burst took time, which is no latency
			now = w.rt.Now()
		}
		if !s.started {
			s.begin(w.trial, now)
			w.receivers[s.course.to.index].finalFrom = s.end - w.duration/20
		}
		if !s.done {
			if err := s.send(w.stations[s.course.from.index], now); err != nil {
				return err
			}
		}
		done = done && s.done
	}
	if done {
		w.senders, w.quietSince = nil, now
		w.sending.Add(-1)
	}
	return nil
}

// receive takes more than was sent in a turn, if there is more, so that a backlog shrinks.
func (w *worker) receive(s *station, r *receiver) {
	for range 4 {
		frames := s.receive()
		n := len(frames)
		if n > 0 && r != nil {
			frames = r.sift(s.stack.Cache(), frames, w.rt.Now())
		}
		if len(frames) > 0 {
			w.strangers.frames += uint64(len(frames))
			s.serve(frames, w.strangers.see)
		}
		if n < burstSize {
			return
		}
	}
}

// settled reports whether the trial is over. now is from before the queues were
// polled, so that a worker that was descheduled does not take that for silence.
func (w *worker) settled(now time.Duration) bool {
	sending := w.sending.Load() > 0
	sent, received := w.totals()
	if sending || received != w.received {
		w.received, w.quietSince = received, w.rt.Now()
	}
	quiet := now - w.quietSince
	return !sending && (quiet >= w.config.Wait || received >= sent && quiet >= linger)
}
