package e1000

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/common/intel"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	watchPeriod = 100 * time.Millisecond
	// longestFrame is what igb's adapters are told to accept, with the FCS. The queues enforce the
	// MTU, so changing it needs no reset.
	longestFrame = 9728
)

// device is what a physical and a virtual function have in common.
type device struct {
	chip
	vfio.Registers
	intel.Queues
	kit.LinkState
	function *vfio.Device
	bar      *vfio.BAR
	setup    ethdev.Setup
	info     ethdev.Info
	unwatch  func()
	gigabit  atomic.Bool

	mu       sync.Mutex // between the port and the watching goroutine
	filter   ethdev.Filter
	counters intel.Counters
}

func (d *device) mapRegisters() (err error) {
	if d.bar, err = d.function.BAR(0); err != nil {
		return err
	}
	d.Registers = d.bar.Registers(binary.LittleEndian)
	d.info = ethdev.Info{MTU: 1500, MaxMTU: d.maxMTU, Offloads: intel.AllOffloads}
	return d.health()
}

func (d *device) health() error {
	if d.Read32(regSTATUS) == math.MaxUint32 {
		return errors.Join(intel.ErrGone, d.Err())
	}
	return d.Err()
}

// blame prefers the device's absence to an error that follows from it.
func (d *device) blame(err error) error { return cmp.Or(d.health(), err) }

// openQueues makes the rings, and allows DMA. The device must have been reset.
func (d *device) openQueues(rt *eal.Runtime, layout intel.Layout) error {
	layout.RxTail = func(queue int) int { return rxBlock(queue) + intel.RingTail }
	layout.TxTail = func(queue int) int { return txBlock(queue) + intel.RingTail }
	layout.Lenient = d.family != familyVirtual // only a virtual function is halted
	if err := d.Open(rt, d.setup, d.bar, &d.LinkState, layout); err != nil {
		return err
	}
	return d.function.SetBusMaster(true)
}

// watch calls check now and regularly, with the lock held, until it fails or unwatch is called.
func (d *device) watch(check func() error) error {
	if err := d.blame(check()); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	d.unwatch = func() { cancel(); watching.Wait() }
	watching.Go(func() {
		if err := kit.Watch(ctx, nil, watchPeriod, func() error { return d.locked(check) }); err != nil {
			d.Fail(err, &d.setup)
		}
	})
	return nil
}

func (d *device) locked(f func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.health(); err != nil {
		return err
	}
	return d.blame(f())
}

func (d *device) recordLink() {
	link := ethdev.Link{Reason: "no carrier"}
	if status := d.Read32(regSTATUS); status&statusLinkUp != 0 && status != math.MaxUint32 {
		link = ethdev.Link{Up: true, Mbps: [...]int{10, 100, 1000, 1000}[status>>6&3]}
	}
	d.gigabit.Store(link.Mbps == 1000)
	d.Record(link, d.setup.Changed)
}

func (d *device) Info() ethdev.Info { return d.info }

func (d *device) SetMTU(mtu int) error {
	d.info.MTU = mtu
	return nil
}

// stop ends the watching, has quiesce idle a device that still answers, and ends DMA.
func (d *device) stop(quiesce func()) error {
	if d.unwatch != nil {
		d.unwatch()
	}
	if d.bar == nil {
		return nil
	}
	if d.health() != nil {
		_ = d.function.SetBusMaster(false) // which fails if it is gone for good
		return nil
	}
	quiesce()
	return d.function.SetBusMaster(false)
}

// Close ends DMA before it frees what the device could reach.
func (d *device) Close() error { return errors.Join(d.function.Close(), d.Free()) }
