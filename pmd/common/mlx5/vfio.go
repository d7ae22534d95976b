package mlx5

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const (
	// These are Linux's defaults too.
	defaultCommandTimeout = time.Minute
	startTimeouts         = 2 // command timeouts that firmware has to start in

	defaultHealthPeriod = time.Second
	healthMisses        = 3
)

// vfioBackend drives a function with no kernel driver. It does what mlx5_core
// would: it owns the command queue, lends firmware its memory, serves events and
// watches health.
type vfioBackend struct {
	*function
	device    *vfio.Device
	bar       *vfio.BAR
	registers vfio.Registers
	version   string
	timeout   time.Duration
	general   []byte // capabilities

	commands commandQueue
	pages    firmwarePages
	events   eventQueue
	regions  regionMap
	steering steering
	l2       l2Table

	// shutdown undoes start-up while firmware runs, and release frees what it
	// could reach until the device was closed.
	shutdown, release Closers
	cause             atomic.Pointer[error]
}

func openVFIO(f *function) (backend, error) {
	device, err := vfio.Open(f.rt, f.info.Address.String())
	if err != nil {
		return nil, err
	}
	v := &vfioBackend{function: f, device: device, timeout: cmp.Or(f.tuning.CommandTimeout, defaultCommandTimeout)}
	// A runtime that closes first stops DMA, after which firmware can answer nothing.
	forget := f.rt.Memory().OnClose(func() error { _ = v.fail(eal.ErrClosed); return nil }) // vfio reports it
	v.release.Push(CloserFunc(func() error { forget(); return nil }))
	for _, step := range []func() error{
		v.findFirmware, v.watchMemory, v.startCommands, v.enable, v.setISSI,
		func() error { return v.giveStartPages(prm.PagesBoot) },
		v.setEndianness, v.setCapabilities, v.setAtomicOrder, v.setSourcePorts,
		func() error { return v.giveStartPages(prm.PagesInit) },
		v.initialise, v.startEvents, v.enableRoCE, v.startHealth,
	} {
		if err := step(); err != nil {
			return nil, errors.Join(f.named(err), v.close())
		}
	}
	return v, nil
}

func (v *vfioBackend) close() error {
	return errors.Join(v.shutdown.Close(), v.device.Close(), v.release.Close())
}

func (v *vfioBackend) firmwareVersion() string { return v.version }

// read returns a field of the initialisation segment.
func (v *vfioBackend) read(f prm.Field) uint32 { return f.Of(v.registers.Read32(f.Offset())) }

func (v *vfioBackend) removed() bool {
	return v.registers.Read32(prm.InitFWRevMajor.Offset()) == ^uint32(0)
}

// await polls until done, the timeout or the adapter's failure. Most commands
// take microseconds, and a few take seconds.
func (v *vfioBackend) await(timeout time.Duration, done func() bool) error {
	start := time.Now()
	for {
		waited := time.Since(start) // first, so that a stall of this process is not firmware's
		switch {
		case done():
			return nil
		case v.failure() != nil:
			return v.failure()
		case waited > timeout:
			return fmt.Errorf("%w in %v", ErrTimeout, timeout)
		case waited > 50*time.Microsecond:
			if v.removed() {
				return v.fail(pci.ErrRemoved)
			}
			time.Sleep(min(waited/4, 10*time.Millisecond))
		}
	}
}

func (v *vfioBackend) awaitFirmware() error {
	err := v.await(startTimeouts*v.timeout, func() bool { return v.read(prm.InitInitializing.Field()) == 0 })
	if err != nil {
		return fmt.Errorf("waiting for the adapter to start: %w", err)
	}
	return nil
}

func (v *vfioBackend) findFirmware() (err error) {
	if v.bar, err = v.device.BAR(0); err != nil {
		return err
	}
	v.registers = v.bar.Registers(binary.BigEndian)
	if err := v.awaitFirmware(); err != nil {
		return err
	}
	v.version = fmt.Sprintf("%d.%d.%d", v.read(prm.InitFWRevMajor), v.read(prm.InitFWRevMinor), v.read(prm.InitFWRevSubminor))
	if revision := v.read(prm.InitInterfaceRev); revision != prm.InterfaceRev {
		return fmt.Errorf("firmware %s has command interface %d, and only %d is known", v.version, revision, prm.InterfaceRev)
	}
	if v.read(prm.InitEmbeddedCPU.Field()) != 0 { // it manages the host's functions, and their e-switch
		return fmt.Errorf("driving BlueField's own function from its Arm cores through VFIO: %w; bind it to mlx5_core", errors.ErrUnsupported)
	}
	return v.device.SetBusMaster(true)
}

// run is exec for a command whose output is only its status.
func (v *vfioBackend) run(in []byte) error { return v.exec(in, prm.Out.New()) }

// undo is run for a command that gives something up. A failed adapter has
// nothing left to give up, and can no longer reach memory.
func (v *vfioBackend) undo(in []byte) error {
	if err := v.run(in); !errors.Is(err, ErrFailed) {
		return err
	}
	return nil
}

func (v *vfioBackend) enable() error {
	if err := v.run(prm.In.Command(prm.OpEnableHCA, 0)); err != nil {
		return err
	}
	v.shutdown.Push(CloserFunc(func() error { return v.undo(prm.In.Command(prm.OpDisableHCA, 0)) }))
	v.shutdown.Push(CloserFunc(v.reclaimPages))
	v.release.Push(&v.pages)
	return nil
}

// setISSI selects step 1 of the interface, which has the Ethernet objects.
func (v *vfioBackend) setISSI() error {
	out := prm.QueryISSIOut.New()
	if err := v.exec(prm.In.Command(prm.OpQueryISSI, 0), out); err != nil {
		return err
	}
	if prm.QueryISSISupported.Get(out)&(1<<1) == 0 {
		return fmt.Errorf("firmware %s lacks interface step 1: update it", v.version)
	}
	in := prm.SetISSIIn.Command(prm.OpSetISSI, 0)
	prm.SetISSICurrent.Set(in, 1)
	return v.run(in)
}

func (v *vfioBackend) setEndianness() error {
	register := make([]byte, 16)
	if cpu.IsBigEndian {
		register[0] = 0x80
	}
	return v.accessRegister(prm.RegHostEndianness, prm.RegWrite, register)
}

func (v *vfioBackend) setCapabilities() (err error) {
	if v.general, err = queryPage(v.exec, prm.CapTypeGeneral); err != nil {
		return err
	}
	if !prm.CapUmemUID0.Get(v.general) {
		return fmt.Errorf("firmware %s registers memory only for the kernel: update it, or bind the device to mlx5_core", v.version)
	}
	prm.CapCmdifChecksum.Set(v.general, 0)
	prm.CapLogUARPageSize.Set(v.general, 0) // 4 KiB, whatever the host's pages are
	return v.setPage(prm.CapTypeGeneral, v.general)
}

func (v *vfioBackend) setPage(t prm.CapType, page []byte) error {
	in := prm.In.Command(prm.OpSetHCACap, prm.CapPageSize)
	prm.InOpMod.Set(in, t.Maximum())
	copy(in[prm.In.Size:], page)
	return v.run(in)
}

func (v *vfioBackend) initialise() error {
	in := prm.InitHCAIn.Command(prm.OpInitHCA, 0)
	if prm.CapSwOwnerID.Get(v.general) {
		rand.Read(prm.InitHCAOwner.In(in))
	}
	if err := v.run(in); err != nil {
		return err
	}
	v.shutdown.Push(CloserFunc(func() error { return v.undo(prm.TeardownIn.Command(prm.OpTeardownHCA, 0)) }))
	return nil
}

// enableRoCE is needed even by queue pairs that only loop back.
func (v *vfioBackend) enableRoCE() error {
	if !prm.CapRoCE.Get(v.general) || prm.CapPortType.Get(v.general) != prm.PortTypeEthernet {
		return nil
	}
	return v.modifyVport(prm.ModifyVportRoCE, 0, func(vport []byte) { prm.VportRoCE.Set(vport, true) })
}

// background runs work until shutdown reaches this point.
func (v *vfioBackend) background(work func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	v.shutdown.Push(CloserFunc(func() error {
		cancel()
		running.Wait()
		return nil
	}))
}

func (v *vfioBackend) failure() error {
	if cause := v.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// fail gives up on the adapter, and returns the first cause. DMA stops first,
// since whoever sees the failure may free memory without firmware's consent.
func (v *vfioBackend) fail(cause error) error {
	if err := v.device.SetBusMaster(false); err != nil && !errors.Is(err, pci.ErrRemoved) {
		cause = errors.Join(cause, err)
	}
	if v.cause.CompareAndSwap(nil, new(fmt.Errorf("%w: %w", cause, ErrFailed))) {
		v.log.Error().Err(cause).Msg("the adapter has failed")
		v.events.wakeAll()
	}
	return v.failure()
}

func (v *vfioBackend) startHealth() error {
	v.background(func(ctx context.Context) {
		period := cmp.Or(v.tuning.HealthPeriod, defaultHealthPeriod)
		for last, misses := uint32(0), 0; v.failure() == nil; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(period):
			}
			misses++
			if count := v.read(prm.InitHealthCounter); count != last {
				last, misses = count, 0
			}
			if err := v.diagnose(misses); err != nil {
				_ = v.fail(err) // commands and Device.Err report it
			}
		}
	})
	return nil
}

// diagnose reads the health buffer. A syndrome alone is a warning.
func (v *vfioBackend) diagnose(misses int) error {
	report := prm.Health.New()
	for at := 0; at < len(report); at += 4 {
		binary.BigEndian.PutUint32(report[at:], v.registers.Read32(prm.InitHealth.Offset+at))
	}
	var symptom string
	switch {
	case v.removed():
		return pci.ErrRemoved
	case prm.HealthResetRequired.Get(report) && prm.HealthSyndrome.Get(report) != 0:
		symptom = "firmware asks for a reset"
	case v.read(prm.InitNICInterface) == prm.NICDisabled:
		symptom = "firmware has disabled the function"
	case v.read(prm.InitNICState) == prm.NICReset:
		symptom = "the function is being reset"
	case misses >= healthMisses:
		symptom = "firmware's health counter has stopped"
	default:
		return nil
	}
	return fmt.Errorf("%s (syndrome %#x, extended %#x, at %#x)", symptom,
		prm.HealthSyndrome.Get(report), prm.HealthExtSyndrome.Get(report), prm.HealthAssertPointer.Get(report))
}
