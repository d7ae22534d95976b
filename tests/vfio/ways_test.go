package vfio

import (
	"encoding/binary"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/sim/simfs"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/net/virtio"
	"github.com/gopmd/gopmd/sim"
	"github.com/gopmd/gopmd/sim/virtionet"
)

func needPhysical(t *testing.T) {
	needDevices(t)
	testenv.Root(t)
	testenv.Hugepages(t, 16)
	memory, err := hugepage.New(hugepage.Config{IOVA: hugepage.IOVAPhysical})
	if errors.Is(err, os.ErrPermission) {
		testenv.Missing(t, err.Error())
	}
	testenv.Must(t, err, memory.Close())
}

func eachWay(t *testing.T, check func(*testing.T, sim.Way)) {
	needDevices(t)
	for _, way := range sim.Ways() {
		t.Run(string(way), func(t *testing.T) {
			if way.Physical() {
				needPhysical(t)
			}
			check(t, way)
		})
	}
}

func start(t *testing.T, config eal.Config) *eal.Runtime {
	rt := must(eal.Init(config))
	t.Cleanup(func() { testenv.Must(t, rt.Close()) })
	return rt
}

func newMachine(t *testing.T, config sim.Config) *sim.Host {
	machine := sim.New(config)
	t.Cleanup(func() { testenv.Must(t, machine.Close()) })
	return machine
}

// checkUnconfined takes an edu device that has no IOMMU before it, real or mock.
func checkUnconfined(t *testing.T, h host.Host, address string) {
	var log strings.Builder
	rt := start(t, eal.Config{Host: h, Logger: new(zerolog.New(&log))})
	testenv.Must(t, must(openEdu(rt, address)).Close())
	e := must(openEdu(rt, address))
	if n := strings.Count(log.String(), "no IOMMU confines this device's DMA"); n != 1 {
		t.Errorf("%d warnings in %s", n, &log)
	}
	refuses(t, start(t, eal.Config{Host: h}), address, "another process or runtime")
	e.checkCopy(t, rt) // the attempt has not stopped its DMA
	if _, err := e.MapMemory(make([]byte, 1), vfio.ReadOnly); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("mapping foreign memory gave %v", err)
	}
	if err := e.Reset(); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("reset gave %v", err)
	}
	testenv.Must(t, e.Close())
	if e.registers.Read32(eduInverter); !errors.Is(e.registers.Err(), vfio.ErrClosed) || !errors.Is(e.SetBusMaster(true), vfio.ErrClosed) {
		t.Errorf("once closed, a register gives %v", e.registers.Err())
	}

	refuses(t, newRuntime(t, h), address, "need hugepages", "--no-huge")
	late := start(t, eal.Config{Host: h})
	block := must(late.Memory().Alloc(64, hugepage.Options{}))
	refuses(t, late, address, "already in use", "name the device at the start")
	testenv.Must(t, block.Free())
}

// checkMixed has two edu devices, one on a uio driver, work on the same memory.
func checkMixed(t *testing.T, h host.Host, onUIO, onVFIO string) {
	rt := start(t, eal.Config{Host: h, Devices: []string{onVFIO, onUIO}})
	block := must(rt.Memory().Alloc(4096, hugepage.Options{}))
	first, second := must(openEdu(rt, onVFIO)), must(openEdu(rt, onUIO))
	copy(block.Bytes(), message)
	first.copy(t, block.IOVA(0), block.IOVA(1000), len(message))
	second.copy(t, block.IOVA(1000), block.IOVA(2000), len(message))
	if got := block.Bytes()[2000:][:len(message)]; string(got) != message {
		t.Errorf("DMA gave %q", got)
	}
	testenv.Must(t, first.Close(), second.Close(), block.Free())
}

func TestUIOBesideVFIOOnMock(t *testing.T) {
	needPhysical(t)
	machine := newMachine(t, sim.Config{Passthrough: true})
	checkMixed(t, machine, must(machine.Attach(new(eduModel), sim.Slot{Driver: pci.UIOGeneric})).Address(), must(machine.Attach(new(eduModel), sim.Slot{})).Address())
}

func TestRemediesWithoutIOMMU(t *testing.T) {
	needPhysical(t)
	off := sim.Config{IOMMU: sim.IOMMUOff}
	for _, c := range []struct {
		config sim.Config
		file   string
		errno  unix.Errno
		want   string
	}{
		{config: sim.Config{}, want: "an IOMMU translates"},
		{config: sim.Config{IOMMU: sim.IOMMUOff, Lockdown: true}, want: "Secure Boot"},
		{off, "/sys/bus/pci/devices/f51a:01:00.0/config", unix.EACCES, "needs root"},
		{off, "/sys/bus/pci/devices/f51a:01:00.0/config", unix.EROFS, "privileged container"},
		{off, "/dev/uio0", unix.ENOENT, "--device /dev/uio0"},
	} {
		machine := newMachine(t, c.config)
		device := must(machine.Attach(new(eduModel), sim.Slot{Driver: pci.UIOGeneric}))
		if c.file != "" {
			machine.FS().SetNode(c.file, func() (simfs.Ops, error) { return simfs.Ops{}, c.errno })
		}
		_, err := openEdu(start(t, eal.Config{Host: machine}), device.Address())
		testenv.WantError(t, err, c.want)
	}
}

// checkOtherUser opens the node and allows DMA as DPDK does, without any lock.
func checkOtherUser(t *testing.T, h host.Host, address string) {
	info := must(pci.Lookup(h, must(pci.ParseAddress(address))))
	node, config := must(h.Open(must(vfio.Nodes(h, info))[0])), must(h.Open(info.Address.Path()+"/config"))
	must(config.Pwrite([]byte{6}, 4))
	rt := start(t, eal.Config{Host: h})
	refuses(t, rt, address, "another process or runtime")
	testenv.Must(t, node.Close())
	must(config.Pwrite([]byte{6}, 4)) // as firmware may leave it
	testenv.Must(t, config.Close(), must(vfio.Open(rt, address)).Close())
}

func TestOtherUserOnMock(t *testing.T) {
	needPhysical(t)
	for _, way := range []sim.Way{sim.UIOGeneric, sim.IGBUIO} {
		rt, device := sim.StartBy(t, way, new(eduModel))
		checkOtherUser(t, rt.Config().Host, device.Address())
	}
}

// igb_uio allows DMA when its node is opened, and this device cannot be reset.
func TestOpeningLeavesOldWorkUndone(t *testing.T) {
	needPhysical(t)
	model := new(eduModel)
	rt, device := sim.StartBy(t, sim.IGBUIO, model)
	device.Do(func() {
		binary.LittleEndian.PutUint64(model.bus.Doorbells(0)[eduSource:], eduBuffer)
		model.registers[eduCount], model.registers[eduCommand] = 8, eduStart|eduToMemory
	})
	function := must(vfio.Open(rt, device.Address()))
	if device.Step() || device.TakeFaults() != nil {
		t.Error("opening the device let it write")
	}
	if testenv.Must(t, function.SetBusMaster(true), function.Close()); device.TakeFaults() == nil {
		t.Error("the device had nothing to write")
	}
}

func TestNoIOMMUGroupUnderItsPlainName(t *testing.T) {
	needPhysical(t)
	rt, device := sim.StartBy(t, sim.VFIONoIOMMU, new(eduModel))
	device.Host().SetLink("/dev/vfio/1", "/dev/vfio/noiommu-1")
	e := must(openEdu(start(t, eal.Config{Host: withoutFile{rt.Config().Host, "/dev/vfio/noiommu-1"}}), device.Address()))
	testenv.Must(t, e.Close(), pci.Bind(device.Host(), e.Info().Address, pci.UIOGeneric)) // that group is no IOMMU's
}

type withoutFile struct {
	host.Host
	path string
}

func (w withoutFile) Open(path string) (host.File, error) {
	if path == w.path {
		return nil, unix.ENOENT
	}
	return w.Host.Open(path)
}

// The constructor makes a pool before it opens the device, which nothing has named.
func TestTypedOpenNeedsNoOption(t *testing.T) {
	eachWay(t, func(t *testing.T, way sim.Way) {
		config, slot := way.Machine()
		machine := newMachine(t, config)
		device := must(machine.Attach(must(virtionet.New(virtionet.Config{})), slot))
		rt := start(t, eal.Config{Host: machine})
		must(virtio.Open(rt, virtio.Options{Address: device.Address()}, ethdev.Config{}))
		if physical := rt.Memory().IOVAMode() == hugepage.IOVAPhysical; physical != way.Physical() {
			t.Errorf("physical addresses: %v", physical)
		}
	})
}

type windowModel struct{ eduModel }

func (*windowModel) Describe() sim.Description {
	return sim.Description{BARs: [6]sim.BAR{{Size: 1 << 16}, {Size: 1 << 16, Prefetchable: true}}}
}

func TestWriteCombiningOnMock(t *testing.T) {
	eachWay(t, func(t *testing.T, way sim.Way) {
		model := new(windowModel)
		rt, device := sim.StartBy(t, way, model)
		function := must(vfio.Open(rt, device.Address()))
		for n, want := range []bool{false, true} {
			bar := must(function.BAR(n))
			region, combined, err := bar.MapCombined(4096, 64, binary.BigEndian)
			testenv.Must(t, err)
			region.Write32(8, 0x01020304)
			device.Do(func() {
				if got := model.bus.Doorbells(n)[4096+8:][:4]; combined != want || string(got) != "\x01\x02\x03\x04" {
					t.Errorf("BAR %d: combined %v, and the model sees %q", n, combined, got)
				}
			})
			_, _, err = bar.MapCombined(1<<16, 8, binary.BigEndian)
			testenv.WantError(t, err, "outside")
		}
		testenv.Must(t, function.Close())
	})
}
