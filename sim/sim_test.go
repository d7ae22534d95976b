//go:build amd64 || 386 || arm64 || arm.7 || loong64 || ppc64le || riscv64 || mips64le

package sim_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/sim/simfs"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/sim"
)

// painter fills the page whose number is in its doorbell, over and over.
type painter struct {
	greeter
	painted int
}

func (p *painter) Poll() bool {
	number := barrier.LoadAcquire32(&shm.View[uint32](p.bus.Doorbells(0), 0, 1)[0])
	window := p.bus.Window(uint64(number)<<12, 4096, sim.Write)
	if window == nil {
		return false
	}
	runtime.Gosched() // invites an unmap
	for i := range window {
		window[i] = 0xaa
	}
	p.painted++
	return true
}

func startPainter(t testing.TB) (*eal.Runtime, *sim.Device, *painter, func(*hugepage.Block)) {
	model := new(painter)
	rt, device := sim.Start(t, model)
	dev := must(vfio.Open(rt, device.Address()))
	t.Cleanup(func() { testenv.Must(t, dev.Close()) })
	testenv.Must(t, dev.SetBusMaster(true))
	doorbell := must(must(dev.BAR(0)).Map(0, 8, binary.NativeEndian))
	return rt, device, model, func(b *hugepage.Block) { doorbell.Write32(0, uint32(b.IOVA(0)>>12)) }
}

// If an unmap did not wait for the model, the process would crash.
func TestWindowOutlastsUnmap(t *testing.T) {
	rt, device, model, ring := startPainter(t)
	painted := func() (n int) {
		device.Do(func() { n = model.painted })
		return n
	}
	for range 50 {
		block, before := must(rt.Memory().Alloc(4096, hugepage.Options{Exclusive: true})), painted()
		ring(block)
		testenv.Eventually(t, "the model sees the doorbell", func() bool { return painted() > before })
		testenv.Must(t, block.Free())
	}
}

func TestManualStepping(t *testing.T) {
	rt, device, model, ring := startPainter(t)
	device.SetManual(true)
	block := must(rt.Memory().Alloc(4096, hugepage.Options{Align: 4096}))
	defer func() { testenv.Must(t, block.Free()) }()
	if device.Step() {
		t.Error("there was work before the doorbell")
	}
	ring(block)
	if allocs := testing.AllocsPerRun(99, func() { device.Step() }); allocs != 0 || model.painted != 100 || block.Bytes()[4095] != 0xaa {
		t.Errorf("100 steps painted %d times, with %v allocations each", model.painted, allocs)
	}
}

func BenchmarkWindow(b *testing.B) {
	rt, device, model, _ := startPainter(b)
	block := must(rt.Memory().Alloc(4096, hugepage.Options{}))
	defer func() { testenv.Must(b, block.Free()) }()
	iova := block.IOVA(0)
	device.Do(func() {
		for b.Loop() {
			model.bus.Window(iova, 64, sim.Write)[0]++
		}
	})
}

func TestCloseReportsLeaksAndFaults(t *testing.T) {
	machine := sim.New(sim.Config{})
	device := must(machine.Attach(new(greeter), sim.Slot{}))
	rt := must(eal.Init(eal.Config{Host: machine}))
	dev := must(vfio.Open(rt, device.Address()))
	must(dev.MapMemory(make([]byte, 1), vfio.ReadOnly))
	must(must(dev.BAR(0)).Map(0, 8, binary.LittleEndian))
	must(dev.BAR(0)).Registers(binary.LittleEndian).Write32(0, 1)
	report := fmt.Sprint(machine.Close())
	for _, want := range []string{"DMA mapping", "mmap of VFIO device", "open file /dev/vfio/vfio", "0x1000: bus mastering is off"} {
		if !strings.Contains(report, want) {
			t.Errorf("%q is missing from %s", want, report)
		}
	}
	if testenv.Must(t, errors.Join(dev.Close(), rt.Close())); machine.Leaks() != nil {
		t.Errorf("still leaked: %q", machine.Leaks())
	}
}

// A node in the manner of uverbs: a command holds the address of its answer,
// which is the descriptor of an event file.
func TestOwnDeviceNode(t *testing.T) {
	machine := sim.New(sim.Config{})
	var events *simfs.File
	machine.FS().SetNode("/dev/infiniband/uverbs0", func() (simfs.Ops, error) {
		return simfs.Ops{Write: func(p []byte) (n int, err error) {
			if events, err = machine.FS().NewFile("events", simfs.Ops{}); err != nil {
				return 0, err
			}
			binary.NativeEndian.PutUint32(uverbs.Memory(binary.NativeEndian.Uint64(p), 4), uint32(events.Fd()))
			return len(p), nil
		}}, nil
	})
	machine.SetLink("/dev/char/231:192", "../infiniband/uverbs0")
	node := must(machine.Open("/dev/char/231:192"))
	answer := make([]byte, 4)
	var pinner runtime.Pinner
	pinner.Pin(&answer[0])
	must(node.Write(binary.NativeEndian.AppendUint64(nil, uint64(shm.Addr(answer)))))
	pinner.Unpin()
	file := machine.Adopt(int(binary.NativeEndian.Uint32(answer)))
	for _, readable := range []bool{true, false} {
		events.SetReadable(readable)
		if n := must(unix.Poll([]unix.PollFd{{Fd: int32(file.Fd()), Events: unix.POLLIN}}, 0)); (n == 1) != readable {
			t.Errorf("readable is %v, but poll gave %d", readable, n)
		}
	}
	if _, err := node.Ioctl(1, nil); !errors.Is(err, unix.ENOTTY) {
		t.Errorf("an absent operation gave %v", err)
	}
	testenv.Must(t, errors.Join(file.Close(), node.Close(), machine.Close()))
}

func TestConfigSpace(t *testing.T) {
	c := must(sim.NewConfigSpace(sim.Description{BARs: [6]sim.BAR{2: {Size: 1 << 20, Wide: true}}, MSIX: sim.MSIX{Vectors: 8, BAR: 2, Table: 0x2000, Pending: 0x3000}}))
	c.Write(0, slices.Repeat([]byte{0xff}, 300))
	msix := make([]byte, 12)
	if c.Read(0x40, msix); fmt.Sprintf("%x %x", msix, c.BARAddress(2)) != "110007c00220000002300000 fffffffffff00000" || !c.BusMaster() {
		t.Errorf("MSI-X %x, BAR %x", msix, c.BARAddress(2))
	}
	for want, d := range map[string]sim.Description{
		"power of two": {BARs: [6]sim.BAR{{Size: 100}}},
		"wide":         {BARs: [6]sim.BAR{5: {Size: 16, Wide: true}}},
		"sparse":       {BARs: [6]sim.BAR{{Size: 16, Sparse: []sim.Area{{Size: 32}}}}},
		"not fit":      {Capabilities: []sim.Capability{{Body: make([]byte, 200)}}},
		"MSI vectors":  {MSIVectors: 3},
		"MSI-X":        {MSIX: sim.MSIX{Vectors: 1}},
	} {
		if _, err := sim.NewConfigSpace(d); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
