package uio

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime/debug"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/abi/pcireg"
	"github.com/gopmd/gopmd/internal/abi/vfioabi"
)

// regionShift splits an offset into a region and a place in it.
const regionShift = 40

// resource is a BAR. It is mapped only when it is first used, since x86 refuses
// write-combining to memory that is also mapped uncached.
type resource struct {
	start, size uint64
	ports       bool // in I/O space

	mu     sync.Mutex
	file   host.File
	mapped []byte // whole pages
}

// readResources reads the lines "start end flags" of Documentation/PCI/sysfs-pci.rst.
func (f *Function) readResources() error {
	text, err := host.ReadText(f.host, f.info.Address.Path()+"/resource")
	if err != nil {
		return err
	}
	lines := strings.NewReader(text)
	for i := range f.bars {
		var start, end, flags uint64
		if _, err := fmt.Fscan(lines, &start, &end, &flags); err != nil {
			return fmt.Errorf("reading the place of BAR %d from sysfs: %w", i, err)
		}
		if r := &f.bars[i]; end != 0 {
			r.start, r.size, r.ports = start, end-start+1, flags&pcireg.ResourceIO != 0
		}
	}
	return nil
}

// Region returns the place of BAR 0 to 5 or, as VFIO numbers it, of configuration
// space. An unused BAR has size 0.
func (f *Function) Region(index int) (offset, size uint64, mappable bool) {
	if offset = uint64(index) << regionShift; index == vfioabi.ConfigRegion {
		return offset, uint64(f.configSize), false
	}
	return offset, f.bars[index].size, !f.bars[index].ports
}

// file opens a BAR's file in sysfs, once.
func (f *Function) file(bar int) (_ host.File, err error) {
	r := &f.bars[bar]
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.file == nil {
		r.file, err = f.host.Open(fmt.Sprintf("%s/resource%d", f.info.Address.Path(), bar))
	}
	return r.file, explain(err)
}

// Mmap returns a part of a BAR, for reading and writing. It stays mapped until Close.
func (f *Function) Mmap(offset int64, length, _ int) ([]byte, error) {
	bar, at := split(offset)
	file, err := f.file(bar)
	if err != nil {
		return nil, err
	}
	r := &f.bars[bar]
	r.mu.Lock()
	defer r.mu.Unlock()
	skip := r.start % uint64(os.Getpagesize()) // a small BAR may start within a page
	if r.mapped == nil {
		if r.mapped, err = file.Mmap(0, int(min(skip+r.size, math.MaxInt)), unix.PROT_READ|unix.PROT_WRITE); err != nil {
			return nil, explain(err)
		}
	}
	return r.mapped[int64(skip)+at:][:length:length], nil
}

// Munmap does nothing, as the registers share the mapping.
func (*Function) Munmap([]byte) error { return nil }

func (r *resource) close() (err error) {
	if r.mapped != nil {
		err = r.file.Munmap(r.mapped)
	}
	if r.file != nil {
		err = errors.Join(err, r.file.Close())
	}
	return err
}

func split(offset int64) (region int, at int64) {
	return int(offset >> regionShift), offset & (1<<regionShift - 1)
}

// Pread reads configuration space, or one aligned register of 1, 2 or 4 bytes.
func (f *Function) Pread(p []byte, offset int64) (int, error) {
	return f.access(p, offset, host.File.Pread, load)
}

// Pwrite is the counterpart of Pread.
func (f *Function) Pwrite(p []byte, offset int64) (int, error) {
	return f.access(p, offset, host.File.Pwrite, store)
}

func (f *Function) access(p []byte, offset int64, call func(host.File, []byte, int64) (int, error), move func(barrier.Region, int, []byte)) (_ int, err error) {
	region, at := split(offset)
	if region == vfioabi.ConfigRegion {
		return call(f.config, p, at)
	}
	file, err := f.file(region)
	if err != nil {
		return 0, err
	}
	if _, emulated := file.(host.Emulated); emulated || f.bars[region].ports {
		return call(file, p, at)
	}
	word, err := f.Mmap(offset&^7, 8, 0)
	if err != nil {
		return 0, err
	}
	registers, err := barrier.NewRegion(word, binary.NativeEndian)
	if err != nil {
		return 0, err
	}
	// The kernel takes the mapping away if one of its own drivers gets the device.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = pci.ErrRemoved
		}
	}()
	move(registers, int(at&7), p)
	return len(p), nil
}

func load(r barrier.Region, at int, p []byte) {
	switch len(p) {
	case 1:
		p[0] = r.Read8(at)
	case 2:
		binary.NativeEndian.PutUint16(p, r.Read16(at))
	default:
		binary.NativeEndian.PutUint32(p, r.Read32(at))
	}
}

func store(r barrier.Region, at int, p []byte) {
	switch len(p) {
	case 1:
		r.Write8(at, p[0])
	case 2:
		r.Write16(at, binary.NativeEndian.Uint16(p))
	default:
		r.Write32(at, binary.NativeEndian.Uint32(p))
	}
}
