package ethdev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/mbuf"
)

// ErrStopped is wrapped by the errors of a port between [Port.Stop] and [Port.Start].
var ErrStopped = errors.New("the port is stopped")

// QueueConfig is the part of a [Config] that [Port.Start] can change. Zero keeps a value as it is.
type QueueConfig struct {
	Queues, RxQueues, TxQueues int
	Depth                      int
	Pool                       *mbuf.Pool // for more queues than the present one can fill
	Isolated                   *bool
}

// running reports whether the device may be called.
func (p *Port) running() bool { return !p.life.Closed() && !p.stopped.Load() }

// Stopped reports whether the port is between Stop and Start.
func (p *Port) Stopped() bool { return p.stopped.Load() }

// Stop takes the link down and stops the queues, whose Err then wraps [ErrStopped].
// Workers may be polling them. Packets that are in the device's rings may be lost.
//
// The port keeps its name, number, settings, rules and counters. A new MTU, address,
// filter or link state takes effect at [Port.Start].
func (p *Port) Stop() error {
	return p.named(p.keep(func() error {
		if p.stopped.Load() {
			return nil
		}
		p.refresh()
		p.config.MTU, p.config.MAC = p.info.MTU, p.info.MAC
		if d, ok := p.device.(RSSSetter); ok && p.info.RSSFields != 0 {
			p.config.RSS = new(d.RSS())
		}
		return p.halt()
	}))
}

// halt stops a running port.
func (p *Port) halt() error {
	p.readDeviceDrops()
	p.readDeviceCounters()
	p.stopped.Store(true)
	p.eachQueue((*Queue).shut)
	err := p.rules.Detach()
	if _, stays := p.device.(Restarter); stays {
		_ = p.applyLink(false) // the traffic has stopped anyway, and Start reports a lost device
		return err
	}
	return errors.Join(err, p.stopDevice())
}

func (p *Port) stopDevice() error {
	if p.device == nil || p.deviceStopped {
		return nil
	}
	p.deviceStopped = true
	return p.device.Stop()
}

// Start starts a stopped port with new queues, which workers then lease as usual. It
// first waits until every old queue is released, or ctx ends. If it fails, the port stays
// stopped, and can be started again or closed.
//
// The RSS table is reset if the number of receive queues changes, and a [Mirror] is
// closed if either number does. A port that did not get its pool from the program
// moves to a larger one if it must, so read [Port.Pool] again.
func (p *Port) Start(ctx context.Context, queues QueueConfig) error {
	defer context.AfterFunc(ctx, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.released.Broadcast()
	})()
	return p.named(p.keep(func() error {
		config := p.config
		config.RxQueues = cmp.Or(queues.RxQueues, queues.Queues, config.RxQueues)
		config.TxQueues = cmp.Or(queues.TxQueues, queues.Queues, config.TxQueues)
		config.Depth = cmp.Or(queues.Depth, config.Depth)
		config.Isolated = *cmp.Or(queues.Isolated, &config.Isolated)
		config, err := config.withDefaults()
		if err == nil {
			err = p.awaitQueues(ctx)
		}
		if err == nil {
			err = p.rules.Fits(config.RxQueues)
		}
		if err != nil {
			return err
		}
		config.Pool, config.RSS, config.MTU, config.MAC = p.pool, p.config.RSS, p.info.MTU, p.info.MAC
		if rss := config.RSS; rss != nil && config.RxQueues != p.config.RxQueues {
			config.RSS = &RSS{Key: rss.Key, Fields: rss.Fields}
		}
		if p.filterSet {
			config.Filter = new(p.filter.normal())
		}
		if queues.Pool != nil {
			config.Pool = queues.Pool
			return p.space.Do(func() error { return p.restart(config) })
		}
		return p.space.Do(func() error { return p.withRoomFor(config, p.restart) })
	}))
}

func (p *Port) awaitQueues(ctx context.Context) error {
	for {
		held := slices.IndexFunc(slices.Concat(p.rx, p.tx), func(q *Queue) bool { return q.leased })
		switch {
		case p.life.Closed():
			return ErrClosed
		case !p.stopped.Load():
			return errors.New("it is running: call Stop first")
		case held < 0:
			return nil
		case ctx.Err() == nil:
			p.released.Wait()
		case held < len(p.rx):
			return fmt.Errorf("receive queue %d is still leased; release it once its Err is not nil: %w", held, ctx.Err())
		default:
			return fmt.Errorf("transmit queue %d is still leased; release it once its Err is not nil: %w", held-len(p.rx), ctx.Err())
		}
	}
}

func (p *Port) restart(config Config) error {
	wanted := p.info
	p.eachQueue(p.settle)
	if d, ok := p.device.(Restarter); ok {
		if err := d.Restart(p.setup(config)); err != nil {
			return err
		}
		p.holdPool(config.Pool)
	} else {
		if err := p.closeDevice(); err != nil {
			return err
		}
		if err := p.openDevice(config); err != nil {
			return err
		}
	}
	p.makeQueues(config)
	p.stopped.Store(false)
	p.rebaseDeviceCounters()
	if err := p.restore(config); err != nil {
		err = errors.Join(err, p.halt())
		p.info = wanted
		return err
	}
	p.config = config
	return nil
}

// restore gives a device that has started again what the port had.
func (p *Port) restore(config Config) (err error) {
	// What Linux has is newer, unless the program changed it while the port was stopped.
	if p.refresh(); config.MTU != p.info.MTU && (!p.info.OfLinux || config.MTU != p.config.MTU) {
		err = p.applyMTU(config.MTU)
	}
	if err == nil && config.MAC != p.info.MAC && (!p.info.OfLinux || config.MAC != p.config.MAC) {
		if err = p.applyMAC(config.MAC); errors.Is(err, errors.ErrUnsupported) {
			err = nil // the device has chosen another itself
		}
	}
	if p.refresh(); err == nil && config.RSS != nil && p.info.RSSFields != 0 {
		err = p.applyRSS(*config.RSS)
	}
	if err == nil && p.filterSet {
		err = p.applyFilter(p.filter)
	}
	if err == nil {
		err = p.attachRules(config.Isolated)
	}
	if err == nil {
		err = p.applyLink(!p.setDown)
	}
	return err
}

// settle takes the last reading of a queue's driver, which is about to go, and frees what it holds.
func (p *Port) settle(q *Queue) {
	q.readSent()
	if s, ok := q.sender.(UnsentCounter); ok && !q.settled {
		q.Count(TxLinkDown, s.Unsent())
	}
	q.emptyInbox()
	q.settled = true
}

// makeQueues asks the device for its queues. Each goes on from the counts and the
// capture of the one that had its index.
func (p *Port) makeQueues(config Config) {
	if m := p.mirror; m != nil && (config.RxQueues != len(p.rx) || config.TxQueues != len(p.tx)) {
		p.detach(m)
	}
	succeed := func(old []*Queue, n int, fill func(*Queue)) []*Queue {
		queues := make([]*Queue, n)
		for i := range queues {
			queues[i] = &Queue{port: p, index: i}
			if fill(queues[i]); i < len(old) {
				queues[i].zero = counters{}.minus(old[i].sinceReset())
				queues[i].setMirror(old[i].mirror.Load())
				queues[i].dropMirror.Store(old[i].dropMirror.Load())
			}
		}
		for _, q := range old[min(n, len(old)):] {
			p.retired.addQueue(q)
		}
		return queues
	}
	p.rx = succeed(p.rx, config.RxQueues, func(q *Queue) { q.receiver = p.device.Receiver(q.index) })
	p.tx = succeed(p.tx, config.TxQueues, func(q *Queue) { q.sender = p.device.Sender(q.index) })
}
