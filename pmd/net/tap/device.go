package tap

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/proto/vnet"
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

var errSingleQueue = errors.New("it exists with a single queue: use one, or make it again with ip tuntap's multi_queue")

// device has a descriptor for each receive queue. Transmit queues share them,
// as Linux would steer flows to any further ones.
type device struct {
	*netif.Interface
	fds           []int
	inert         int // a descriptor that refuses all I/O, kept so that Stop needs no new one
	port          uint16
	droppedAtOpen uint64
	depth         int
	noCarrier     bool
}

func (d *device) open(o Options, s ethdev.Setup) (err error) {
	name := cmp.Or(o.Interface, defaultName)
	if err := netif.CheckName(name); err != nil {
		return err
	}
	if strings.Contains(strings.Replace(name, "%d", "", 1), "%") {
		return fmt.Errorf("%q cannot name a tap: use %% only in one %%d, which Linux replaces with a number", name)
	}
	if d.inert, err = unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
		return netif.Error(name, "reserving a descriptor", err)
	}
	if err := d.attachQueues(&name, s.RxQueues); err != nil {
		return err
	}
	if d.Interface, err = netif.Open(name); err != nil {
		return err
	}
	d.FollowTap(d.fds[0])
	d.OnChange(s.Changed)
	d.droppedAtOpen = d.TxDropped()
	s.Log.Info().Str("interface", name).Msg("tap attached")
	return d.configure(o, s)
}

// attachQueues adds descriptors until there are so many.
func (d *device) attachQueues(name *string, queues int) error {
	if queues > maxQueues {
		return fmt.Errorf("%d receive queues: choose at most %d", queues, maxQueues)
	}
	for i := len(d.fds); i < queues; i++ {
		fd, err := unix.Open(clonePath, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return netif.Error(*name, "opening "+clonePath, withRemedy(err))
		}
		if i == 0 {
			err = claim(fd, name, queues)
		} else {
			err = attach(fd, name, unix.IFF_MULTI_QUEUE)
		}
		if err != nil {
			return errors.Join(netif.Error(*name, fmt.Sprint("attaching tap queue ", i), err, netif.NetAdmin), unix.Close(fd))
		}
		d.fds = append(d.fds, fd)
	}
	return nil
}

// withRemedy explains a failure to open clonePath.
func withRemedy(err error) error {
	var remedy string
	switch {
	case errors.Is(err, unix.ENOENT):
		remedy = "run modprobe tun, or give the container that device"
	case errors.Is(err, unix.ENODEV), errors.Is(err, unix.ENXIO):
		remedy = "the kernel has no tun driver loaded: run modprobe tun"
	case errors.Is(err, unix.EACCES):
		remedy = "give this user access to it (its usual mode is 0666), on a file system that is not mounted nodev"
	case errors.Is(err, unix.EPERM):
		remedy = "allow that device in the container's or the service's device rules"
	default:
		return err
	}
	return fmt.Errorf("%w; %s", err, remedy)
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
		return errSingleQueue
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
	if err == nil && !d.IsUp() {
		err = d.SetUp()
	}
	return err
}

func (d *device) persist() error {
	return d.Error("making it persistent", unix.IoctlSetInt(d.fds[0], unix.TUNSETPERSIST, 1))
}

func (d *device) Info() ethdev.Info {
	info := d.Interface.Info()
	info.Offloads, info.PeerHasMAC = mbuf.OffloadChecksum|mbuf.OffloadSegmentation, true
	return info
}

func (d *device) Receiver(queue int) ethdev.Receiver {
	return &receiver{fd: d.fds[queue], file: frameio.New(d.fds[queue]), iface: d.Interface, port: d.port}
}

func (d *device) Sender(queue int) ethdev.Sender {
	return &sender{file: frameio.New(d.fds[queue%len(d.fds)]), iface: d.Interface}
}

func (d *device) Drops() map[ethdev.DropReason]uint64 {
	return map[ethdev.DropReason]uint64{ethdev.RxMissed: d.TxDropped() - d.droppedAtOpen}
}

// Stop lets go of the interface but keeps the descriptors' numbers, which a
// queue may still use: they now stand for something that refuses all I/O.
func (d *device) Stop() (err error) {
	d.TxDropped() // the last reading
	d.Interface.Close()
	// The next user of a persistent tap may not expect offloads. A deleted one refuses.
	_ = unix.IoctlSetInt(d.fds[0], unix.TUNSETOFFLOAD, 0)
	for _, fd := range d.fds {
		err = errors.Join(err, unix.Dup3(d.inert, fd, unix.O_CLOEXEC))
	}
	return d.Error("letting go", err)
}

func (d *device) Close() (err error) {
	if d.Interface != nil {
		d.Interface.Close()
	}
	for _, fd := range d.fds {
		err = errors.Join(err, unix.Close(fd))
	}
	if d.inert >= 0 {
		err = errors.Join(err, unix.Close(d.inert))
	}
	return err
}
