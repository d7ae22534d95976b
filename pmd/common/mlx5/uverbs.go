package mlx5

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/internal/abi/mlx5abi"
	"github.com/gopmd/gopmd/internal/abi/rdmaabi"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
)

// devx is the back end for a function that stays with Linux's mlx5_core. It sends
// commands through mlx5_ib, which checks them and owns what they make.
type devx struct {
	function *function
	verbs    *uverbs.Context
	context  mlx5abi.ContextResponse
	firmware string
	sysfs    sysfsPort
	// rawPackets is whether firmware was told that this context may use Ethernet.
	rawPackets bool
	bond       bond
	bonded     bool // in hardware, so that the bond is the port
	// switchPort is set in switchdev mode, once the function is open for Ethernet.
	switchPort *switchPort

	stop    eventfd.FD
	watcher sync.WaitGroup
	events  sync.Mutex // held from reading an event until it has taken effect
	failed  atomic.Pointer[error]

	mu     sync.Mutex
	holds  map[*devxHold]struct{}
	netdev Netdev
}

func openUverbs(f *function) (_ backend, err error) {
	h := f.rt.Config().Host
	device, err := uverbs.Find(h, cmp.Or(f.name.Subfunction, f.info.Address.String()))
	switch {
	case errors.Is(err, uverbs.ErrNotFound):
		return nil, f.named(f.explainNoRDMA())
	case err != nil:
		return nil, f.named(err)
	case device.ABI != mlx5abi.Version:
		return nil, f.named(fmt.Errorf("mlx5_ib has ABI version %d, and only %d is supported: bind it to vfio-pci", device.ABI, mlx5abi.Version))
	}
	b := &devx{function: f, holds: map[*devxHold]struct{}{}, sysfs: sysfsPort{h, device}, rawPackets: hasNetRaw()}
	b.bond = f.findBond()
	if b.bonded = b.bond.inHardware(h, device) && f.name.Representor == ""; b.bonded {
		b.sysfs.device.Netdev = b.bond.name
	}
	b.netdev = b.sysfs
	if b.firmware, err = host.ReadText(h, path.Join(uverbs.DeviceClass, device.Name, "fw_ver")); err != nil {
		return nil, f.named(err)
	}
	private := uverbs.Private{Out: uverbs.Blank[mlx5abi.ContextResponse](), In: uverbs.Encode(mlx5abi.ContextRequest{
		Registers: 1, Flags: mlx5abi.ContextDevX, MaxCQEVersion: 1, LibCaps: mlx5abi.Lib4KUAR | mlx5abi.LibDynamicUAR,
	})}
	if b.verbs, err = uverbs.Open(h, device, rdmaabi.DriverMLX5, private); err != nil {
		if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EOPNOTSUPP) {
			err = fmt.Errorf("%w; firmware must offer DevX: update it, and set UCTX_EN=1 with mlxconfig", err)
		}
		return nil, f.named(err)
	}
	b.context = uverbs.Decode[mlx5abi.ContextResponse](private.Out)
	if b.stop, err = eventfd.New(); err != nil {
		return nil, errors.Join(f.named(err), b.verbs.Close())
	}
	b.watcher.Go(b.watch)
	return b, nil
}

func hasNetRaw() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_NET_RAW) != 0
}

// watch takes the context's events, which would pile up in the kernel.
func (b *devx) watch() {
	fds := []unix.PollFd{{Fd: int32(b.stop), Events: unix.POLLIN}, {Fd: int32(b.verbs.EventFd()), Events: unix.POLLIN}}
	for {
		_, err := unix.Poll(fds, -1)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		// Should poll fail, a failed call still looks for the fatal event.
		if err != nil || fds[0].Revents != 0 || b.takeEvents() != nil {
			return
		}
	}
}

// takeEvents is failure, brought up to date.
func (b *devx) takeEvents() error {
	b.events.Lock()
	defer b.events.Unlock()
	for b.failure() == nil {
		switch event, ok, err := b.verbs.NextEvent(); {
		case err != nil, ok && event.Type == uverbs.EventDeviceFatal:
			b.failed.Store(new(fmt.Errorf("the kernel reports a fatal error or a removal (see dmesg): %w", ErrFailed)))
			b.wakeAll()
		case !ok:
			return nil
		}
	}
	return b.failure()
}

// wakeAll lets those who sleep on an event find that none will come.
func (b *devx) wakeAll() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for h := range b.holds {
		if h.wake != nil {
			h.wake()
		}
	}
}

func (b *devx) failure() error {
	if err := b.failed.Load(); err != nil {
		return *err
	}
	return nil
}

// explain adds the adapter's failure, or a timeout, to the error of a call.
func (b *devx) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case b.takeEvents() != nil:
		return fmt.Errorf("%w; %w", err, b.failure())
	case errors.Is(err, unix.ETIMEDOUT):
		return fmt.Errorf("%w: %w", ErrTimeout, err)
	}
	return err
}

// fail is explain for a bare errno.
func (b *devx) fail(action string, err error) error { return b.explain(b.verbs.Error(action, err)) }

func (b *devx) firmwareVersion() string { return b.firmware }

// nullKey implements nullKeyHolder. The key to which writes are dumped is the only
// special one that the kernel tells.
func (b *devx) nullKey() (uint32, error) {
	if b.context.Mask&mlx5abi.HasDumpFillMkey == 0 {
		return 0, fmt.Errorf("a null key: %w by this firmware", errors.ErrUnsupported)
	}
	return b.context.DumpFillMkey, nil
}

// devxHold is a mapping or a file that keeps the context alive in the kernel, so
// that close must end it if its owner has not.
type devxHold struct {
	backend *devx
	release func() error
	wake    func() // nil but for a subscription
}

func (b *devx) hold(release func() error, wake func()) io.Closer {
	h := &devxHold{b, release, wake}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.holds[h] = struct{}{}
	return h
}

func (h *devxHold) Close() error {
	b := h.backend
	b.mu.Lock()
	_, held := b.holds[h]
	delete(b.holds, h)
	b.mu.Unlock()
	if !held {
		return nil
	}
	return h.release()
}

func (b *devx) close() error {
	b.stop.Signal()
	b.watcher.Wait()
	b.stop.Close()
	b.failed.CompareAndSwap(nil, new(fmt.Errorf("it is closed: %w", ErrFailed)))
	b.mu.Lock()
	holds, errs := slices.Collect(maps.Keys(b.holds)), []error{b.netdev.Close()}
	b.mu.Unlock()
	for _, h := range holds {
		errs = append(errs, h.Close())
	}
	return errors.Join(append(errs, b.verbs.Close())...)
}
