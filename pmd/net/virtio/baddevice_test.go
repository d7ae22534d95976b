package virtio_test

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	wire "github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/virtio"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/virtionet"
)

var le = binary.LittleEndian

const modelBAR, modelConfigAt = 4, 0x2000

// faulty is the model, with its bus in a test's hands and some registers changed.
type faulty struct {
	*virtionet.Model
	bus    sim.Bus
	change func(offset int, p []byte)
}

func (f *faulty) Connect(bus sim.Bus) {
	f.bus = bus
	f.Model.Connect(bus)
}

func (f *faulty) ReadRegister(bar, offset int, p []byte) {
	if f.Model.ReadRegister(bar, offset, p); f.change != nil {
		f.change(offset, p)
	}
}

// area returns the first 256 bytes of one of a ring's areas.
func (f *faulty) area(ring, which int) []byte {
	var addr [8]byte
	f.WriteRegister(modelBAR, wire.CommonRingSelect, []byte{byte(ring), 0})
	f.ReadRegister(modelBAR, wire.CommonRingAreas+8*which, addr[:4])
	f.ReadRegister(modelBAR, wire.CommonRingAreas+8*which+4, addr[4:])
	return f.bus.Window(le.Uint64(addr[:]), 256, sim.Write)
}

// use writes a ring's first used entries, and num_buffers in its first buffer.
func (f *faulty) use(ring int, packed bool, numBuffers uint16, entries []wire.UsedElem) {
	descs, used := f.area(ring, 0), f.area(ring, 2)
	le.PutUint16(f.bus.Window(le.Uint64(descs), 12, sim.Write)[10:], numBuffers)
	for i, e := range entries {
		if packed {
			le.PutUint32(descs[16*i+8:], e.Len)
			le.PutUint32(descs[16*i+12:], e.ID|(wire.DescAvail|wire.DescUsed)<<16)
		} else {
			le.PutUint64(used[4+8*i:], uint64(e.Len)<<32|uint64(e.ID))
			le.PutUint16(used[2:], uint16(i+1))
		}
	}
}

func TestBadUsedEntryStopsThePort(t *testing.T) {
	const rx, tx = 0, 1
	type used = []wire.UsedElem
	for name, c := range map[string]struct {
		ring       int
		numBuffers uint16
		entries    used
		reason     string
	}{
		"IDOutOfRange":    {rx, 1, used{{ID: 256, Len: 72}}, "does not hold"},
		"IDTwice":         {rx, 2, used{{ID: 0, Len: 72}, {ID: 0, Len: 72}}, "does not hold"},
		"TooLong":         {rx, 1, used{{ID: 0, Len: 2061}}, "wrote 2061 bytes"},
		"HugeLength":      {rx, 1, used{{ID: 0, Len: 1<<32 - 1}}, "wrote 4294967295 bytes"},
		"NoHeader":        {rx, 1, used{{ID: 0, Len: 11}}, "wrote 11 bytes"},
		"NoBuffers":       {rx, 0, used{{ID: 0, Len: 72}}, "over 0 buffers"},
		"TooManyBuffers":  {rx, 257, used{{ID: 0, Len: 72}}, "over 257 buffers"},
		"SentNeverGiven":  {tx, 0, used{{ID: 2}}, "does not hold"},
		"SentTwice":       {tx, 0, used{{ID: 1}, {ID: 1}}, "does not hold"},
		"SentMoreThanAll": {tx, 0, used{{ID: 0}, {ID: 1}, {ID: 2}}, "claims to have used 3"},
	} {
		for _, packed := range []bool{false, true} {
			if packed && len(c.entries) == 3 {
				continue // a packed ring has no index to overrun
			}
			t.Run(fmt.Sprint(name, "/packed=", packed), func(t *testing.T) {
				f := &faulty{Model: newModel(t, virtionet.Config{NoInOrder: true})}
				e, device := openModel(t, f, virtio.Rings{Packed: packed}, ethdev.Config{})
				device.SetManual(true)
				e.offer(0, frame(stranger, 0, 60))
				e.offer(0, frame(stranger, 1, 60))
				device.Do(func() { f.use(c.ring, packed, c.numBuffers, c.entries) })
				testenv.Eventually(t, "the port notices", func() bool {
					if e.tx[0].Send(nil); len(e.receive(0)) > 0 {
						t.Fatal("a frame came of it")
					}
					return !e.Link().Up
				})
				e.awaitDown(c.reason)
				e.awaitBuffers()
				status := []byte{1}
				if device.Do(func() { f.ReadRegister(modelBAR, wire.CommonStatus, status) }); status[0] != 0 {
					t.Fatalf("its buffers are free, but the device was not reset: status %#x", status[0])
				}
			})
		}
	}
}

func TestBadPacketIsOnlyCounted(t *testing.T) {
	f := &faulty{Model: newModel(t, virtionet.Config{})}
	e, device := openModel(t, f, virtio.Rings{}, ethdev.Config{})
	device.SetManual(true)
	device.Do(func() { f.use(0, false, 1, []wire.UsedElem{{ID: 0, Len: 12 + 13}}) })
	if got := e.receive(0); len(got) > 0 || e.Stats().RxErrors != 1 || !e.Link().Up {
		t.Fatalf("a runt gave %d frames, %+v and %+v", len(got), e.Stats(), e.Link())
	}
}

func TestUnusableDeviceIsRefused(t *testing.T) {
	for want, c := range map[string]struct {
		offset     int
		clear, set byte // in the register's low byte
	}{
		"only legacy virtio":    {wire.CommonDeviceFeature, byte(wire.Version1 >> 32), 0},
		"iommu_platform=on":     {wire.CommonDeviceFeature, byte(wire.AccessPlatform >> 32), 0},
		"refused features":      {wire.CommonStatus, byte(wire.StatusFeaturesOK), 0},
		"the device has failed": {wire.CommonStatus, byte(wire.StatusDriverOK), 0},
		"lacks ring 1":          {wire.CommonRings, 0xff, 1},
		"holds 0 descriptors":   {wire.CommonRingSize, 0xff, 0},
		"lacks ring 128":        {modelConfigAt + wire.NetConfigMaxPairs, 0xff, 64},
		"or outside its window": {wire.CommonRingNotifyOffset, 0, 0xff},
	} {
		f := &faulty{Model: newModel(t, virtionet.Config{RingSize: 64}), change: func(offset int, p []byte) {
			if offset == c.offset {
				if p[0] = p[0]&^c.clear | c.set; c.set == 0xff {
					p[1] = 0xff
				}
			}
		}}
		rt, device := sim.Start(t, f)
		_, err := ethdev.Open(rt, device.Address(), ethdev.Config{Pool: newPool(t, rt, mbuf.PoolConfig{Size: 128})})
		testenv.WantError(t, err, want)
	}
}
