package afxdp

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sys/pod"
	"github.com/gopmd/gopmd/pmd/internal/netif"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/xsk"
)

// socket serves one queue of the interface, in one or both directions.
type socket struct {
	*xsk.Socket
	device   *device
	queue    int
	rx, tx   int  // the sizes of its rings
	extra    bool // it only receives, from a queue beyond the port's own
	mode     xsk.Mode
	stage    *stage    // nil if the pool is its UMEM
	receiver *receiver // nil if rx is 0
	sender   *sender   // nil if tx is 0
	steered  bool      // it is in the program's map
	// probe tells when a device in zero-copy mode has let go of our buffers. It is
	// made at open, since closing may happen in another namespace.
	probe *xsk.Socket
}

// openSocket opens the port's queue with that index.
func (d *device) openSocket(index int) error {
	s := &socket{device: d, queue: d.options.StartQueue + index}
	if index < d.receivers() {
		s.rx = d.ringSize
	}
	if index < d.setup.TxQueues {
		s.tx = d.ringSize
	}
	if err := whileBusy(d.deadline, func() error { return d.shared.do(s.claim) }); err != nil {
		return s.explain(err)
	}
	d.sockets = append(d.sockets, s)
	return s.start()
}

// start readies a socket that is bound.
func (s *socket) start() (err error) {
	d := s.device
	if s.mode.ZeroCopy && s.rx > 0 && s.stage == nil {
		if s.probe, err = xsk.NewProbe(); err != nil {
			return s.explain(err)
		}
	}
	if d.options.BusyBudget > 0 {
		if err := s.BusyPoll(d.options.BusyBudget); err != nil {
			return s.fail("turning on busy polling (Linux 5.11)", err)
		}
	}
	if s.tx > 0 {
		s.sender = newSender(s)
	}
	if s.rx > 0 {
		s.receiver = newReceiver(s)
		if s.mode.ZeroCopy { // the driver found the fill ring empty
			s.Poll()
		}
	}
	return nil
}

// steer has the program hand the queue's packets to the socket.
func (s *socket) steer() error {
	if err := s.inbox().add(s.receiver); err != nil {
		return s.fail("watching its socket", err)
	}
	err := s.setOwner(s.device.owner())
	if err == nil {
		err = s.device.program.sockets.Put(uint32(s.queue), uint32(s.FD))
	}
	s.steered = err == nil
	return s.fail("storing its socket in the XSKMAP", err)
}

func (s *socket) unsteer() error {
	if !s.steered {
		return nil
	}
	s.steered = false
	return s.fail("taking its socket out of the XSKMAP", errors.Join(s.device.program.sockets.Delete(uint32(s.queue)), s.setOwner(0)))
}

func (s *socket) setOwner(owner uint32) error {
	if owners := s.device.program.owners; owners != nil {
		return owners.Put(uint32(s.queue), owner)
	}
	return nil
}

func (s *socket) inbox() *inbox {
	d := s.device
	return d.inboxes[(s.queue-d.options.StartQueue)%len(d.inboxes)]
}

// claim binds a new socket in the best mode that the interface has. All of a
// port's sockets get the mode of its first. It needs the commons.
func (s *socket) claim() error {
	d := s.device
	if len(d.sockets) > 0 {
		return s.bind(d.sockets[0].mode)
	}
	if d.whyCopy == nil {
		// Even a small MTU may be raised. But many drivers have zero-copy mode for single buffers only.
		err := s.bind(xsk.Mode{ZeroCopy: true, MultiBuffer: true})
		if (errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINVAL)) && d.mtu <= d.memory.maxMTU(1) {
			err = s.bind(xsk.Mode{ZeroCopy: true})
		}
		copyCanShare := errors.Is(err, unix.ENOBUFS) && len(s.owners(xsk.Mode{MultiBuffer: true})) > 0
		if err == nil || errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENOBUFS) && !copyCanShare {
			return err
		}
		d.whyCopy = err
	}
	err := s.bind(xsk.Mode{MultiBuffer: true})
	if errors.Is(err, unix.EINVAL) { // before Linux 6.6
		err = s.bind(xsk.Mode{})
	}
	return err
}

// owners returns the sockets whose UMEM s may share in that mode.
func (s *socket) owners(mode xsk.Mode) (owners []*socket) {
	d := s.device
	for _, other := range d.shared.sockets {
		private := d.options.PrivateUMEM || other.device.options.PrivateUMEM
		if other.mode == mode && other.device.setup.Pool == d.setup.Pool && (other.device == d || !private) {
			owners = append(owners, other)
		}
	}
	return owners
}

// bind makes the socket. It needs the commons.
func (s *socket) bind(mode xsk.Mode) (err error) {
	d := s.device
	if s.Socket, err = xsk.New(s.rx, s.tx); err != nil {
		return err
	}
	if s.mode = mode; s.extra || d.shared.direct(d.setup.Pool) >= maxDirect {
		err = s.bindStage()
	} else {
		err = s.bindPool()
	}
	if err != nil {
		err = errors.Join(err, s.Close(), s.stage.free())
		s.stage = nil
	}
	return err
}

func (s *socket) bindStage() (err error) {
	d := s.device
	if s.stage, err = newStage(s.rx, s.tx, d.memory.chunk, s.mode); err != nil {
		return err
	}
	if err := s.Register(xsk.AddressOf(s.stage.bytes), len(s.stage.bytes), d.memory.chunk); err != nil {
		return err
	}
	return s.Bind(d.Index, s.queue, s.mode)
}

// bindPool uses a UMEM that is already registered, if there is one.
func (s *socket) bindPool() (err error) {
	d := s.device
	err = unix.EBADF // what an owner gives whose interface has vanished
	for _, owner := range s.owners(s.mode) {
		if err = s.BindShared(d.Index, s.queue, owner.Socket); !errors.Is(err, unix.EBADF) {
			if errors.Is(err, unix.EINVAL) && owner.device.Index == d.Index && owner.queue == s.queue {
				err = unix.EBUSY
			}
			break
		}
	}
	if errors.Is(err, unix.EBADF) {
		if err = s.Register(d.memory.base, d.memory.size, d.memory.chunk); err == nil {
			err = s.Bind(d.Index, s.queue, s.mode)
		}
	}
	if err == nil {
		d.shared.sockets = append(d.shared.sockets, s)
	}
	return err
}

func (s *socket) fail(action string, err error) error {
	return s.device.Error(fmt.Sprintf("queue %d: %s", s.queue, action), err, needs...)
}

// explain adds the remedy to an error of claim.
func (s *socket) explain(err error) error {
	switch {
	case errors.Is(err, unix.EBUSY):
		err = fmt.Errorf("%w; the queue is in use by another AF_XDP socket: close that port or end its process, or choose another start_queue", err)
	case errors.Is(err, unix.ENOBUFS):
		var limit unix.Rlimit
		_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // cannot fail
		err = fmt.Errorf("%w; the pool's %d KiB and the queues' own buffers, with what this user has locked already, exceed the locked-memory limit of %d KiB: %s",
			err, s.device.memory.size>>10, limit.Cur>>10, pod.Or(pod.LockedMemory, "raise ulimit -l, grant "+string(netif.IPCLock)+", or use a smaller pool"))
	case errors.Is(err, unix.EAFNOSUPPORT):
		err = fmt.Errorf("%w; use a kernel with CONFIG_XDP_SOCKETS, or net_af_packet", err)
	}
	return s.fail("opening an AF_XDP socket", err)
}

func (s *socket) addDrops(drops map[ethdev.DropReason]uint64) {
	stats, _ := s.Statistics() // cannot fail on an open socket
	drops[ethdev.RxMissed] += stats.Rx_dropped + stats.Rx_ring_full
	drops[ethdev.RxError] += stats.Rx_invalid_descs
	drops[ethdev.TxError] += stats.Tx_invalid_descs
	if tx := s.sender; tx != nil {
		tx.mu.Lock()
		defer tx.mu.Unlock()
		for reason, n := range tx.lost {
			drops[reason] += n
		}
	}
}

// close returns the rings' buffers to the pool once the kernel cannot write them.
func (s *socket) close() error {
	d := s.device
	err := errors.Join(s.Close(), s.stage.free())
	if s.probe != nil {
		// The kernel frees the queue only after it has stopped the device.
		bound := whileBusy(time.Now().Add(releaseWait), func() error { return s.probe.Bind(d.Index, s.queue, xsk.Mode{}) })
		err = errors.Join(err, s.probe.Close())
		if errors.Is(bound, unix.EBUSY) {
			err = errors.Join(err, s.fail("keeping its receive buffers out of the pool, as the device may still write them", bound))
			s.receiver = nil
		}
	}
	if s.receiver != nil {
		s.receiver.freeAll()
	}
	if s.sender != nil {
		s.sender.freeAll()
	}
	return err
}
