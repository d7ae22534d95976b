package afxdp

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rs/zerolog"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/internal/netif"
	"github.com/gopmd/gopmd/pmd/kit"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/xsk"
)

// needs is all that a port takes, since each setcap replaces the one before.
var needs = []netif.Capability{netif.NetRaw, netif.NetAdmin, netif.BPF, netif.IPCLock}

type device struct {
	*netif.Interface
	options    Options
	setup      ethdev.Setup
	shared     *commons
	log        zerolog.Logger
	memory     memory
	ringSize   int
	span       int // how many of the interface's queues it may receive from
	driver     string
	program    *program
	sockets    []*socket // on its own queues
	inboxes    []*inbox
	unfinished bool // checksums may arrive so
	namespace  netns.NsHandle
	// control is a packet socket that receives nothing. It holds promiscuous mode
	// and the lists of addresses, which the kernel therefore ends with the process.
	control int
	members netif.Memberships

	// Guarded by the commons.
	running        bool
	extras         []*socket
	rules          ruleTable
	closedDrops    map[ethdev.DropReason]uint64 // of extras that are no more
	closedCounters map[string]uint64            // likewise

	// Used while opening.
	mtu      int
	deadline time.Time // for what the kernel has yet to release
	whyCopy  error     // rules out zero-copy mode
}

func openDevice(rt *eal.Runtime, o Options, s ethdev.Setup) (ethdev.Backend, error) {
	if err := o.check(s); err != nil {
		return nil, err
	}
	iface, err := netif.Open(o.Interface)
	if err != nil {
		return nil, err
	}
	d := &device{
		Interface: iface, options: o, setup: s, shared: eal.Shared[commons](rt), log: s.Log.With().Str("iface", iface.Name).Logger(),
		span: o.span(s), control: -1, members: netif.Memberships{}, namespace: netns.None(),
		closedDrops: map[ethdev.DropReason]uint64{}, closedCounters: map[string]uint64{},
	}
	if err := d.open(); err != nil {
		return nil, errors.Join(err, d.Stop(), d.Close())
	}
	return d, nil
}

func (d *device) open() (err error) {
	if d.memory, err = memoryOf(d.setup.Pool); err == nil {
		d.ringSize, err = ringSize(d.setup, d.receivers())
	}
	if err != nil {
		return fmt.Errorf("interface %q: %w", d.Name, err)
	}
	if d.control, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0); err != nil {
		return d.Error("opening a socket", err, needs...)
	}
	if d.namespace, err = netns.Get(); err != nil {
		return d.Error("opening its network namespace", err)
	}
	if info, err := unix.IoctlGetEthtoolDrvinfo(d.control, d.Name); err == nil {
		d.driver = unix.ByteSliceToString(info.Driver[:])
	}
	if err := d.FollowQueues(); err != nil {
		return err
	}
	d.mtu = cmp.Or(d.setup.MTU, d.Interface.Info().MTU)
	if err := cmp.Or(d.checkMTU(maxPieces), d.checkQueues()); err != nil {
		return err
	}
	if err := d.openSockets(); err != nil {
		return err
	}
	if err := d.checkMTU(d.pieces(d.sockets[0].mode)); err != nil {
		return err
	}
	seen := d.State()
	d.OnChange(func() { seen = d.follow(seen) })
	return d.receive()
}

// follow acts on a change of the interface, and returns its state.
func (d *device) follow(old netif.State) netif.State {
	now := d.State()
	d.setup.Changed()
	if now.RxQueues > old.RxQueues {
		go d.spreadAgain()
	}
	if now.MAC != old.MAC {
		if err := d.followMAC(); err != nil {
			d.log.Error().Err(err).Msg("flow rules do not see the frames for the interface's new address")
		}
	}
	if limit := d.Info().MTU; now.MTU != old.MTU && now.MTU > limit {
		d.log.Warn().Int("mtu", now.MTU).Int("limit", limit).Msg("the interface's MTU is more than AF_XDP carries here, so longer frames are dropped: lower it")
	}
	return now
}

// receivers returns how many of the port's own sockets receive.
func (d *device) receivers() int { return min(d.setup.Queues, d.span) }

// receive steers the interface's queues to the port's.
func (d *device) receive() error {
	for range d.setup.RxQueues {
		epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
		if err != nil {
			return d.Error("making an epoll descriptor", err)
		}
		d.inboxes = append(d.inboxes, &inbox{device: d, epoll: epoll})
	}
	for _, s := range d.sockets[:d.receivers()] {
		if s.queue >= d.RxQueues { // it can only ever send
			break
		}
		if err := s.steer(); err != nil {
			return err
		}
	}
	return whileBusy(d.deadline, func() error {
		d.shared.Lock()
		defer d.shared.Unlock()
		err := d.spread()
		if d.running = err == nil; d.running {
			d.announce()
		}
		return err
	})
}

func (d *device) openSockets() error {
	d.deadline = time.Now().Add(releaseWait)
	steer := d.attach
	if d.options.ownProgram() {
		steer = d.useMap
	}
	// If the program's owner has our queue too, that is the thing to report.
	occupied := whileBusy(d.deadline, steer)
	if occupied != nil && !errors.Is(occupied, errOccupied) {
		return occupied
	}
	if occupied == nil {
		if err := d.shared.do(d.keepFramesWhole); err != nil {
			return err
		}
		d.unfinished = d.deliversUnfinished()
	}
	switch {
	case d.options.ForceCopy:
		d.whyCopy = errors.New("force_copy is set")
	case d.setup.Isolated: // in zero-copy mode, a port that is not polled would leave the NIC without buffers
		d.whyCopy = errors.New("the port is isolated, and Linux's traffic must not depend on its buffers")
	case occupied != nil || !d.program.native:
		d.whyCopy = errors.New("the program runs in generic mode")
	case d.Kind == "veth":
		d.whyCopy = errors.New("a veth has no DMA")
	case !d.setup.Pool.WithinPage(): // behind an IOMMU, the kernel would refuse such buffers
		d.whyCopy = errors.New("the pool's buffers cross base pages: set PoolConfig.WithinPage, with rooms no larger than a page")
	}
	for index := range d.setup.Queues {
		if err := d.openSocket(index); err != nil {
			return err
		}
	}
	return occupied
}

func (d *device) checkMTU(pieces int) error {
	if limit := d.memory.maxMTU(pieces); d.mtu > limit {
		return fmt.Errorf("interface %q: MTU %d is too large, as AF_XDP carries %d here: lower it, as in ip link set dev %q mtu 1500", d.Name, d.mtu, limit, d.Name)
	}
	return nil
}

func (d *device) leavesQueues() bool { return d.options.StartQueue > 0 || d.span < d.State().RxQueues }

func (d *device) checkQueues() error {
	rx, tx := d.State().RxQueues, d.State().TxQueues
	first := d.options.StartQueue
	if first+d.setup.RxQueues > rx || first+d.setup.TxQueues > tx {
		return fmt.Errorf("interface %q has %d receive and %d transmit queues, and the port needs those from queue %d to queue %d: add some with ethtool -L, or use fewer",
			d.Name, rx, tx, first, first+d.setup.Queues-1)
	}
	if d.leavesQueues() {
		d.log.Warn().Int("queues", rx).Int("first", first).Int("served", min(d.span, rx-first)).
			Msg("the interface has receive queues that this port does not serve, and their packets go to Linux: steer traffic with ethtool -X or -N, or have a port serve them")
	}
	return nil
}

// announce needs the commons.
func (d *device) announce() {
	mode := d.sockets[0].mode
	event := d.log.Info().Bool("native", d.program.native).Bool("multi_buffer", mode.MultiBuffer).Int("descriptors", d.ringSize).
		Int("sockets", len(d.sockets)+len(d.extras))
	if mode.ZeroCopy {
		event.Msg("using zero-copy mode")
	} else {
		event.AnErr("cause", d.whyCopy).Msg("using copy mode")
	}
}

// pieces returns how many descriptors a packet may take.
func (d *device) pieces(mode xsk.Mode) int {
	if mode.MultiBuffer {
		return maxPieces
	}
	return 1
}

func (d *device) Info() ethdev.Info {
	info := d.Interface.Info()
	info.MaxMTU = min(info.MaxMTU, d.memory.maxMTU(d.pieces(d.sockets[0].mode)))
	info.MTU = min(info.MTU, info.MaxMTU)
	return info
}

func (d *device) Receiver(queue int) ethdev.Receiver { return d.inboxes[queue] }
func (d *device) Sender(queue int) ethdev.Sender     { return d.sockets[queue].sender }

func (d *device) Drops() map[ethdev.DropReason]uint64 {
	d.shared.Lock()
	defer d.shared.Unlock()
	drops := maps.Clone(d.closedDrops)
	for _, s := range slices.Concat(d.sockets, d.extras) {
		s.addDrops(drops)
	}
	drops[ethdev.RxRuleDrop] = d.rules.drops()
	return drops
}

// Stop gives the traffic back to Linux.
func (d *device) Stop() error {
	kit.Await(drainWait, func() bool {
		return !slices.ContainsFunc(d.sockets, func(s *socket) bool { return s.sender != nil && !s.sender.drain() })
	})
	var errs []error
	for _, s := range d.sockets {
		errs = append(errs, s.unsteer())
	}
	d.shared.Lock()
	for _, s := range d.extras {
		errs = append(errs, d.closeExtra(s))
	}
	d.running, d.extras = false, nil
	d.shared.Unlock()
	if d.program != nil {
		errs = append(errs, d.Error("detaching the XDP program", d.detach()))
	}
	if d.control >= 0 {
		errs = append(errs, d.Admit(d.control, d.members, ethdev.Filter{}), unix.Close(d.control))
	}
	return errors.Join(errs...)
}

func (d *device) Close() error {
	d.Interface.Close()
	d.shared.Lock()
	d.shared.sockets = slices.DeleteFunc(d.shared.sockets, func(s *socket) bool { return s.device == d })
	d.shared.Unlock()
	errs := []error{d.rules.counters.Close()}
	for _, s := range d.sockets {
		errs = append(errs, s.close())
	}
	for _, in := range d.inboxes {
		errs = append(errs, unix.Close(in.epoll))
	}
	if d.namespace.IsOpen() {
		errs = append(errs, d.namespace.Close())
	}
	if d.program != nil {
		d.shared.Lock()
		for _, user := range d.program.users {
			go user.spreadAgain()
		}
		d.shared.Unlock()
	}
	return errors.Join(errs...)
}
