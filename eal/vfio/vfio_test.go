//go:build amd64 || 386 || arm64 || arm.7 || loong64 || ppc64le || riscv64 || mips64le

package vfio_test

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/sim"
)

var page = os.Getpagesize()

// scratchpad's registers are memory. Its MSI-X table keeps page 1 from being mapped.
type scratchpad struct {
	bus       sim.Bus
	registers [64]byte
}

func (*scratchpad) Describe() sim.Description {
	return sim.Description{
		ID:   pci.ID{Vendor: 0x1234, Device: 2},
		BARs: [6]sim.BAR{{Size: 4 * page, Wide: true, Sparse: []sim.Area{{Size: page}, {Offset: 2 * page, Size: 2 * page}}}},
		MSIX: sim.MSIX{Vectors: 4, Table: page, Pending: page + 2048},
	}
}
func (s *scratchpad) Connect(bus sim.Bus)               { s.bus = bus }
func (s *scratchpad) Reset()                            { clear(s.registers[:]) }
func (s *scratchpad) ReadRegister(_, at int, p []byte)  { copy(p, s.registers[at%64:]) }
func (s *scratchpad) WriteRegister(_, at int, p []byte) { copy(s.registers[at%64:], p) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func failure[T any](_ T, err error) error { return err }

type rig struct {
	*vfio.Device
	rt    *eal.Runtime
	mock  *sim.Device
	model *scratchpad
}

func open(t *testing.T, config sim.Config) rig {
	t.Helper()
	machine := sim.New(config)
	r := rig{model: new(scratchpad), rt: must(eal.Init(eal.Config{Host: machine, Memory: hugepage.Config{Policy: hugepage.Never}}))}
	r.mock = must(machine.Attach(r.model, sim.Slot{}))
	r.Device = must(vfio.Open(r.rt, r.mock.Address()))
	t.Cleanup(func() { testenv.Must(t, errors.Join(r.Close(), r.rt.Close(), machine.Close())) })
	testenv.Must(t, r.SetBusMaster(true))
	return r
}

func (r rig) reaches(iova uint64) (reached bool) {
	r.mock.Do(func() { reached = r.model.bus.Window(iova, 1, sim.Read) != nil })
	return reached
}

func TestSparseBAR(t *testing.T) {
	r := open(t, sim.Config{})
	bar := must(r.BAR(0))
	must(bar.Map(3*page, 8, binary.BigEndian)).Write32(4, 0x01020304)
	r.mock.Do(func() {
		if got := string(r.model.bus.Doorbells(0)[3*page+4:][:4]); got != "\x01\x02\x03\x04" {
			t.Errorf("the model sees %q", got)
		}
	})
	if testenv.Must(t, r.Reset()); must(bar.Map(3*page, 8, binary.BigEndian)).Read32(4) != 0 {
		t.Error("a doorbell survived a reset")
	}
	for _, span := range [][2]int{{page, 8}, {page - 8, 16}, {4 * page, 8}, {-8, 8}, {0, -1}} {
		testenv.WantError(t, failure(bar.Map(span[0], span[1], binary.BigEndian)), "outside")
	}
	testenv.WantError(t, failure(r.BAR(1)), "absent")
	testenv.WantError(t, failure(r.BAR(6)), "0 to 5")
}

func TestRegisters(t *testing.T) {
	r := open(t, sim.Config{})
	whole := must(r.BAR(0)).Registers(binary.LittleEndian)
	part := must(whole.Slice(8, 8))
	part.Write16(0, 0x0201)
	part.Write8(2, 3)
	if got := whole.Read32(8); got != 0x030201 || whole.Err() != nil {
		t.Errorf("read %#x, %v", got, whole.Err())
	}
	if testenv.Must(t, r.Reset()); part.Read8(0) != 0 {
		t.Error("a register survived a reset")
	}
	if part.Read32(8) != 0xffffffff || part.Read16(1) != 0xffff {
		t.Error("a bad access reached the device")
	}
	testenv.WantError(t, whole.Err(), "register 0x10 of BAR 0")
	testenv.WantError(t, failure(part.Slice(4, 8)), "outside")
}

func TestInterrupts(t *testing.T) {
	r := open(t, sim.Config{})
	testenv.WantError(t, failure(r.EnableInterrupts(vfio.MSI, 1)), "the device has 0")
	testenv.WantError(t, failure(r.EnableInterrupts(vfio.MSIX, 5)), "the device has 4")
	vectors := must(r.EnableInterrupts(vfio.MSIX, 3))
	testenv.WantError(t, failure(r.EnableInterrupts(vfio.MSIX, 1)), "already on")

	brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if err := vectors[2].Wait(brief); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("waiting in vain gave %v", err)
	}
	r.mock.Do(func() { r.model.bus.Interrupt(2) })
	if n, err := unix.Poll([]unix.PollFd{{Fd: int32(vectors[2].Fd()), Events: unix.POLLIN}}, 0); n != 1 {
		t.Errorf("poll gave %d, %v", n, err)
	}
	if testenv.Must(t, vectors[2].Wait(t.Context())); vectors[0].Clear() || vectors[2].Clear() {
		t.Error("a further interrupt is pending")
	}
	ended := make(chan error)
	go func() { ended <- vectors[1].Wait(t.Context()) }()
	testenv.Must(t, r.Close())
	if err := <-ended; !errors.Is(err, vfio.ErrClosed) {
		t.Errorf("closing ended a wait with %v", err)
	}
}

func TestForeignMemoryAvoidsTheAllocator(t *testing.T) {
	for _, bits := range []int{39, 48} {
		r := open(t, sim.Config{AddressBits: bits})
		memory := make([]byte, 3<<20)
		small, large := must(r.MapMemory(memory[5:6], vfio.ReadOnly)), must(r.MapMemory(memory, vfio.ReadWrite))
		for _, m := range []*vfio.Mapping{small, large} {
			if iova := m.IOVA(); iova >= 4<<30 && iova < 512<<30 || iova>>bits != 0 || !r.reaches(iova) {
				t.Errorf("with %d bits, memory is at %#x", bits, iova)
			}
		}
		if testenv.Must(t, errors.Join(small.Close(), small.Close())); r.reaches(small.IOVA()) || !r.reaches(large.IOVA()+3<<20-1) {
			t.Error("the wrong memory was unmapped")
		}
		if again := must(r.MapMemory(memory[5:6], vfio.ReadOnly)); again.IOVA() != small.IOVA() {
			t.Errorf("%#x was not used again", small.IOVA())
		}
		testenv.WantError(t, failure(r.MapMemory(nil, vfio.ReadOnly)), "at least one byte")
	}
}

func TestClosedDevice(t *testing.T) {
	r := open(t, sim.Config{})
	registers := must(r.BAR(0)).Registers(binary.LittleEndian)
	mapping := must(r.MapMemory(make([]byte, 1), vfio.ReadOnly))
	testenv.Must(t, errors.Join(r.Close(), mapping.Close()))
	registers.Write32(0, 1)
	for i, err := range []error{
		registers.Err(), r.Reset(), r.SetBusMaster(true), failure(r.BAR(0)), failure(r.Config().Read16(0)),
		failure(r.EnableInterrupts(vfio.MSIX, 1)), failure(r.MapMemory(make([]byte, 1), vfio.ReadOnly)),
	} {
		if !errors.Is(err, vfio.ErrClosed) {
			t.Errorf("call %d gave %v", i, err)
		}
	}
}

func TestRuntimeStopsTheDMAOfAnOpenDevice(t *testing.T) {
	r := open(t, sim.Config{})
	block := must(r.rt.Memory().Alloc(64, hugepage.Options{}))
	if !r.reaches(block.IOVA(0)) {
		t.Fatal("the block is not mapped")
	}
	if testenv.WantError(t, r.rt.Close(), "still open"); r.reaches(block.IOVA(0)) {
		t.Error("DMA goes on")
	}
	testenv.Must(t, block.Free())
}

func TestSurpriseRemoval(t *testing.T) {
	r := open(t, sim.Config{})
	bar := must(r.BAR(0))
	doorbell := must(bar.Map(0, 8, binary.LittleEndian))
	r.mock.Remove()
	doorbell.Write32(0, 1)
	if got := bar.Registers(binary.LittleEndian).Read32(0); got != 0xffffffff {
		t.Errorf("a register reads %#x", got)
	}
	if err := r.SetBusMaster(true); !errors.Is(err, pci.ErrRemoved) {
		t.Errorf("got %v", err)
	}
}
