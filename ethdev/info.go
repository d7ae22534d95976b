package ethdev

import (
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
	// CutsTunnels says that the driver also takes tunnelled packets to segment, if
	// packet.FindTunnel can describe them.
	CutsTunnels bool
	// RSSFields are those that the device can hash; zero if it has no RSS.
	RSSFields packet.HashFields
	// Recorded says that received packets come from a store, such as a file,
	// that loses nothing by waiting. A forwarder should retry rather than drop them.
	Recorded bool
	// Runts says that the device sends frames shorter than an Ethernet header.
	Runts bool
	// OfLinux says that the MTU and the address are those of a Linux interface, which keeps
	// them while the port is stopped.
	OfLinux bool
	// PeerHasMAC says that the other end of the link has the port's address too, as Linux does behind a tap.
	PeerHasMAC bool
	// Timestamps and PacketTypes say that the driver gives these to every packet, if the
	// Config asks for them. Otherwise software does.
	Timestamps, PacketTypes bool

	_ [0]func() // not comparable, so that it can gain a list
}

// MaxFrame returns the length of the longest frame: the MTU and [FrameOverhead].
func (i Info) MaxFrame() int {
	if i.OneTag {
		return i.MTU + FrameOverhead - packet.VLANLen
	}
	return i.MTU + FrameOverhead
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

// refresh reads the device's Info, and tells the queues their frame limit and their work.
func (p *Port) refresh() {
	p.info = p.device.Info()
	hook := p.softwareHook()
	p.eachQueue(func(q *Queue) {
		if q.receiver != nil {
			q.setHook(hook)
		}
		if p.setDown && (q.sender != nil || p.info.Recorded) {
			q.setFrameLimit(0)
		} else {
			q.setFrameLimit(p.info.MaxFrame())
		}
	})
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
	if !p.running() || p.device == nil {
		p.mu.Unlock()
		return
	}
	oldInfo, oldLink := p.info, p.loggedLink
	p.refresh()
	p.loggedLink = p.device.Link()
	p.announce(p.link())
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
