// Package afpacket is the net_af_packet driver: a port on any Linux Ethernet
// interface, through packet sockets with mapped rings. It needs CAP_NET_RAW.
//
// The port gets a copy of each arriving frame, which Linux still handles too,
// and never sees what this host sends. VLAN tags are in the bytes, as on the
// wire. Unfinished checksums and large segments, BIG TCP's too, pass both ways.
//
// The keys are iface, qpairs, blocksz, framesz, framecnt, qdisc_bypass and
// fanout_mode, as in [Options].
package afpacket

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
)

const (
	driverName        = "net_af_packet"
	defaultFrameSize  = 2048
	defaultFrameCount = 1024
	minFrameSize      = 128
	maxFrameSize      = 1 << 17
	maxRingBytes      = 1 << 30
	maxQueues         = 256 // the members of a fanout group
)

// Fanout is how Linux spreads arriving frames over the receive queues; see packet(7).
type Fanout string

const (
	FanoutHash       Fanout = "hash"     // by flow, the same both ways
	FanoutRoundRobin Fanout = "lb"       // in turn
	FanoutCPU        Fanout = "cpu"      // by the CPU that received it
	FanoutRollover   Fanout = "rollover" // to one queue until it is full
	FanoutRandom     Fanout = "rnd"      // at random
	FanoutQueue      Fanout = "qm"       // by the interface's own queue
)

var fanoutModes = map[Fanout]int{
	FanoutHash: unix.PACKET_FANOUT_HASH, FanoutRoundRobin: unix.PACKET_FANOUT_LB,
	FanoutCPU: unix.PACKET_FANOUT_CPU, FanoutRollover: unix.PACKET_FANOUT_ROLLOVER,
	FanoutRandom: unix.PACKET_FANOUT_RND, FanoutQueue: unix.PACKET_FANOUT_QM,
}

func fanoutNames() (names []string) {
	for _, mode := range slices.Sorted(maps.Keys(fanoutModes)) {
		names = append(names, string(mode))
	}
	return names
}

// Options describes an AF_PACKET port. Only Interface is required.
type Options struct {
	Name      string // of the port; made up if empty
	Interface string // iface: in the network namespace of the calling thread
	// FrameSize (framesz) is that of a ring's slots, a multiple of 16: 2048 by
	// default. Frames that do not fit still pass, at a system call each.
	FrameSize int
	// FrameCount (framecnt) is the number of slots in each ring, rounded up to
	// whole blocks. The default is Config.Depth, or 1024.
	FrameCount int
	// BlockSize (blocksz) is the unit in which Linux allocates a ring, a
	// multiple of the page size. The default is the least that holds a slot.
	BlockSize int
	// QdiscBypass (qdisc_bypass) sends past the interface's queueing discipline
	// and capture tools. Large segments are then cut by the port, not by Linux.
	QdiscBypass bool
	Fanout      Fanout // fanout_mode: FanoutHash by default

	queueLimit int // qpairs, which DPDK's command lines carry; Config says how many to open
}

func init() {
	ethdev.Register(ethdev.Driver{Name: driverName, Needs: needs, Limits: readLimits, Open: func(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
		o := Options{Name: args.Name()}
		args.Text("iface", &o.Interface)
		args.Int("qpairs", &o.queueLimit, 1, maxQueues)
		args.Int("framesz", &o.FrameSize, minFrameSize, maxFrameSize)
		args.Int("framecnt", &o.FrameCount, 1, maxRingBytes/minFrameSize)
		args.Int("blocksz", &o.BlockSize, 1, maxRingBytes)
		args.Bool("qdisc_bypass", &o.QdiscBypass)
		args.Choice("fanout_mode", (*string)(&o.Fanout), fanoutNames()...)
		if err := args.Err(); err != nil {
			return nil, err
		}
		return Open(rt, o, config)
	}})
}

// Open opens a port on an interface. One that is down is left so, and gives a
// port whose link is down until it comes up.
func Open(rt *eal.Runtime, o Options, config ethdev.Config) (*ethdev.Port, error) {
	return ethdev.NewPort(rt, driverName, o.Name, config, func(s ethdev.Setup) (ethdev.Backend, error) {
		o := o // a restart needs the defaults afresh
		if err := o.complete(s.Config); err != nil {
			return nil, err
		}
		return openDevice(o, s)
	})
}

// complete fills in the defaults and checks the result.
func (o *Options) complete(config ethdev.Config) error {
	page := os.Getpagesize()
	o.Fanout = cmp.Or(o.Fanout, FanoutHash)
	o.FrameSize = cmp.Or(o.FrameSize, defaultFrameSize)
	o.FrameCount = cmp.Or(o.FrameCount, config.Depth, defaultFrameCount)
	o.BlockSize = cmp.Or(o.BlockSize, (o.FrameSize+page-1)/page*page)
	_, known := fanoutModes[o.Fanout]
	switch {
	case !known:
		return fmt.Errorf("fanout_mode %.80q: choose one of %v", o.Fanout, fanoutNames())
	case config.Queues > maxQueues:
		return fmt.Errorf("%d queues: choose at most %d", config.Queues, maxQueues)
	case o.queueLimit != 0 && config.Queues > o.queueLimit:
		return fmt.Errorf("%d queues are wanted but qpairs is %d: raise qpairs or leave it out", config.Queues, o.queueLimit)
	case o.FrameSize < minFrameSize || o.FrameSize > maxFrameSize || o.FrameSize%unix.TPACKET_ALIGNMENT != 0:
		return fmt.Errorf("framesz %d: choose a multiple of %d from %d to %d", o.FrameSize, unix.TPACKET_ALIGNMENT, minFrameSize, maxFrameSize)
	case o.BlockSize < o.FrameSize || o.BlockSize > maxRingBytes || o.BlockSize%page != 0:
		return fmt.Errorf("blocksz %d: choose a multiple of %d that holds a frame of %d, up to 1 GiB", o.BlockSize, page, o.FrameSize)
	}
	if most := o.mostFrames(); o.FrameCount < 1 || o.FrameCount > most {
		return fmt.Errorf("framecnt %d: choose 1 to %d, which makes a ring of 1 GiB", o.FrameCount, most)
	}
	return nil
}
