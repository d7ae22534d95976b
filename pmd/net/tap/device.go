package tap

import (
	"cmp"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/vnet"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/internal/netif"
	"github.com/gopmd/gopmd/pmd/internal/netif/frameio"
)

const (
	clonePath   = "/dev/net/tun"
	defaultName = "dtap%d" // Linux fills in the number
	maxQueues   = 256      // MAX_TAP_QUEUES
	baseFlags   = unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR
	offloads    = unix.TUN_F_CSUM | unix.TUN_F_TSO4 | unix.TUN_F_TSO6 | unix.TUN_F_TSO_ECN
)

// device has a descriptor for each receive queue. Transmit queues share them,
// as Linux would steer flows to any further ones.
type device struct {
	*netif.Interface
	fds           []int
	silence       int // a descriptor that never becomes readable
	port          uint16
	droppedAtOpen uint64
}

func (d *device) open(o Options, s ethdev.Setup) (err error) {
	name := cmp.Or(o.Interface, defaultName)
	if err := netif.CheckName(name); err != nil {
		return err
	}
	if s.RxQueues > maxQueues {
		return fmt.Errorf("%d receive queues: choose at most %d", s.RxQueues, maxQueues)
	}
	if d.silence, err = unix.Eventfd(0, unix.EFD_CLOEXEC); err != nil {
		return fmt.Errorf("making an eventfd: %w; raise ulimit -n", err)
	}
	for i := range s.RxQueues {
		fd, err := unix.Open(clonePath, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("opening %s: %w; load the tun module, or give the container that device", clonePath, err)
		}
		d.fds = append(d.fds, fd)
		if i == 0 {
			err = claim(fd, &name, s.RxQueues)
		} else {
			err = attach(fd, &name, unix.IFF_MULTI_QUEUE)
		}
		if err != nil {
			return netif.Error(name, fmt.Sprint("attaching tap queue ", i), err, netif.NetAdmin)
		}
	}
	if d.Interface, err = netif.Open(name); err != nil {
		return err
	}
	d.droppedAtOpen = d.TxDropped()
	s.Log.Info().Str("interface", name).Msg("tap attached")
	return d.configure(o, s)
}

// attach makes fd a queue of the named tap, and completes a name that has %d.
func attach(fd int, name *string, flags uint16) error {
	request, err := unix.NewIfreq(*name)
	if err != nil {
		return err
	}
	request.SetUint16(baseFlags | flags)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return err
	}
	*name = request.Name()
	return nil
}

// claim attaches the first queue, to a new tap or to a persistent one that nobody is using.
func claim(fd int, name *string, queues int) error {
	if err := attach(fd, name, unix.IFF_MULTI_QUEUE|unix.IFF_TUN_EXCL); !errors.Is(err, unix.EBUSY) {
		return err
	}
	// Linux would let two programs share a tap of many queues, each with part of the traffic.
	existing, err := netif.Open(*name)
	if err != nil {
		return err
	}
	defer existing.Close()
	if existing.Kind != "tuntap" {
		return fmt.Errorf("it exists and is a %s, not a tap: choose another name, or open it with net_af_packet", existing.Kind)
	}
	inUse := fmt.Errorf("%w: another port or program has it open; choose another name", unix.EBUSY)
	if existing.TapQueues() > 0 {
		return inUse
	}
	if err := attach(fd, name, unix.IFF_MULTI_QUEUE); !errors.Is(err, unix.EINVAL) {
		return err
	}
	if queues > 1 {
		return errors.New("it exists with a single queue: use one, or make it again with ip tuntap's multi_queue")
	}
	if err := attach(fd, name, 0); !errors.Is(err, unix.EBUSY) {
		return err
	}
	return inUse
}

// configure needs no privilege for a persistent tap that is up, if nothing is to change.
func (d *device) configure(o Options, s ethdev.Setup) error {
	// A persistent tap keeps the header size of its last user.
	err := cmp.Or(unix.IoctlSetPointerInt(d.fds[0], unix.TUNSETVNETHDRSZ, vnet.Len), unix.IoctlSetInt(d.fds[0], unix.TUNSETOFFLOAD, offloads))
	if err != nil {
		return d.Error("turning offloads on", err)
	}
	if o.fixedMAC {
		err = d.SetMAC(fixedMAC(s.Port))
	}
	if err == nil && s.Depth != 0 {
		err = d.SetQueueLen(s.Depth)
	}
	if err == nil && !d.Link().Up {
		err = d.SetUp()
	}
	return err
}

func (d *device) persist() error {
	return d.Error("making it persistent", unix.IoctlSetInt(d.fds[0], unix.TUNSETPERSIST, 1))
}

func (d *device) Info() ethdev.Info {
	info := d.Interface.Info()
	info.Offloads = mbuf.OffloadChecksum | mbuf.OffloadSegmentation
	return info
}

func (d *device) Receiver(queue int) ethdev.Receiver {
	return &receiver{fd: d.fds[queue], file: frameio.New(d.fds[queue]), silence: d.silence, port: d.port}
}

func (d *device) Sender(queue int) ethdev.Sender { return frameio.New(d.fds[queue%len(d.fds)]) }

func (d *device) Drops() map[ethdev.DropReason]uint64 {
	return map[ethdev.DropReason]uint64{ethdev.RxMissed: d.TxDropped() - d.droppedAtOpen}
}

// Stop lets go of the interface but keeps the descriptors' numbers, which a
// queue may still use: they now stand for something that refuses all I/O.
func (d *device) Stop() error {
	// The next user of a persistent tap may not expect offloads. A deleted one refuses.
	_ = unix.IoctlSetInt(d.fds[0], unix.TUNSETOFFLOAD, 0)
	inert, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return d.Error("letting go", err)
	}
	for _, fd := range d.fds {
		err = errors.Join(err, unix.Dup3(inert, fd, unix.O_CLOEXEC))
	}
	return d.Error("letting go", errors.Join(err, unix.Close(inert)))
}

func (d *device) Close() (err error) {
	for _, fd := range d.fds {
		err = errors.Join(err, unix.Close(fd))
	}
	if d.silence >= 0 {
		err = errors.Join(err, unix.Close(d.silence))
	}
	if d.Interface != nil {
		d.Interface.Close()
	}
	return err
}
