package vfio

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	abi "github.com/gopmd/gopmd/internal/abi/vfioabi"
)

// BAR is one of a device's register windows. The control path uses Registers,
// and the packet path a Region from Map.
type BAR struct {
	device   *Device
	index    int
	base     int64 // in the device's file
	size     int
	areas    []area   // guarded by the device's lock
	combined combined // likewise
	err      atomic.Pointer[error]
}

// area is a part of a BAR that the kernel allows to be mapped.
type area struct {
	offset, size int
	mapped       []byte // nil until needed
}

// region describes a region and the parts of it that can be mapped.
func (d *Device) region(index int) (abi.RegionInfo, []abi.Pair, error) {
	if d.uio != nil {
		offset, size, mappable := d.uio.Region(index)
		if !mappable {
			return abi.RegionInfo{Offset: offset, Size: size}, nil, nil
		}
		return abi.RegionInfo{Offset: offset, Size: size}, []abi.Pair{{0, size}}, nil
	}
	info, answer, err := query(&d.file, abi.DeviceGetRegionInfo, abi.RegionInfo{Index: uint32(index)})
	if err != nil {
		return info, nil, fmt.Errorf("asking about region %d: %w", index, err)
	}
	if info.Flags&abi.RegionMmap == 0 {
		return info, nil, nil
	}
	if sparse, found := abi.FindList(answer, info.CapOffset, abi.CapSparseMmap); found {
		return info, sparse, nil
	}
	return info, []abi.Pair{{0, info.Size}}, nil
}

// BAR returns base address register n, from 0 to 5.
func (d *Device) BAR(n int) (*BAR, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if n < 0 || n >= len(d.bars) {
		return nil, d.named(fmt.Errorf("there is no BAR %d: they go from 0 to 5", n))
	}
	if d.closed {
		return nil, d.named(ErrClosed)
	}
	if d.bars[n] != nil {
		return d.bars[n], nil
	}
	info, areas, err := d.region(n)
	if err != nil {
		return nil, d.named(err)
	}
	if info.Size == 0 || info.Size > math.MaxInt {
		return nil, d.named(fmt.Errorf("BAR %d, of %d bytes, is absent or too large for this architecture", n, info.Size))
	}
	b := &BAR{device: d, index: n, base: int64(info.Offset), size: int(info.Size)}
	for _, a := range areas {
		b.areas = append(b.areas, area{offset: int(a[0]), size: int(a[1])})
	}
	d.bars[n] = b
	return b, nil
}

// Len returns the size in bytes.
func (b *BAR) Len() int { return b.size }

// Map returns length bytes from offset on, which is a multiple of 8, for
// doorbells. An access is one instruction; a model in package sim sees it only
// when it next looks. The Region is valid until the device is closed.
func (b *BAR) Map(offset, length int, order binary.ByteOrder) (barrier.Region, error) {
	b.device.mu.Lock()
	defer b.device.mu.Unlock()
	memory, err := b.mapped(offset, length)
	if err != nil {
		return barrier.Region{}, b.device.named(fmt.Errorf("mapping %d bytes at %#x of BAR %d: %w", length, offset, b.index, err))
	}
	return barrier.NewRegion(memory, order)
}

func (b *BAR) mapped(offset, length int) (memory []byte, err error) {
	if b.device.closed {
		return nil, ErrClosed
	}
	for i := range b.areas {
		a := &b.areas[i]
		if offset < a.offset || !fits(offset-a.offset, length, a.size) {
			continue
		}
		if a.mapped == nil {
			if a.mapped, err = b.device.file.file.Mmap(b.base+int64(a.offset), a.size, unix.PROT_READ|unix.PROT_WRITE); err != nil {
				return nil, err
			}
		}
		return a.mapped[offset-a.offset:][:length:length], nil
	}
	return nil, errors.New("that is outside what the kernel lets a process map")
}

func fits(offset, length, size int) bool {
	return offset >= 0 && length >= 0 && length <= size && offset <= size-length
}

func (b *BAR) unmap() (err error) {
	if c := b.combined; c.mapped != nil {
		err = c.file.Munmap(c.mapped)
	}
	for _, a := range b.areas {
		if a.mapped != nil {
			err = errors.Join(err, b.device.file.file.Munmap(a.mapped))
		}
	}
	return err
}

// Registers returns the whole BAR as control registers of one byte order.
func (b *BAR) Registers(order binary.ByteOrder) Registers {
	return Registers{bar: b, size: b.size, order: order}
}

// Registers is a window of control registers. Each access may be a system call. It
// has reached a model when it returns, and is ordered against DMA memory like those
// of a barrier.Region. A 64-bit register takes two.
//
// An access that fails, is misaligned or lies outside the window does what the
// bus does for an absent device: a read gives all ones and a write is dropped.
// Err then says why.
type Registers struct {
	bar         *BAR
	start, size int
	order       binary.ByteOrder
}

// Slice returns a part of the window, whose offsets start again at 0.
func (r Registers) Slice(offset, length int) (Registers, error) {
	if !fits(offset, length, r.size) {
		return Registers{}, r.bar.device.named(fmt.Errorf("%d bytes at %#x lie outside a window of %d in BAR %d", length, offset, r.size, r.bar.index))
	}
	r.start, r.size = r.start+offset, length
	return r, nil
}

// Len returns the size of the window in bytes.
func (r Registers) Len() int { return r.size }

// Err returns the first failure of an access to any window of this BAR.
func (r Registers) Err() error {
	if err := r.bar.err.Load(); err != nil {
		return *err
	}
	return nil
}

// Read8 reads an 8-bit register.
func (r Registers) Read8(offset int) uint8 { return r.read(offset, 1)[0] }

// Read16 reads a 16-bit register.
func (r Registers) Read16(offset int) uint16 { return r.order.Uint16(r.read(offset, 2)) }

// Read32 reads a 32-bit register.
func (r Registers) Read32(offset int) uint32 { return r.order.Uint32(r.read(offset, 4)) }

// Write8 writes an 8-bit register.
func (r Registers) Write8(offset int, v uint8) { r.write(offset, []byte{v}) }

// Write16 writes a 16-bit register.
func (r Registers) Write16(offset int, v uint16) {
	p := make([]byte, 2)
	r.order.PutUint16(p, v)
	r.write(offset, p)
}

// Write32 writes a 32-bit register.
func (r Registers) Write32(offset int, v uint32) {
	p := make([]byte, 4)
	r.order.PutUint32(p, v)
	r.write(offset, p)
}

func (r Registers) read(offset, width int) []byte {
	p := []byte{0xff, 0xff, 0xff, 0xff}[:width]
	r.access(r.bar.device.file.Pread, offset, p)
	barrier.FromDevice()
	return p
}

func (r Registers) write(offset int, p []byte) {
	barrier.ToDevice()
	r.access(r.bar.device.file.Pwrite, offset, p)
}

func (r Registers) access(call func([]byte, int64) (int, error), offset int, p []byte) {
	at := r.start + offset
	if !fits(offset, len(p), r.size) || at%len(p) != 0 {
		r.fail(at, errors.New("the access is misaligned or outside its window"))
	} else if n, err := call(p, r.bar.base+int64(at)); err != nil {
		r.fail(at, err)
	} else if n < len(p) {
		r.fail(at, io.ErrUnexpectedEOF)
	}
}

func (r Registers) fail(at int, cause error) {
	err := r.bar.device.named(fmt.Errorf("register %#x of BAR %d: %w", at, r.bar.index, cause))
	r.bar.err.CompareAndSwap(nil, &err)
}
