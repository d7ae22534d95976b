package vfio

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/sim"
)

// must panics, as Go cannot pass t beside a call's results.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func needDevices(t testing.TB) {
	if !barrier.HasDMA || !barrier.HasMMIO64 {
		t.Skip("the edu device needs DMA and 64-bit registers")
	}
}

func mapPages(t testing.TB, n, prot int) []byte {
	memory := must(unix.Mmap(-1, 0, n*os.Getpagesize(), prot, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	t.Cleanup(func() { testenv.Must(t, unix.Munmap(memory)) })
	return memory
}

// eduDriver drives either device.
type eduDriver struct {
	*vfio.Device
	registers vfio.Registers
	addresses barrier.Region
	interrupt *vfio.Interrupt
}

func openEdu(rt *eal.Runtime, address string) (*eduDriver, error) {
	dev, err := vfio.Open(rt, address)
	if err != nil {
		return nil, err
	}
	e := &eduDriver{Device: dev}
	if err := e.setUp(); err != nil {
		return nil, errors.Join(err, dev.Close())
	}
	return e, nil
}

func (e *eduDriver) setUp() error {
	bar, err := e.BAR(0)
	if err != nil {
		return err
	}
	e.registers = bar.Registers(binary.LittleEndian)
	if e.addresses, err = bar.Map(0, eduCount, binary.LittleEndian); err != nil {
		return err
	}
	if n, err := e.Vectors(vfio.MSI); err != nil {
		return err
	} else if n > 0 {
		vectors, err := e.EnableInterrupts(vfio.MSI, 1)
		if err != nil {
			return err
		}
		e.interrupt = vectors[0]
	}
	return e.SetBusMaster(true)
}

func (e *eduDriver) transfer(t testing.TB, source, destination uint64, n int, direction uint32) {
	t.Helper()
	e.addresses.Write64(eduSource, source)
	e.addresses.Write64(eduDestination, destination)
	e.registers.Write32(eduCount, uint32(n))
	e.registers.Write32(eduCommand, eduStart|eduInterrupt|direction)
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	if e.interrupt != nil {
		testenv.Must(t, e.interrupt.Wait(ctx))
	} else {
		testenv.Eventually(t, "the DMA ends", func() bool { return e.registers.Read32(eduIRQStatus) != 0 })
	}
	if status := e.registers.Read32(eduIRQStatus); status != eduDMADone {
		t.Fatalf("interrupt status %#x, %v", status, e.registers.Err())
	}
	e.registers.Write32(eduIRQAck, eduDMADone)
}

func (e *eduDriver) copy(t testing.TB, from, to uint64, n int) {
	t.Helper()
	e.transfer(t, from, eduBuffer, n, 0)
	e.transfer(t, eduBuffer, to, n, eduToMemory)
}

const message = "through the IOMMU and back"

// checkCopy has the device copy message within a new block.
func (e *eduDriver) checkCopy(t testing.TB, rt *eal.Runtime) {
	t.Helper()
	block := must(rt.Memory().Alloc(8192, hugepage.Options{}))
	defer func() { testenv.Must(t, block.Free()) }()
	copy(block.Bytes(), message)
	e.copy(t, block.IOVA(0), block.IOVA(5000), len(message))
	if got := block.Bytes()[5000:][:len(message)]; string(got) != message {
		t.Errorf("DMA gave %q", got)
	}
}

// checkEdu runs on both devices. faulted reports a refused write to an address.
func checkEdu(t *testing.T, rt *eal.Runtime, address string, faulted func(iova uint64) bool) {
	early := must(rt.Memory().Alloc(4096, hugepage.Options{Exclusive: true}))
	copy(early.Bytes(), message)
	e := must(openEdu(rt, address))
	defer func() { testenv.Must(t, errors.Join(e.Close(), early.Free())) }()

	if e.registers.Write32(eduInverter, 0x12345678); e.registers.Read32(eduInverter) != 0xedcba987 {
		t.Errorf("the inverter reads %#x", e.registers.Read32(eduInverter))
	}
	if list := must(e.Config().Capabilities()); !slices.Equal(list, []pci.Capability{{ID: pci.CapMSI, Offset: 0x40}}) {
		t.Errorf("capabilities %v", list)
	}
	if err := e.Reset(); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("reset gave %v", err)
	}
	e.checkCopy(t, rt)

	// Memory from before the device was opened, to memory that is not the allocator's.
	heap := make([]byte, 1<<20)[77:][:len(message)]
	foreign := must(e.MapMemory(heap, vfio.ReadWrite))
	if e.copy(t, early.IOVA(0), foreign.IOVA(), len(message)); string(heap) != message {
		t.Errorf("DMA to Go's heap gave %q", heap)
	}
	testenv.Must(t, foreign.Close())

	refused := func(what string, iova uint64, memory []byte) {
		t.Helper()
		clear(memory)
		e.transfer(t, eduBuffer, iova, 4, eduToMemory)
		testenv.Eventually(t, "the write to "+what+" faults", func() bool { return faulted(iova) })
		if len(bytes.Trim(memory, "\x00")) != 0 {
			t.Errorf("the device wrote to %s", what)
		}
	}
	refused("unmapped memory", foreign.IOVA(), heap)
	pages := mapPages(t, 4, unix.PROT_READ|unix.PROT_WRITE)
	clear(pages)
	refused("read-only memory", must(e.MapMemory(pages, vfio.ReadOnly)).IOVA()+3*4096, pages)
	gone := must(rt.Memory().Alloc(4096, hugepage.Options{Exclusive: true}))
	iova := gone.IOVA(0)
	testenv.Must(t, gone.Free())
	refused("freed memory", iova, nil)

	testenv.Must(t, e.DisableInterrupts())
	vector := must(e.EnableInterrupts(vfio.MSI, 1))[0]
	if vector.Clear() {
		t.Error("a new vector is pending")
	}
	e.registers.Write32(eduIRQRaise, 1)
	testenv.Eventually(t, "the interrupt arrives", vector.Clear)
	e.registers.Write32(eduIRQAck, 1)
}

func TestEduOnMock(t *testing.T) {
	eachWay(t, func(t *testing.T, way sim.Way) {
		rt, device := sim.StartBy(t, way, new(eduModel))
		if way.Physical() {
			checkUnconfined(t, rt.Config().Host, device.Address())
			return
		}
		checkEdu(t, rt, device.Address(), func(iova uint64) bool {
			faults := device.TakeFaults()
			return len(faults) == 1 && faults[0].IOVA == iova && faults[0].Access == sim.Write
		})
	})
}

// kernelFaulted looks for the IOMMU driver's report of a refused write.
func kernelFaulted(iova uint64) bool {
	const readAll = 3 // syslog(2)
	log := make([]byte, 1<<20)
	n := must(unix.Klogctl(readAll, log))
	return slices.ContainsFunc(strings.Split(string(log[:n]), "\n"), func(line string) bool {
		return strings.Contains(line, "DMAR: [DMA Write") && strings.Contains(line, fmt.Sprintf("fault addr %#x ", iova&^0xfff))
	})
}

// Each call that opening, using and closing two devices makes is failed in turn.
func TestFailedCallsLeakNothing(t *testing.T) { eachWay(t, checkFailedCalls) }

func checkFailedCalls(t *testing.T, way sim.Way) {
	config, slot := way.Machine()
	memory := hugepage.Config{Policy: hugepage.Never}
	if way.Physical() {
		memory.Policy = hugepage.Prefer
	}
	descriptors := func() int { return len(must(os.ReadDir("/proc/self/fd"))) }
	before, calls := 0, 0
	for n := 1; calls == 0; n++ {
		machine := sim.New(config)
		first, second := must(machine.Attach(new(eduModel), slot)), must(machine.Attach(new(eduModel), slot))
		rt := must(eal.Init(eal.Config{Host: machine, Devices: []string{first.Address()}, Memory: memory}))
		block := must(rt.Memory().Alloc(4096, hugepage.Options{}))

		finish := machine.FailCall(n, unix.EIO)
		err := useDevices(rt, first.Address(), second.Address())
		call := finish()
		if call == "" {
			testenv.Must(t, err)
			calls = n - 1
		} else if !errors.Is(err, unix.EIO) {
			t.Errorf("call %d, %s, failed but the error is %v", n, call, err)
		}
		if leaks := machine.Leaks(); leaks != nil {
			t.Errorf("failing call %d, %s, leaked %q", n, call, leaks)
		}
		e := must(openEdu(rt, first.Address()))
		e.checkCopy(t, rt)
		testenv.Must(t, errors.Join(e.Close(), block.Free(), rt.Close(), machine.Close()))
		if n == 1 {
			before = descriptors()
		} else if now := descriptors(); now > before {
			t.Fatalf("failing call %d, %s, leaked %d descriptors", n, call, now-before)
		}
	}
	if t.Logf("%d calls", calls); calls < 50 {
		t.Errorf("only %d calls were made", calls)
	}
}

func useDevices(rt *eal.Runtime, addresses ...string) (err error) {
	e, err := openEdu(rt, addresses[0])
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	if _, err := e.MapMemory(make([]byte, 100), vfio.ReadWrite); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	if len(addresses) > 1 {
		return useDevices(rt, addresses[1:]...)
	}
	block, err := rt.Memory().Alloc(4096, hugepage.Options{Exclusive: true})
	if err != nil {
		return err
	}
	return block.Free()
}
