// Package host makes ports into the interfaces of an IPv4 and IPv6 host or router.
//
// It answers ARP, neighbour discovery and pings, finds neighbours, routes, reassembles and
// fragments, follows path MTUs and sends ICMP errors. The program gets the IP packets that are
// left, and gives back those to send. This is a whole router:
//
//	err = h.Run(ctx, func(w *host.Worker) error {
//		for w.Running() {
//			for link := range ports {
//				local, transit := w.Receive(link)
//				w.Forward(transit)
//				w.Refuse(local)
//			}
//		}
//		return nil
//	})
//
// A link is a port's index in the list given to [New]. A packet is a frame with a plain Ethernet
// header, and its mbuf.Buf.Port is the link that it came on.
package host

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/reassembly"
)

// ExtraBuffers is how many a host may hold, for neighbours and in fragments. It is meant
// for ethdev.Config.ExtraBuffers.
const ExtraBuffers = maxHeld + reassembly.DefaultBuffers

// Config describes a host.
type Config struct {
	Addresses []Address
	Routes    []Route
	// Router has [Worker.Receive] return the packets for other hosts, too.
	Router bool
	// Defragment has a router reassemble the IPv4 packets that it forwards, as a NAT must.
	Defragment bool
	// Poll keeps idle workers from sleeping.
	Poll bool
	// FixChecksums recomputes forwarded TCP and UDP checksums; see packet.RepairChecksum.
	FixChecksums bool
	// MACs has, by link, Ethernet addresses to use in place of the ports' own. The ports must receive them.
	MACs map[int]packet.MAC
}

// Address is one of the host's own, with the length of its network, as in 192.0.2.1/24.
// Each link also has the IPv6 link-local address of its MAC.
type Address struct {
	Link   int
	Prefix netip.Prefix
	Line   int // if it comes from a file, for errors
}

// Route sends a network's packets through a gateway, which is on a link's network. The zone
// of a link-local gateway is the number of its link, as in fe80::1%0.
type Route struct {
	Prefix netip.Prefix
	Via    netip.Addr
	Line   int // as in Address
}

// DefaultRoute returns the route to every address of the gateway's IP version.
func DefaultRoute(via netip.Addr) Route {
	everything, _ := via.WithZone("").Prefix(0)
	return Route{Prefix: everything, Via: via}
}

// Host is what the workers share. Its methods are safe for concurrent use.
type Host struct {
	rt      *eal.Runtime
	log     zerolog.Logger
	ports   []*ethdev.Port
	config  Config
	reasons [dropReasons]*eal.Counter
	onError []ErrorHook
	workers []atomic.Pointer[Worker]

	current    atomic.Pointer[fib]
	reading    sync.RWMutex // held to look in current, by those that are no workers
	neighbours neighbours
	paths      pathMTUs
	fragments  struct {
		sync.Mutex // as a datagram's fragments may reach different workers
		*reassembly.Table
	}
}

// OpenPorts opens the devices that the command line names, with a queue for each worker if all
// have that many, and otherwise with one. It adds the host's buffers to those of config.
func OpenPorts(rt *eal.Runtime, config ethdev.Config) ([]*ethdev.Port, error) {
	config.ExtraBuffers += ExtraBuffers
	config.Queues = rt.Workers()
	ports, refusal := ethdev.OpenAll(rt, config)
	if refusal == nil || config.Queues == 1 {
		return ports, refusal
	}
	config.Queues = 1
	ports, err := ethdev.OpenAll(rt, config)
	if log := rt.Logger("host"); err == nil {
		log.Warn().AnErr("cause", refusal).Msgf("using one worker, not %d", rt.Workers())
	}
	return ports, err
}

// New returns a host on ports, which must all have as many queues of each direction, and no more
// than there are workers. Close it when the workers have ended.
func New(rt *eal.Runtime, ports []*ethdev.Port, config Config) (*Host, error) {
	if len(ports) == 0 {
		return nil, errors.New("a host needs a port: name a device with --vdev or -a")
	}
	queues, _ := ports[0].QueueCounts()
	for _, port := range ports {
		if rx, tx := port.QueueCounts(); rx != queues || tx != queues || queues > rt.Workers() {
			return nil, fmt.Errorf("%s has %d receive and %d transmit queues: give every port the same number of both, at most one for each of the %d workers", port.Name(), rx, tx, rt.Workers())
		}
		filter := port.Filter()
		filter.AllMulticast = true // neighbour solicitations come to groups
		if err := port.SetFilter(filter); err != nil {
			return nil, err
		}
	}
	h := &Host{rt: rt, log: rt.Logger("host"), ports: slices.Clone(ports), config: config, workers: make([]atomic.Pointer[Worker], queues)}
	h.config.Addresses, h.config.Routes = nil, nil
	for why := keep + 1; why < dropReasons; why++ {
		h.reasons[why] = rt.DropReason(why.String())
	}
	h.fragments.Table, _ = reassembly.New(reassembly.Config{Dropped: func(why reassembly.Reason, n int) { // the defaults are valid
		h.reasons[dropFragment+reason(why)].Add(nil, n)
	}})
	if err := h.Configure(config.Addresses, config.Routes); err != nil {
		return nil, err
	}
	return h, nil
}

// Configure replaces the addresses and routes, and reads the ports' MTUs and MACs again. Workers
// may be running, and lose no packet. If it fails, nothing changes. A fault of one address or
// route is a [*ConfigError].
func (h *Host) Configure(addresses []Address, routes []Route) error {
	f, err := newFIB(addresses, routes, h.ports, h.config.MACs)
	if err != nil {
		return err
	}
	if old := h.current.Swap(f); old != nil {
		h.rt.Synchronize()
		h.reading.Lock()
		defer h.reading.Unlock()
		return old.close()
	}
	return nil
}

// Ports returns the ports, by link. The caller must not change the list.
func (h *Host) Ports() []*ethdev.Port { return h.ports }

// Addresses returns those of a link. The last is its link-local one.
func (h *Host) Addresses(link int) []netip.Prefix {
	return slices.Clone(h.current.Load().links[link].addresses)
}

// Defragments reports whether the host forwards IPv4, and reassembles it first.
func (h *Host) Defragments() bool { return h.config.Router && h.config.Defragment }

// Workers returns how many workers [Host.Run] uses.
func (h *Host) Workers() int { return len(h.workers) }

// An ErrorHook sees a packet that is about to cause an ICMP error, on any worker. It may change the
// packet back to what its sender sent, or report false to suppress the error. It must not keep the packet.
type ErrorHook func(w *Worker, cause mbuf.Buf, e *packet.ICMPError) (send bool)

// OnError adds a hook, which runs after those added later. Call it before Run.
func (h *Host) OnError(hook ErrorHook) { h.onError = append(h.onError, hook) }

// Wake ends the sleep of a worker, for which the caller has left work. See ethdev.Sleeper.Wake.
func (h *Host) Wake(worker int) {
	if w := h.workers[worker].Load(); w != nil {
		w.sleeper.Wake()
	}
}

// Run is eal.Runtime.Run for the workers that have queues. It also ends, with the cause,
// when failures of ports have left no input or no output.
func (h *Host) Run(ctx context.Context, work func(*Worker) error) error {
	return h.rt.Run(ctx, func(ew *eal.Worker) error {
		if ew.Index() >= len(h.workers) {
			return nil
		}
		w, err := h.Attach(ew)
		if err != nil {
			return err
		}
		return errors.Join(work(w), w.failure)
	})
}

// Close frees the tables, and drops the packets that still wait.
func (h *Host) Close() error {
	h.reasons[dropUnsentAtExit].Add(nil, h.neighbours.close())
	cache := h.ports[0].Pool().NewCache()
	defer cache.Close()
	h.fragments.Clear(cache)
	return h.current.Load().close()
}
