package ethdev

import (
	"context"
	"fmt"
	"time"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// Info is what a device is and can do. A driver fills it in.
type Info struct {
	MAC packet.MAC
	// MTU limits frames, in both directions, to [Info.MaxFrame]. Frames here never
	// include the FCS.
	MTU, MaxMTU int
	// OneTag says that the device leaves room beyond the MTU for one VLAN tag, not two.
	OneTag bool
	// Offloads are the steps that the device does when sending. The others are
	// done in software, so a program may ask for any of them on any port.
	Offloads mbuf.Offload
	// RSSFields are those that the device can hash; zero if it has no RSS.
	RSSFields packet.HashFields
	// Recorded says that received packets come from a store, such as a file,
	// that loses nothing by waiting. A forwarder should retry rather than drop them.
	Recorded bool
	// Runts says that the device sends frames shorter than an Ethernet header.
	Runts bool

	_ [0]func() // not comparable, so that it can gain a list
}

// MaxFrame returns the length of the longest frame: the MTU and [FrameOverhead].
func (i Info) MaxFrame() int {
	if i.OneTag {
		return i.MTU + FrameOverhead - packet.VLANLen
	}
	return i.MTU + FrameOverhead
}

// Link is the state of a port's link.
type Link struct {
	Up     bool
	Mbps   int    // 0 if unknown or without meaning
	Reason string // why it is down
}

// Info returns the device's address, MTU and abilities. It is a copy that the
// port keeps current, so it makes no system call and allocates nothing.
func (p *Port) Info() Info {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.info
}

// MAC returns the port's own address.
func (p *Port) MAC() packet.MAC { return p.Info().MAC }

// refresh reads the device's Info, and tells the queues their frame limit.
func (p *Port) refresh() {
	p.info = p.device.Info()
	p.eachQueue(func(q *Queue) { q.setFrameLimit(p.info.MaxFrame()) })
}

// changed is Setup.Changed. A goroutine does the work, as the driver may hold a
// lock that its Info takes. At most one is waiting to start.
func (p *Port) changed() {
	if !p.stale.Swap(true) {
		go p.follow()
	}
}

func (p *Port) follow() {
	p.mu.Lock()
	p.stale.Store(false)
	if p.life.Closed() || p.device == nil {
		p.mu.Unlock()
		return
	}
	oldInfo, oldLink := p.info, p.loggedLink
	p.refresh()
	p.loggedLink = p.device.Link()
	info, link := p.info, p.loggedLink
	p.mu.Unlock() // a log that blocks must not hold up Close

	if info.MTU != oldInfo.MTU {
		p.log.Info().Int("from", oldInfo.MTU).Int("to", info.MTU).Msg("MTU changed")
	}
	if info.MAC != oldInfo.MAC {
		p.log.Info().Stringer("from", oldInfo.MAC).Stringer("to", info.MAC).Msg("address changed")
	}
	switch {
	case link == oldLink:
	case link.Up:
		p.log.Info().Msg("link up")
	default:
		p.log.Warn().Str("reason", link.Reason).Msg("link down")
	}
}

var closedLink = Link{Reason: ErrClosed.Error()}

// Link returns the state of the link.
func (p *Port) Link() Link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Closed() {
		return closedLink
	}
	return p.device.Link()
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
