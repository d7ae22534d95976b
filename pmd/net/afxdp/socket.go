package afxdp

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/pmd/internal/netif"
	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/xsk"
)

// socket serves one queue of the interface, in one or both directions.
type socket struct {
	*xsk.Socket
	device   *device
	queue    int
	mode     xsk.Mode
	receiver *receiver // nil if the port has more transmit queues
	sender   *sender   // nil if it has more receive queues
	steered  bool      // it is in the program's map
	// probe tells when a device in zero-copy mode has let go of our buffers. It is
	// made at open, since closing may happen in another namespace.
	probe *xsk.Socket
	// stalled says that the kernel has left packets in the transmit ring. The
	// receiver then helps, in case the sender is not called again.
	stalled atomic.Bool
	// refused counts packets that the device dropped when the receiver pushed them,
	// for the sender to take off its count. Their length is not known.
	refused atomic.Int32
}

// openSocket opens the port's queue with that index.
func (d *device) openSocket(index int) error {
	s := &socket{device: d, queue: d.options.StartQueue + index}
	var rx, tx int
	if index < d.setup.RxQueues {
		rx = d.ringSize
	}
	if index < d.setup.TxQueues {
		tx = d.ringSize
	}
	if err := whileBusy(d.deadline, func() error { return s.claim(rx, tx) }); err != nil {
		return s.explain(err)
	}
	d.sockets = append(d.sockets, s)
	if s.mode.ZeroCopy && rx > 0 {
		var err error
		if s.probe, err = xsk.NewProbe(); err != nil {
			return s.explain(err)
		}
	}
	if d.options.BusyBudget > 0 {
		if err := s.BusyPoll(d.options.BusyBudget); err != nil {
			return s.fail("turning on busy polling (Linux 5.11)", err)
		}
	}
	if tx > 0 {
		s.sender = newSender(s)
	}
	if rx > 0 {
		s.receiver = newReceiver(s)
	}
	return nil
}

// claim binds a new socket in the best mode that the interface has. All of a
// port's sockets get the mode of its first.
func (s *socket) claim(rx, tx int) error {
	d := s.device
	d.shared.Lock()
	defer d.shared.Unlock()
	if len(d.sockets) > 0 {
		return s.bind(rx, tx, d.sockets[0].mode)
	}
	if d.whyCopy == nil {
		// Many drivers have zero-copy mode for single buffers only.
		err := s.bind(rx, tx, xsk.Mode{ZeroCopy: true, MultiBuffer: d.mtu > d.memory.maxMTU(1)})
		copyCanShare := errors.Is(err, unix.ENOBUFS) && len(s.owners(xsk.Mode{MultiBuffer: true})) > 0
		if err == nil || errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENOBUFS) && !copyCanShare {
			return err
		}
		d.whyCopy = err
	}
	err := s.bind(rx, tx, xsk.Mode{MultiBuffer: true})
	if errors.Is(err, unix.EINVAL) { // before Linux 6.6
		err = s.bind(rx, tx, xsk.Mode{})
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

// bind makes the socket, on a UMEM that is already registered if there is one.
func (s *socket) bind(rx, tx int, mode xsk.Mode) (err error) {
	d := s.device
	if s.Socket, err = xsk.New(rx, tx); err != nil {
		return err
	}
	err = unix.EBADF // what an owner gives whose interface has vanished
	for _, owner := range s.owners(mode) {
		if err = s.BindShared(d.Index, s.queue, owner.Socket); !errors.Is(err, unix.EBADF) {
			if errors.Is(err, unix.EINVAL) && owner.device.Index == d.Index && owner.queue == s.queue {
				err = unix.EBUSY
			}
			break
		}
	}
	if errors.Is(err, unix.EBADF) {
		if err = s.Register(d.memory.base, d.memory.size, d.memory.chunk); err == nil {
			err = s.Bind(d.Index, s.queue, mode)
		}
	}
	if err != nil {
		return errors.Join(err, s.Close())
	}
	s.mode = mode
	d.shared.sockets = append(d.shared.sockets, s)
	return nil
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
		err = fmt.Errorf("%w; the pool's %d KiB, with what this user has locked already, exceed the locked-memory limit of %d KiB: raise ulimit -l, grant %s, or use a smaller pool",
			err, s.device.memory.size>>10, limit.Cur>>10, netif.IPCLock)
	case errors.Is(err, unix.EAFNOSUPPORT):
		err = fmt.Errorf("%w; use a kernel with CONFIG_XDP_SOCKETS, or net_af_packet", err)
	}
	return s.fail("opening an AF_XDP socket", err)
}

// close returns the rings' buffers to the pool once the kernel cannot write them.
func (s *socket) close() error {
	d := s.device
	d.shared.Lock()
	d.shared.sockets = slices.DeleteFunc(d.shared.sockets, func(other *socket) bool { return other == s })
	d.shared.Unlock()
	err := s.Close()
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
