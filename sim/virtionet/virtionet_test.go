package virtionet_test

import (
	"encoding/binary"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/virtionet"
)

// The driver's tests show what the model does. These show what it refuses.

const (
	ringSize, txRing = 8, 1
	doorbell         = 0x3000 + 4*txRing
	dataAt           = 3 * 1024
	started          = virtio.StatusAcknowledge | virtio.StatusDriver
	basic            = virtio.Version1 | virtio.AccessPlatform
)

// driver works one split transmit ring by hand.
type driver struct {
	vfio.Registers
	model  *virtionet.Model
	device *sim.Device
	memory *hugepage.Block
	ring   virtio.Split
}

func newDriver(t *testing.T) *driver {
	if t.Helper(); !barrier.HasMMIO {
		t.Skip("this architecture cannot drive PCI devices")
	}
	check := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	model, err := virtionet.New(virtionet.Config{})
	check(err)
	rt, device := sim.Start(t, model)
	device.SetManual(true)
	memory, err := rt.Memory().Alloc(4096, hugepage.Options{})
	check(err)
	function, err := vfio.Open(rt, device.Address())
	check(err)
	t.Cleanup(func() { check(function.Close()); check(memory.Free()) })
	check(function.SetBusMaster(true))
	bar, err := function.BAR(4)
	check(err)
	ring, err := virtio.NewSplit(ringSize, memory.Bytes(), memory.Bytes()[1024:], memory.Bytes()[2048:])
	check(err)
	return &driver{bar.Registers(binary.LittleEndian), model, device, memory, ring}
}

func (d *driver) negotiate(features virtio.Features) (accepted bool) {
	d.Write8(virtio.CommonStatus, uint8(started))
	for half := range uint32(2) {
		d.Write32(virtio.CommonDriverFeatureSelect, half)
		d.Write32(virtio.CommonDriverFeature, uint32(features>>(32*half)))
	}
	d.Write8(virtio.CommonStatus, uint8(started|virtio.StatusFeaturesOK))
	return virtio.Status(d.Read8(virtio.CommonStatus))&virtio.StatusFeaturesOK != 0
}

// offer starts the device, with one descriptor available.
func (d *driver) offer(addr uint64, length uint32, flags uint16) {
	d.negotiate(basic)
	d.Write16(virtio.CommonRingSelect, txRing)
	d.Write16(virtio.CommonRingSize, ringSize)
	for i := range 3 {
		d.Write32(virtio.CommonRingAreas+8*i, uint32(d.memory.IOVA(1024*i)))
		d.Write32(virtio.CommonRingAreas+8*i+4, uint32(d.memory.IOVA(1024*i)>>32))
	}
	d.Write16(virtio.CommonRingEnable, 1)
	d.Write8(virtio.CommonStatus, uint8(started|virtio.StatusFeaturesOK|virtio.StatusDriverOK))
	d.ring.Desc[0] = virtio.SplitDesc{Addr: virtio.LE64(addr), Len: virtio.LE32(length), Flags: virtio.LE16(flags)}
	d.ring.Avail.Index = virtio.LE16(1)
}

func (d *driver) kick() {
	d.Write16(doorbell, txRing)
	d.device.Step()
}

func TestSendsOnlyWhenKicked(t *testing.T) {
	d := newDriver(t)
	d.offer(d.memory.IOVA(dataAt), 12+60, 0)
	if d.device.Step() || d.model.Collect() != nil {
		t.Fatal("it worked without a kick")
	}
	d.kick()
	if frames := d.model.Collect(); len(frames) != 1 || len(frames[0]) != 60 || virtio.LE16(d.ring.Used.Index) != 1 {
		t.Fatalf("it sent %x; error: %v", frames, d.model.Err())
	}
}

func TestRefusesFeatures(t *testing.T) {
	for _, features := range []virtio.Features{virtio.AccessPlatform, virtio.Version1, basic | virtio.EventIndex, basic | virtio.NetHostTSO4, basic | virtio.NetRSS} {
		if newDriver(t).negotiate(features) {
			t.Errorf("it accepted %#x", uint64(features))
		}
	}
}

func TestStopsAtMistakes(t *testing.T) {
	send := func(length uint32, flags uint16) func(*driver) {
		return func(d *driver) { d.offer(d.memory.IOVA(dataAt), length, flags); d.kick() }
	}
	for want, mistake := range map[string]func(*driver){
		"an access of 4 bytes":  func(d *driver) { d.Read32(virtio.CommonStatus) },
		"status 0x4 after 0x0":  func(d *driver) { d.Write8(virtio.CommonStatus, uint8(virtio.StatusDriverOK)) },
		"with status 0x0":       func(d *driver) { d.Write16(virtio.CommonRingSize, 8) },
		"6 written to register": func(d *driver) { d.negotiate(basic); d.Write16(virtio.CommonRingSize, 6) },
		"read-only":             func(d *driver) { d.Write8(0x2000, 2) },
		"not mapped":            func(d *driver) { d.offer(4096, 72, 0); d.kick(); d.device.TakeFaults() },
		"does not fit":          func(d *driver) { d.memory.Bytes()[dataAt] = 1; send(72, 0)(d) },
		"in a loop":             send(72, virtio.DescNext),
		"72 to write":           send(72, virtio.DescWrite),
		"20 bytes to read":      send(20, 0),
		"flags 0x4":             send(16, virtio.DescIndirect),
	} {
		d := newDriver(t)
		mistake(d)
		err, status := d.model.Err(), virtio.Status(d.Read8(virtio.CommonStatus))
		if err == nil || !strings.Contains(err.Error(), want) || status&virtio.StatusNeedsReset == 0 || d.model.Collect() != nil {
			t.Errorf("got %v and status %#x, want %q", err, uint8(status), want)
		}
	}
}

func TestBadConfig(t *testing.T) {
	for _, config := range []virtionet.Config{{Pairs: 65}, {Pairs: -1}, {RingSize: 100}, {MTU: 10}} {
		if _, err := virtionet.New(config); err == nil {
			t.Errorf("%+v was accepted", config)
		}
	}
}
