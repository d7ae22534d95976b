package bonding

import (
	"errors"
	"io"
	"maps"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
	"github.com/gopmd/gopmd/pmd/net/bonding/internal/lacp"
)

// set has a bit for each of some members.
type set uint32

func only(member int) set         { return 1 << (uint(member) % MaxMembers) }
func (s set) has(member int) bool { return s&only(member) != 0 }
func (s set) first() int          { return bits.TrailingZeros32(uint32(s)) }
func (s set) count() int          { return bits.OnesCount32(uint32(s)) }

// roles says what the queues do with each member. It never changes once it is published.
type roles struct {
	sending   set
	spare     set // the backups that are up
	receiving set
	leaving   set // were receiving a moment ago, so traffic is still on its way to them
}

// heard is a frame of LACP or its Marker protocol.
type heard struct {
	data [lacp.FrameLen]byte
	len  int
}

type member struct {
	*ethdev.Member
	original settings
	inbox    chan heard // from the receive queues to the monitor

	// The monitor's.
	link      ethdev.Link // as last read
	changedAt time.Time   // when link.Up changed
	up        bool        // link.Up, after the delays
	lastUsed  time.Time   // for receiving
	mtu       int
}

type device struct {
	kit.LinkState
	recipe
	options Options // with every member
	setup   ethdev.Setup
	members []*member // the primary first
	rx      []*receiver
	tx      []*sender
	cache   *mbuf.Cache // the monitor's

	filter ethdev.Filter
	rss    ethdev.RSS // zero until it is set
	setMTU bool

	roles   atomic.Pointer[roles]
	mac     atomic.Pointer[packet.MAC]
	status  *status
	vlans   vlanSet
	outbox  outbox
	monitor monitor

	kick     chan struct{} // makes the monitor look now
	dissolve func() error  // ends the goroutines and restores the members, once
	forget   func()        // the runtime's call of dissolve
}

func (d *device) wakeMonitor() {
	select {
	case d.kick <- struct{}{}:
	default:
	}
}

func (d *device) Receiver(queue int) ethdev.Receiver { return d.rx[queue] }
func (d *device) Sender(queue int) ethdev.Sender     { return d.tx[queue] }

// Drops is what the members have lost. What they refuse is still the caller's, and
// so only the bond's own queues count it.
func (d *device) Drops() map[ethdev.DropReason]uint64 {
	total := map[ethdev.DropReason]uint64{}
	maps.Copy(total, d.lostBefore)
	for _, m := range d.members {
		for reason, n := range m.Drops() {
			total[reason] += n
		}
	}
	for _, rx := range d.rx {
		total[ethdev.RxMissed] += rx.missed.Load()
	}
	total[ethdev.RxError] += d.monitor.malformed.Load()
	return total
}

// Counters are the bond's own. Each member reports its device's.
func (d *device) Counters() map[string]uint64 {
	var unwanted uint64
	for _, rx := range d.rx {
		unwanted += rx.unwanted.Load()
	}
	m := &d.monitor
	return map[string]uint64{"rx_unused_member": unwanted, "rx_lacp": m.heard.Load(), "failovers": m.failovers.Load()}
}

// ended returns an error once that queue of every member has ended: io.EOF if
// all say so, and otherwise a failure.
func (d *device) ended(errOf func(*ethdev.Member, int) error, queue int) (end error) {
	for _, m := range d.members {
		err := errOf(m.Member, queue)
		if err == nil {
			return nil
		}
		if end == nil || errors.Is(end, io.EOF) {
			end = err
		}
	}
	return end
}
