// Package bonding is the net_bonding driver: one port made of several, for
// redundancy or for bandwidth. Its members may be of any drivers.
//
//	--vdev net_bonding0,mode=4,member=0000:03:00.0,member=0000:03:00.1
//
// The keys are DPDK's, and lacp_rate is Linux's:
//
//	mode                1 (active-backup), 2 (balance) or 4 (lacp); required
//	member, slave       a member's name or PCI address; repeat it for each
//	primary             the member that active-backup prefers
//	xmit_policy         l2 (default), l23 or l34
//	mac                 the bond's address; the primary's or first member's by default
//	agg_mode            stable (default), bandwidth or count
//	lacp_rate           slow (default) or fast
//	up_delay            milliseconds that a link must be up before it is used
//	down_delay          milliseconds that a link must be down before it is given up
//	lsc_poll_period_ms  how often the links are read; 100 by default, and at most
//	socket_id           accepted, and without effect
//
// A goroutine of the bond watches the links and speaks LACP, so a program need
// neither receive nor send to keep the bond up.
package bonding

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/kit"
)

const driverName = "net_bonding"

// MaxMembers is the most members that a bond can have.
const MaxMembers = 32

// Mode says how a bond uses its members. The numbers are those of DPDK and Linux.
type Mode int

const (
	// ActiveBackup uses one member at a time, and needs nothing of the switch.
	ActiveBackup Mode = 1
	// Balance spreads flows over the members, for a switch with a static group.
	Balance Mode = 2
	// LACP spreads flows over the members that the switch agrees to (IEEE 802.1AX).
	LACP Mode = 4
)

// Policy says which headers choose the member that sends a packet.
type Policy int

const (
	L2  Policy = iota // the Ethernet addresses
	L23               // the Ethernet and IP addresses
	L34               // the IP addresses, and the ports of TCP, UDP and SCTP
)

// Selection says which group LACP uses, when members lead to different ones.
type Selection int

const (
	Stable    Selection = iota // the one in use, for as long as it works
	Bandwidth                  // the fastest
	Count                      // the one with the most links
)

// Options describes a bond. Mode and Members are required.
type Options struct {
	Name string // of the port; made up if empty
	Mode Mode
	// Members are open ports with one pool and equal numbers of queues, none leased.
	// The bond has their queues until it closes. They then stay open, and get their
	// settings back.
	Members []*ethdev.Port
	// Primary is the member whose address the bond takes, and to which ActiveBackup
	// returns whenever it is up. Without one, the bond starts with the first member,
	// and moves only from a member that fails.
	Primary   *ethdev.Port
	Policy    Policy
	Selection Selection
	// FastLACP asks the partner for a frame every second instead of every 30, so
	// that its silence is noticed in 3 seconds instead of 90.
	FastLACP bool
	// UpDelay and DownDelay are how long a change of a link must last to count.
	UpDelay, DownDelay time.Duration
	// PollPeriod is how often the links are read: 100 ms by default, and at most.
	// Most drivers report a change sooner.
	PollPeriod time.Duration
}

// Open opens a bond. Its pool and its numbers of queues are those of the members.
func Open(rt *eal.Runtime, o Options, config ethdev.Config) (*ethdev.Port, error) {
	o.Members = slices.Clone(o.Members)
	if len(o.Members) > 0 && o.Members[0] != nil {
		rx, tx := o.Members[0].QueueCounts()
		config.Pool = cmp.Or(config.Pool, o.Members[0].Pool())
		config.RxQueues, config.TxQueues = cmp.Or(config.RxQueues, config.Queues, rx), cmp.Or(config.TxQueues, config.Queues, tx)
	}
	return open(recipe{rt: rt, given: o}, config)
}

func open(r recipe, config ethdev.Config) (*ethdev.Port, error) {
	return ethdev.NewPort(r.rt, driverName, r.given.Name, config, func(s ethdev.Setup) (ethdev.Backend, error) {
		d := &device{recipe: r}
		return kit.Start(d, func() error { return d.open(s) })
	})
}

var errMemberCount = fmt.Errorf("give 1 to %d members, as in member=0000:03:00.0,member=0000:03:00.1", MaxMembers)

func (o Options) check() error {
	switch {
	case o.Mode != ActiveBackup && o.Mode != Balance && o.Mode != LACP:
		return errNoMode
	case o.Policy < L2 || o.Policy > L34 || o.Selection < Stable || o.Selection > Count:
		return errors.New("choose a Policy and a Selection among the package's constants")
	case min(o.UpDelay, o.DownDelay, o.PollPeriod) < 0:
		return errors.New("a delay or period cannot be negative")
	case len(o.Members) == 0 || len(o.Members) > MaxMembers || slices.Contains(o.Members, nil):
		return errMemberCount
	case o.Primary != nil && !slices.Contains(o.Members, o.Primary):
		return fmt.Errorf("the primary, %s, is not among the members", o.Primary.Name())
	}
	for i, m := range o.Members {
		if slices.Contains(o.Members[:i], m) {
			return fmt.Errorf("%s is a member twice; name it once", m.Name())
		} else if m.Driver() == driverName {
			return errNested
		}
	}
	return nil
}

var errNested = errors.New("a bond cannot be a member of a bond; name its members instead")
