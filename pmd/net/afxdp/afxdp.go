// Package afxdp is the net_af_xdp driver: a port on queues of any Linux
// Ethernet interface, through AF_XDP sockets.
//
// The kernel receives into the port's pool and sends from it, so forwarding
// between ports on one pool copies nothing in user space. An XDP program steers
// packets to the port; it is attached only while the process lives. With a
// [Filter], or in isolated mode, the rest of the traffic stays with Linux. The same
// program runs the flow rules that drop, count or pass packets.
//
// It needs Linux 5.10 (6.6 for frames longer than a buffer), and CAP_NET_RAW,
// CAP_NET_ADMIN and CAP_BPF. The pool counts as locked memory. It is tested on
// veth and, in zero-copy mode, on QEMU's virtio-net; not on a physical NIC.
//
// The keys are iface, start_queue, queue_count, mode, force_copy, shared_umem,
// busy_budget, coalesce_usecs, ignore_vlan, use_pinned_map, dp_path,
// filter_ethertype, filter_proto and filter_port, as in [Options] and [Filter].
package afxdp

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/cilium/ebpf"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/internal/netif"
)

const (
	driverName = "net_af_xdp"
	maxQueue   = math.MaxUint16
)

// Mode says where the XDP program runs.
type Mode uint8

const (
	ModeAuto    Mode = iota // ModeNative if the interface allows it, or else ModeGeneric
	ModeNative              // in the interface's driver (mode=drv)
	ModeGeneric             // in the network stack (mode=skb): slower, and never zero-copy
)

// Options describes an AF_XDP port. Only Interface is required.
type Options struct {
	Name string // of the port; made up if empty
	// Interface (iface) is looked up in the calling thread's network namespace.
	Interface string
	// StartQueue (start_queue) and QueueCount (queue_count) select the interface's
	// queues, which are dealt out in turn to the port's receive queues. By default
	// the port serves all that no other port of the runtime has. With StartQueue
	// alone, or a map of the caller's, it takes as many as its Config has.
	StartQueue, QueueCount int
	Mode                   Mode
	// ForceCopy (force_copy) declines zero-copy mode.
	ForceCopy bool
	// PrivateUMEM (shared_umem=0) registers the pool anew, and so locks it
	// again, even if another port has it registered.
	PrivateUMEM bool
	// BusyBudget (busy_budget), if not 0, makes an empty poll run the interface's
	// driver for up to that many packets, at most 65535, instead of awaiting an interrupt.
	BusyBudget int
	// Coalesce (coalesce_usecs) is how long a frame that closely follows another
	// may wait on a veth, so that the kernel delivers a batch: at most 100 µs, and none
	// if negative (coalesce_usecs=0). The default is 50 µs, but none if the port
	// leaves queues or packets to Linux. The interface's first port sets the delay.
	Coalesce time.Duration
	// IgnoreVLAN (ignore_vlan) says that the link carries no VLAN tags, so that the
	// port opens even where it could not keep them.
	IgnoreVLAN bool
	// Filter selects the packets for the port. The zero value takes all.
	Filter Filter
	// Map is the XSKMAP of a program that the caller attaches instead of ours.
	// Each socket is stored under its queue's number on the interface. The caller
	// may close the map once Open has returned, unless it will stop and start the port.
	Map *ebpf.Map
	// MapPath (dp_path) is like Map, for one that is pinned in a BPF file system.
	MapPath string
}

func init() {
	ethdev.Register(ethdev.Driver{Name: driverName, Needs: poolNeeds, Limits: readLimits, Open: openArgs})
}

func openArgs(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
	o := Options{Name: args.Name(), StartQueue: -1}
	var mode string
	var pinned bool
	shared, coalesce := true, -1
	args.Text("iface", &o.Interface)
	args.Int("start_queue", &o.StartQueue, 0, maxQueue)
	args.Int("queue_count", &o.QueueCount, 1, maxQueue)
	args.Choice("mode", &mode, "drv", "skb")
	args.Bool("force_copy", &o.ForceCopy)
	args.Bool("shared_umem", &shared)
	args.Int("busy_budget", &o.BusyBudget, 0, math.MaxUint16)
	args.Int("coalesce_usecs", &coalesce, 0, int(maxCoalesce.Microseconds()))
	args.Bool("ignore_vlan", &o.IgnoreVLAN)
	args.Bool("use_pinned_map", &pinned)
	args.Text("dp_path", &o.MapPath)
	filterErr := o.Filter.read(args)
	if err := args.Err(); err != nil {
		return nil, err
	}
	o.Mode, o.PrivateUMEM = map[string]Mode{"drv": ModeNative, "skb": ModeGeneric}[mode], !shared
	if coalesce >= 0 {
		o.Coalesce = cmp.Or(time.Duration(coalesce)*time.Microsecond, -1)
	}
	return ethdev.NewPort(rt, driverName, o.Name, config, func(s ethdev.Setup) (ethdev.Backend, error) {
		o := o // the port may start again with other queues
		switch {
		case filterErr != nil:
			return nil, filterErr
		case pinned && o.MapPath == "":
			return nil, errors.New("use_pinned_map needs the map's path, as in dp_path=/sys/fs/bpf/xsks_map")
		case o.StartQueue < 0:
			o.StartQueue = 0
		case o.QueueCount == 0: // even for start_queue=0
			o.QueueCount = s.Queues
		}
		return openDevice(rt, o, s)
	})
}

// Open opens an AF_XDP port.
func Open(rt *eal.Runtime, o Options, config ethdev.Config) (*ethdev.Port, error) {
	return ethdev.NewPort(rt, driverName, o.Name, config, func(s ethdev.Setup) (ethdev.Backend, error) {
		return openDevice(rt, o, s)
	})
}

func (o *Options) ownProgram() bool { return o.Map != nil || o.MapPath != "" }

// span returns how many of the interface's queues, at most, a port receives from.
func (o *Options) span(s ethdev.Setup) int {
	switch {
	case o.ownProgram():
		return s.RxQueues
	case o.QueueCount > 0:
		return o.QueueCount
	case o.StartQueue > 0:
		return s.Queues
	}
	return maxQueue
}

func (o *Options) check(s ethdev.Setup) error {
	switch {
	case o.Interface == "":
		return netif.CheckName("")
	case o.StartQueue < 0 || o.StartQueue > maxQueue:
		return fmt.Errorf("start queue %d: choose 0 to %d", o.StartQueue, maxQueue)
	case o.QueueCount != 0 && o.QueueCount < s.Queues:
		return fmt.Errorf("%d queues are wanted, but queue_count is %d: raise it, or leave it out", s.Queues, o.QueueCount)
	case o.BusyBudget < 0 || o.BusyBudget > math.MaxUint16:
		return fmt.Errorf("busy budget %d: choose 0 to %d", o.BusyBudget, math.MaxUint16)
	case o.Coalesce > maxCoalesce:
		return fmt.Errorf("coalescing for %v: choose at most %v", o.Coalesce, maxCoalesce)
	case o.Mode > ModeGeneric:
		return fmt.Errorf("mode %d: choose ModeAuto, ModeNative or ModeGeneric", o.Mode)
	case o.Map != nil && o.MapPath != "":
		return errors.New("both Map and MapPath are set: drop one")
	case o.ownProgram() && (o.Mode != ModeAuto || !o.Filter.empty()):
		return errors.New("with a map of your own, your program decides the mode and filters: drop those settings")
	case o.ownProgram() && s.Isolated:
		return errors.New("with a map of your own, your program decides what Linux keeps: drop isolated mode, or the map")
	}
	return o.Filter.check()
}
