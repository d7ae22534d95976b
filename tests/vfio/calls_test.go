package vfio

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	abi "github.com/gopmd/gopmd/internal/abi/vfioabi"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// script is a series of VFIO calls, right and wrong, on an edu device that is
// bound to vfio-pci. It writes down the outcome of each.
type script struct {
	t                        *testing.T
	host                     host.Host
	info                     pci.Device
	container, group, device host.File
	lines                    []string
}

func runScript(t *testing.T, h host.Host, address string) []string {
	s := &script{t: t, host: h, info: must(pci.Lookup(h, must(pci.ParseAddress(address))))}
	s.note("sysfs", nil, fmt.Sprintf("%v %v %#x %s", s.info.ID, s.info.Subsystem, s.info.Class, s.info.Driver))
	s.attach()
	s.dma()
	s.regions()
	s.interrupts()
	s.detach()
	s.binding()
	return s.lines
}

func (s *script) note(what string, err error, result string) {
	if errno := unix.Errno(0); errors.As(err, &errno) {
		result = unix.ErrnoName(errno)
	} else {
		testenv.Must(s.t, err)
	}
	s.lines = append(s.lines, what+": "+result)
}

func (s *script) value(what string, f host.File, request uint32, value uintptr) {
	n, err := f.IoctlValue(request, value)
	s.note(what, err, fmt.Sprint(n))
}

// ioctl notes the whole argument as the call left it.
func (s *script) ioctl(what string, f host.File, request uint32, arg []byte) {
	n, err := f.Ioctl(request, arg)
	s.note(what, err, fmt.Sprintf("%d %x", n, arg))
}

// status is ioctl for an argument that holds an address or a descriptor.
func (s *script) status(what string, f host.File, request uint32, arg []byte) {
	_, err := f.Ioctl(request, arg)
	s.note(what, err, "ok")
}

func (s *script) name() []byte { return append([]byte(s.info.Address.String()), 0) }

func (s *script) groupPath() string { return fmt.Sprint("/dev/vfio/", s.info.Group) }

func descriptor(fd int) []byte { return binary.NativeEndian.AppendUint32(nil, uint32(fd)) }

// short understates an argument's size.
func short(arg []byte) []byte {
	binary.NativeEndian.PutUint32(arg, 4)
	return arg
}

func (s *script) attach() {
	c := must(s.host.Open(abi.ContainerPath))
	s.value("version", c, abi.GetAPIVersion, 0)
	for _, kind := range []uintptr{abi.Type1IOMMU, abi.Type1v2IOMMU, abi.NoIOMMU, 99} {
		s.value(fmt.Sprint("extension ", kind), c, abi.CheckExtension, kind)
	}
	s.value("IOMMU without a group", c, abi.SetIOMMU, abi.Type1v2IOMMU)
	s.status("info without an IOMMU", c, abi.IOMMUGetInfo, abi.Encode(abi.IOMMUInfo{}))
	_, err := s.host.Open("/dev/vfio/999")
	s.note("absent group", err, "ok")

	g := must(s.host.Open(s.groupPath()))
	s.container, s.group = c, g
	_, err = s.host.Open(s.groupPath())
	s.note("group twice", err, "ok")
	s.ioctl("group status", g, abi.GroupGetStatus, abi.Encode(abi.GroupStatus{}))
	s.ioctl("short group status", g, abi.GroupGetStatus, short(abi.Encode(abi.GroupStatus{})))
	s.status("device without a container", g, abi.GroupGetDeviceFD, s.name())
	s.value("unset without a container", g, abi.GroupUnsetContainer, 0)
	s.status("closed descriptor as container", g, abi.GroupSetContainer, descriptor(-1))
	s.status("group as container", g, abi.GroupSetContainer, descriptor(g.Fd()))
	s.status("set container", g, abi.GroupSetContainer, descriptor(c.Fd()))
	s.status("set container twice", g, abi.GroupSetContainer, descriptor(c.Fd()))
	s.ioctl("group status in a container", g, abi.GroupGetStatus, abi.Encode(abi.GroupStatus{}))
	s.status("device without an IOMMU", g, abi.GroupGetDeviceFD, s.name())
	s.value("unknown IOMMU", c, abi.SetIOMMU, 99)
	s.value("set IOMMU", c, abi.SetIOMMU, abi.Type1v2IOMMU)
	s.value("set IOMMU twice", c, abi.SetIOMMU, abi.Type1v2IOMMU)
	s.status("absent device", g, abi.GroupGetDeviceFD, []byte("0000:7f:00.0\x00"))
	for _, option := range []string{"vf_token=14d63f20-8445-11ea-8900-1f9ce7d5650d", "vf_token=14d6", "colour=red"} {
		s.status("device with "+option, g, abi.GroupGetDeviceFD, fmt.Appendf(nil, "%v %s\x00", s.info.Address, option))
	}
	s.device = s.host.Adopt(must(g.Ioctl(abi.GroupGetDeviceFD, s.name())))
	for i, f := range []host.File{c, g, s.device} {
		s.value(fmt.Sprint("unknown request on file ", i), f, abi.GetAPIVersion+99, 0)
	}
}

func (s *script) dma() {
	// The kernel has further capabilities, so only the meaning is compared.
	answer := abi.Encode(abi.IOMMUInfo{}, make([]byte, 512)...)
	_, err := s.container.Ioctl(abi.IOMMUGetInfo, answer)
	info, _ := abi.Decode[abi.IOMMUInfo](answer)
	ranges, _ := abi.FindList(answer, info.CapOffset, abi.CapIOVARange)
	s.note("IOMMU info", err, fmt.Sprintf("%#x %#x %#x", info.Flags, info.PageSizes, ranges))

	const page, rw, at = 4096, abi.DMARead | abi.DMAWrite, 1 << 32
	memory := uint64(shm.Addr(mapPages(s.t, 4, unix.PROT_READ|unix.PROT_WRITE)))
	readOnly := uint64(shm.Addr(mapPages(s.t, 1, unix.PROT_READ)))
	mapDMA := func(what string, flags uint32, vaddr, iova, size uint64) {
		s.status("map "+what, s.container, abi.IOMMUMapDMA, abi.Encode(abi.DMAMap{Flags: flags, Vaddr: vaddr, IOVA: iova, Size: size}))
	}
	unmap := func(what string, iova, size uint64) {
		s.ioctl("unmap "+what, s.container, abi.IOMMUUnmapDMA, abi.Encode(abi.DMAUnmap{IOVA: iova, Size: size}))
	}
	mapDMA("two pages", rw, memory, at, 2*page)
	mapDMA("twice", rw, memory, at, 2*page)
	mapDMA("over the end", rw, memory, at+page, 2*page)
	mapDMA("over the start", rw, memory, at-page, 2*page)
	mapDMA("the same memory next door", abi.DMARead, memory, at+2*page, page)
	mapDMA("without access", 0, memory, 0, page)
	mapDMA("with an unknown flag", rw|1<<9, memory, 0, page)
	mapDMA("nothing", rw, memory, 0, 0)
	mapDMA("a misaligned address", rw, memory+8, 0, page)
	mapDMA("a misaligned IOVA", rw, memory, 8, page)
	mapDMA("a misaligned size", rw, memory, 0, page+8)
	mapDMA("the interrupt window", rw, memory, 0xfee00000, page)
	mapDMA("beyond the address width", rw, memory, 1<<48, page)
	mapDMA("absent memory", rw, page, 0, page)
	mapDMA("read-only memory to write", rw, readOnly, 0, page)
	mapDMA("read-only memory to read", abi.DMARead, readOnly, 0, page)
	unmap("a first half", at, page)
	unmap("a second half", at+page, page)
	unmap("nothing", at, 0)
	unmap("a misaligned IOVA", 8, page)
	unmap("a hole", 2*at, page)
	unmap("two mappings and a hole", at, 16*page)
	unmap("twice", at, 16*page)
}

func (s *script) regions() {
	const config = abi.ConfigRegion << 40
	s.ioctl("device info", s.device, abi.DeviceGetInfo, abi.Encode(abi.DeviceInfo{}))
	s.ioctl("short device info", s.device, abi.DeviceGetInfo, short(abi.Encode(abi.DeviceInfo{})))
	for index := range uint32(abi.Regions + 1) {
		s.ioctl(fmt.Sprint("region ", index), s.device, abi.DeviceGetRegionInfo, abi.Encode(abi.RegionInfo{Index: index}))
	}
	read := func(what string, offset int64, n int) {
		p := make([]byte, n)
		n, err := s.device.Pread(p, offset)
		s.note("read "+what, err, fmt.Sprintf("%x", p[:n]))
	}
	write := func(what string, offset int64, p ...byte) {
		n, err := s.device.Pwrite(p, offset)
		s.note("write "+what, err, fmt.Sprint(n))
	}
	write("the id", config, 1, 2, 3, 4)
	read("the id", config, 4)
	read("revision and class", config+8, 4)
	read("the MSI capability", config+0x40, 4)
	read("past configuration space", config+256, 4)
	write("ones to BAR 0", config+0x10, 0xff, 0xff, 0xff, 0xff)
	read("the size of BAR 0", config+0x10, 4)
	write("the inverter", eduInverter, 1, 2, 3, 4)
	read("the inverter", eduInverter, 4)
	read("past BAR 0", 1<<20, 4)
	read("an unused BAR", 1<<40, 4)
	write("memory off", config+4, 0, 0)
	read("with memory off", eduInverter, 4)
	write("memory and bus master on", config+4, 6, 0)
	read("the command", config+4, 2)

	mmap := func(what string, offset int64, length int) {
		mapped, err := s.device.Mmap(offset, length, unix.PROT_READ|unix.PROT_WRITE)
		if s.note("mmap "+what, err, fmt.Sprint(len(mapped))); err == nil {
			testenv.Must(s.t, s.device.Munmap(mapped))
		}
	}
	mmap("BAR 0", 0, 1<<20)
	mmap("past BAR 0", int64(os.Getpagesize()), 1<<20)
	mmap("an unused BAR", 1<<40, 4096)
	mmap("configuration space", config, 4096)
	s.value("reset", s.device, abi.DeviceReset, 0)
}

func (s *script) interrupts() {
	for _, index := range []uint32{abi.MSI, abi.MSIX, abi.IRQs} {
		s.ioctl(fmt.Sprint("interrupt info ", index), s.device, abi.DeviceGetIRQInfo, abi.Encode(abi.IRQInfo{Index: index}))
	}
	event := must(eventfd.New())
	defer event.Close()
	set := func(what string, data, index, count uint32, fds ...byte) {
		s.status("interrupts "+what, s.device, abi.DeviceSetIRQs,
			abi.Encode(abi.IRQSet{Flags: data | abi.IRQActionTrigger, Index: index, Count: count}, fds...))
		s.note("signalled", nil, fmt.Sprint(event.Clear()))
	}
	fd := descriptor(int(event))
	set("off while off", abi.IRQDataNone, abi.MSI, 0)
	set("of an absent kind", abi.IRQDataEventfd, abi.MSIX, 1, fd...)
	set("too many", abi.IRQDataEventfd, abi.MSI, 2, append(fd, fd...)...)
	set("without descriptors", abi.IRQDataEventfd, abi.MSI, 1)
	set("to a closed descriptor", abi.IRQDataEventfd, abi.MSI, 1, descriptor(1<<20)...)
	set("on", abi.IRQDataEventfd, abi.MSI, 1, fd...)
	set("looped back", abi.IRQDataNone, abi.MSI, 1)
	set("disconnected", abi.IRQDataEventfd, abi.MSI, 1, descriptor(-1)...)
	set("looped back to nothing", abi.IRQDataNone, abi.MSI, 1)
	set("off", abi.IRQDataNone, abi.MSI, 0)
}

func (s *script) detach() {
	s.value("unset with a device open", s.group, abi.GroupUnsetContainer, 0)
	mapped := must(s.device.Mmap(0, 4096, unix.PROT_READ))
	testenv.Must(s.t, s.device.Close())
	s.value("unset with a device mapped", s.group, abi.GroupUnsetContainer, 0)
	testenv.Must(s.t, s.device.Munmap(mapped))

	again := s.host.Adopt(must(s.group.Ioctl(abi.GroupGetDeviceFD, s.name())))
	command, err := pci.NewConfig(again, abi.ConfigRegion<<40, 256).Read16(4)
	s.note("memory and bus master after reopening", err, fmt.Sprint(command&6))
	testenv.Must(s.t, again.Close())

	s.value("unset", s.group, abi.GroupUnsetContainer, 0)
	s.status("info after the last group", s.container, abi.IOMMUGetInfo, abi.Encode(abi.IOMMUInfo{}))
	testenv.Must(s.t, errors.Join(s.group.Close(), s.container.Close()))
}

func (s *script) binding() {
	address := s.info.Address
	control := func(what, file string) {
		s.note(what, s.host.WriteFile("/sys/bus/pci/drivers/vfio-pci/"+file, []byte(address.String())), "ok")
	}
	control("unbind", "unbind")
	control("unbind twice", "unbind")
	_, err := s.host.Open(s.groupPath())
	s.note("group of an unbound device", err, "ok")
	control("bind without an override", "bind")
	testenv.Must(s.t, s.host.WriteFile(address.Path()+"/driver_override", []byte("vfio-pci\n")))
	control("bind", "bind")
	control("bind twice", "bind")
	testenv.Must(s.t, pci.Unbind(s.host, address))
	testenv.Must(s.t, pci.Bind(s.host, address, "vfio_pci"))
	override, err := host.ReadText(s.host, address.Path()+"/driver_override")
	s.note("override after Bind", err, override)
}
