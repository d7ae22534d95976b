package barrier

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"reflect"
	"runtime"
)

// A Region is a window of device registers, such as a mapped PCI BAR, in one byte order. Each
// method is exactly one load or store of its width, at an offset in bytes.
//
// As with DPDK's rte_read and rte_write, a read is followed by FromDevice and a write is preceded
// by ToDevice, in the same call.
//
// An offset that is out of range or not a multiple of the width panics, like a bad slice index, so
// check offsets that come from a device against Len. The 64-bit methods panic unless HasMMIO64.
// Any goroutine may use a Region, until its owner unmaps the memory.
type Region struct {
	mem  []byte
	swap bool
}

// NewRegion returns the registers in mem, which must be 8-byte aligned and stays the caller's to
// unmap. Registers of both byte orders take two Regions over the same memory. Unless HasMMIO, the
// error matches errors.ErrUnsupported.
func NewRegion(mem []byte, order binary.ByteOrder) (Region, error) {
	switch {
	case !HasMMIO:
		return Region{}, fmt.Errorf("device registers on %s: %w; use a driver that goes through the kernel", runtime.GOARCH, errors.ErrUnsupported)
	case len(mem) == 0:
		return Region{}, errors.New("register window is empty: map the device first")
	case reflect.ValueOf(mem).Pointer()%8 != 0:
		return Region{}, errors.New("register window is misaligned: start it at a multiple of 8 bytes")
	case order == nil:
		return Region{}, errors.New("register window has no byte order: pass binary.LittleEndian or binary.BigEndian")
	}
	sample := []byte{1, 2}
	return Region{mem: mem, swap: order.Uint16(sample) != binary.NativeEndian.Uint16(sample)}, nil
}

// Len returns the size of the window in bytes.
func (r Region) Len() int { return len(r.mem) }

// Read8 reads an 8-bit register.
func (r Region) Read8(offset int) uint8 { return read8(r.at(offset, 1)) }

// Read16 reads a 16-bit register.
func (r Region) Read16(offset int) uint16 { return r.order16(read16(r.at(offset, 2))) }

// Read32 reads a 32-bit register.
func (r Region) Read32(offset int) uint32 { return r.order32(read32(r.at(offset, 4))) }

// Read64 reads a 64-bit register.
func (r Region) Read64(offset int) uint64 { return r.order64(read64(r.at(offset, 8))) }

// Write8 writes an 8-bit register.
func (r Region) Write8(offset int, v uint8) { write8(r.at(offset, 1), v) }

// Write16 writes a 16-bit register.
func (r Region) Write16(offset int, v uint16) { write16(r.at(offset, 2), r.order16(v)) }

// Write32 writes a 32-bit register.
func (r Region) Write32(offset int, v uint32) { write32(r.at(offset, 4), r.order32(v)) }

// Write64 writes a 64-bit register.
func (r Region) Write64(offset int, v uint64) { write64(r.at(offset, 8), r.order64(v)) }

// WriteRelaxed64 is Write64 without the barrier, so that consecutive writes between WCStart and
// WCFlush can combine into one bus transaction.
func (r Region) WriteRelaxed64(offset int, v uint64) { writeRelaxed64(r.at(offset, 8), r.order64(v)) }

// Doorbell32 is WCStart, a 32-bit write and WCFlush in one call: the device sees every earlier
// store first, and the write leaves the CPU at once, however the register is mapped. Write32 is
// enough for a doorbell that is known to be mapped uncached.
func (r Region) Doorbell32(offset int, v uint32) { doorbell32(r.at(offset, 4), r.order32(v)) }

// Doorbell64 is Doorbell32 for a 64-bit register.
func (r Region) Doorbell64(offset int, v uint64) { doorbell64(r.at(offset, 8), r.order64(v)) }

// A Register64 is one 64-bit register of a Region. Its offset is checked once, which suits a
// doorbell that is rung for every request.
type Register64 struct {
	at   *byte
	swap bool
}

// Register64 returns the register at an offset, without touching it.
func (r Region) Register64(offset int) Register64 { return Register64{r.at(offset, 8), r.swap} }

// Write is [Region.Write64].
func (r Register64) Write(v uint64) {
	if r.swap {
		v = bits.ReverseBytes64(v)
	}
	write64(r.at, v)
}

// at checks an access and returns its address without touching it.
func (r Region) at(offset, width int) *byte {
	if offset&(width-1) != 0 {
		panic("barrier: register offset is not a multiple of the access width")
	}
	_ = r.mem[offset+width-1]
	return &r.mem[offset]
}

func (r Region) order16(v uint16) uint16 {
	if r.swap {
		return bits.ReverseBytes16(v)
	}
	return v
}

func (r Region) order32(v uint32) uint32 {
	if r.swap {
		return bits.ReverseBytes32(v)
	}
	return v
}

func (r Region) order64(v uint64) uint64 {
	if r.swap {
		return bits.ReverseBytes64(v)
	}
	return v
}
