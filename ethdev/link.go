package ethdev

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Link is the state of a port's link.
type Link struct {
	Up     bool
	Mbps   int    // 0 if unknown or without meaning
	Reason string // why it is down
}

var closedLink = Link{Reason: ErrClosed.Error()}

// Link returns the state of the link.
func (p *Port) Link() Link {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.link()
}

func (p *Port) link() Link {
	switch {
	case p.life.Closed():
		return closedLink
	case p.stopped.Load():
		return Link{Reason: ErrStopped.Error()}
	case p.setDown:
		return Link{Reason: "the program has set it down"}
	}
	return p.device.Link()
}

// SetLinkUp sets the link down, or lets it come up again. While it is down, no packet
// is sent or received. The peer sees that only if the device can show it, as
// [Port.InSoftware] tells.
func (p *Port) SetLinkUp(up bool) error {
	return p.named(p.keep(func() error {
		if !p.stopped.Load() {
			if err := p.applyLink(up); err != nil {
				return err
			}
		}
		p.setDown = !up
		if up && p.running() {
			p.refresh()
			p.eachQueue(func(q *Queue) { // a recorded input has been waiting
				if q.wake != nil {
					q.wake()
				}
			})
		}
		return nil
	}))
}

func (p *Port) applyLink(up bool) error {
	d, ok := p.device.(LinkSetter)
	if !ok || up != p.deviceDown {
		return nil
	}
	err := d.SetLinkUp(up)
	if err == nil {
		p.deviceDown = !up
	} else if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

// LinkEvents returns a channel that gets the state of the link, and then each change.
// A slow reader holds nothing up: it may miss changes, but never the latest state.
// The channel is closed when ctx ends, or after the port's closing has taken the link down.
func (p *Port) LinkEvents(ctx context.Context) <-chan Link {
	const backlog = 16
	w := &linkWatcher{events: make(chan Link, backlog)}
	p.mu.Lock()
	defer p.mu.Unlock()
	w.last = p.link()
	if w.events <- w.last; p.life.Closed() {
		close(w.events)
		return w.events
	}
	p.watchers[w] = context.AfterFunc(ctx, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.endWatcher(w)
	})
	return w.events
}

type linkWatcher struct {
	events chan Link // only the holder of port.mu sends
	last   Link
}

func (p *Port) endWatcher(w *linkWatcher) {
	if unhook, ok := p.watchers[w]; ok {
		unhook()
		delete(p.watchers, w)
		close(w.events)
	}
}

// announce gives the link's state to the watchers for whom it is news.
func (p *Port) announce(link Link) {
	for w := range p.watchers {
		if link == w.last {
			continue
		}
		if len(w.events) == cap(w.events) {
			select {
			case <-w.events:
			default:
			}
		}
		w.last = link
		w.events <- link
	}
}

// WaitLink waits until the link is up. If ctx ends or the port closes first, the
// error says why the link is down.
func (p *Port) WaitLink(ctx context.Context) error {
	for {
		link := p.Link()
		if link.Up {
			return nil
		}
		if link == closedLink {
			return p.named(ErrClosed)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s: the link is down: %s: %w", p.name, link.Reason, ctx.Err())
		case <-time.After(time.Millisecond):
		}
	}
}
