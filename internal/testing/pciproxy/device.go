package pciproxy

import (
	"cmp"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/abi/pcireg"
	"github.com/gopmd/gopmd/sim"
)

const (
	msixEntrySize = 16
	// idlePoll is how often a model is polled while nothing calls it.
	idlePoll = 2 * time.Millisecond
)

// device is a model's slot in the guest, and its sim.Bus.
type device struct {
	model       sim.Model
	description sim.Description
	slot        int
	machine     *qtest
	wake        chan struct{}

	mu      sync.Mutex // held during every call of the model
	config  *sim.ConfigSpace
	memory  memory
	iommu   *iommu // nil if the guest has none
	msix    []byte // the table
	pending []bool // by vector
	fault   error  // the first
}

func newDevice(model sim.Model, machine *qtest, slot int, translated bool) (_ *device, err error) {
	d := &device{model: model, description: model.Describe(), slot: slot, machine: machine, wake: make(chan struct{}, 1)}
	for i := range d.description.BARs {
		d.description.BARs[i].Wide = false // the proxy knows only 32-bit BARs
	}
	if d.config, err = sim.NewConfigSpace(d.description); err != nil {
		return nil, err
	}
	if translated {
		d.iommu = &iommu{machine: machine, memory: &d.memory, function: uint64(slot) << 3}
	}
	d.pending = make([]bool, d.description.MSIX.Vectors)
	d.msix = slices.Repeat([]byte{12: 1, 15: 0}, len(d.pending)) // all masked
	model.Connect(d)
	return d, nil
}

// run serves the model until the link closes.
func (d *device) run(conn *net.UnixConn) error {
	stop := make(chan struct{})
	var polling sync.WaitGroup
	polling.Go(func() { d.poll(stop) })
	err := d.serve(conn)
	close(stop)
	polling.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	return errors.Join(err, d.fault, d.memory.remap(nil, nil))
}

// poll gives the model its turns, and sends its interrupts.
func (d *device) poll(stop <-chan struct{}) {
	poller, _ := d.model.(sim.Poller)
	idle := time.NewTicker(idlePoll)
	defer idle.Stop()
	for {
		select {
		case <-stop:
			return
		case <-d.wake:
		case <-idle.C:
		}
		d.mu.Lock()
		if poller != nil && d.config.BusMaster() && poller.Poll() {
			d.nudge()
		}
		due := d.takeInterrupts()
		d.mu.Unlock()
		for entry := range slices.Chunk(due, msixEntrySize) {
			_ = d.machine.write32(le.Uint64(entry), le.Uint32(entry[8:])) // it fails only once QEMU has gone
		}
	}
}

// takeInterrupts returns the table entries of the pending vectors that are unmasked.
func (d *device) takeInterrupts() (due []byte) {
	const enabled, allMasked = 0x80, 0x40
	if !slices.Contains(d.pending, true) {
		return nil
	}
	control := d.msixControl()
	if control&enabled == 0 {
		clear(d.pending)
	}
	for vector, pending := range d.pending {
		if entry := d.msix[vector*msixEntrySize:][:msixEntrySize]; pending && control&allMasked == 0 && entry[12]&1 == 0 {
			due, d.pending[vector] = append(due, entry...), false
		}
	}
	return due
}

// msixControl returns the high byte of the capability's control word.
func (d *device) msixControl() byte {
	var space [pcireg.ConfigSize]byte
	d.config.Read(0, space[:])
	at := space[pcireg.Capabilities]
	for pci.CapabilityID(space[at]) != pci.CapMSIX {
		at = space[at+1]
	}
	return space[at+3]
}

// access passes on a read or write at a guest-physical address.
func (d *device) access(address uint64, p []byte, write bool) {
	for bar, b := range d.description.BARs {
		if address-d.config.BARAddress(bar) >= uint64(b.Size) {
			continue
		}
		offset := int(address - d.config.BARAddress(bar))
		entry := offset - d.description.MSIX.Table
		switch inTable := bar == d.description.MSIX.BAR && entry >= 0 && entry < len(d.msix); {
		case inTable && write:
			copy(d.msix[entry:], p)
		case inTable:
			copy(p, d.msix[entry:])
		case write:
			d.model.WriteRegister(bar, offset, p)
		default:
			d.model.ReadRegister(bar, offset, p)
		}
	}
}

func (d *device) nudge() {
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

func (d *device) Do(f func()) {
	defer d.nudge()
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

func (d *device) Interrupt(vector int) {
	if vector < len(d.pending) && d.config.BusMaster() {
		d.pending[vector] = true
	}
}

// Doorbells returns nil, as every store in the guest reaches WriteRegister.
func (*device) Doorbells(int) []byte { return nil }

func (d *device) Window(iova uint64, n int, access sim.Access) []byte {
	window, err := d.translate(iova, access)
	for err == nil && len(window) < n {
		var next []byte
		if next, err = d.translate(iova+uint64(len(window)), access); err != nil || len(window) == cap(window) || &window[:len(window)+1][len(window)] != &next[0] {
			return nil
		}
		window = window[:len(window)+len(next)]
	}
	if err != nil {
		return nil
	}
	return window[:n:n]
}

func (d *device) Read(iova uint64, p []byte) error {
	defer barrier.Load()
	return d.transfer(iova, p, sim.Read)
}

func (d *device) Write(iova uint64, p []byte) error {
	barrier.Store()
	return d.transfer(iova, p, sim.Write)
}

func (d *device) transfer(iova uint64, p []byte, access sim.Access) error {
	for len(p) > 0 {
		ram, err := d.translate(iova, access)
		if err != nil {
			fault := sim.Fault{IOVA: iova, Access: access, Reason: err.Error()}
			d.fault = cmp.Or[error](d.fault, fault)
			return fault
		}
		from, to := ram, p
		if access == sim.Write {
			from, to = p, ram
		}
		n := copy(to, from)
		iova, p = iova+uint64(n), p[n:]
	}
	return nil
}

// translate returns the guest's memory from iova to the end of that page.
func (d *device) translate(iova uint64, access sim.Access) (ram []byte, err error) {
	if !d.config.BusMaster() {
		return nil, errors.New("bus mastering is off")
	}
	if d.iommu != nil {
		if iova, err = d.iommu.translate(iova, access); err != nil {
			return nil, err
		}
	}
	return d.memory.page(iova)
}
