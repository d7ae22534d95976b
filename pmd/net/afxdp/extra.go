package afxdp

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/netdev"
)

// A port has its own queues of the interface, as many as its Config says. Those
// beyond them get extra sockets, which give way to another port of the runtime
// that wants the queue as its own.

// owns reports whether a queue of the interface is one of the port's own.
func (d *device) owns(queue int) bool {
	return queue >= d.options.StartQueue && queue < d.options.StartQueue+d.setup.Queues
}

func (d *device) serves(queue int) bool {
	return d.owns(queue) || slices.ContainsFunc(d.extras, func(s *socket) bool { return s.queue == queue })
}

// spread serves the queues in the port's span that no port does yet. It needs
// the commons, and the interface's namespace.
func (d *device) spread() error {
	first := d.options.StartQueue
	for queue := first + d.setup.Queues; queue < d.State().RxQueues && queue-first < d.span; queue++ {
		if slices.ContainsFunc(d.program.users, func(user *device) bool { return user.serves(queue) }) {
			continue
		}
		s := &socket{device: d, queue: queue, extra: true, rx: min(d.ringSize, cmp.Or(d.setup.Depth, extraRing))}
		s.rx = max(s.rx, minRing)
		if err := s.claim(); err != nil {
			return s.explain(err)
		}
		err := s.start()
		if err == nil {
			err = s.steer()
		}
		if err != nil {
			return errors.Join(err, d.closeExtra(s))
		}
		d.extras = append(d.extras, s)
	}
	return nil
}

// spreadAgain is spread for a port that is open, when queues have come or come free.
func (d *device) spreadAgain() {
	var added int
	err := whileBusy(time.Now().Add(releaseWait), func() error {
		d.shared.Lock()
		defer d.shared.Unlock()
		if !d.running || d.Gone() {
			return nil
		}
		before := len(d.extras)
		err := netdev.In(d.namespace, d.spread)
		added += len(d.extras) - before
		return err
	})
	if err != nil {
		d.log.Error().Err(err).Msg("cannot serve a new queue, so its packets go to Linux")
	} else if added > 0 {
		d.log.Info().Int("added", added).Msg("serving more of the interface's queues")
	}
}

// yield closes the extra sockets on queues that another port owns. It needs the commons.
func (d *device) yield(other *device) (err error) {
	d.extras = slices.DeleteFunc(d.extras, func(s *socket) bool {
		if other.owns(s.queue) {
			err = errors.Join(err, d.closeExtra(s))
		}
		return other.owns(s.queue)
	})
	return err
}

func (d *device) closeExtra(s *socket) error {
	err := s.unsteer()
	if s.receiver != nil {
		s.inbox().remove(s.receiver)
		d.closedDrops[ethdev.RxMissed] += s.receiver.unread()
	}
	s.addDrops(d.closedDrops)
	s.addCounters(d.closedCounters)
	return errors.Join(err, s.close())
}
