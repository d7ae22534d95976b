package pci

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/gopmd/gopmd/internal/abi/pcireg"
)

// Config is a function's configuration space.
type Config struct {
	file ConfigFile
	base int64
	size int
}

// ConfigFile is a file that holds a configuration space, such as a host.File.
type ConfigFile interface {
	Pread(p []byte, offset int64) (int, error)
	Pwrite(p []byte, offset int64) (int, error)
}

// NewConfig returns the configuration space in size bytes of file from base on.
// A driver on VFIO gets one ready-made from its device.
func NewConfig(file ConfigFile, base int64, size int) Config { return Config{file, base, size} }

// Read fills p from offset on. Fields are little-endian.
func (c Config) Read(offset int, p []byte) error { return c.access(c.file.Pread, offset, p) }

// Write stores p from offset on.
func (c Config) Write(offset int, p []byte) error { return c.access(c.file.Pwrite, offset, p) }

func (c Config) access(call func([]byte, int64) (int, error), offset int, p []byte) error {
	if offset < 0 || offset > c.size-len(p) {
		return fmt.Errorf("%d bytes at %#x lie outside the %d of configuration space", len(p), offset, c.size)
	}
	n, err := call(p, c.base+int64(offset))
	if err == nil && n < len(p) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return fmt.Errorf("configuration space at %#x: %w", offset, err)
	}
	return nil
}

// Read16 reads a 16-bit field.
func (c Config) Read16(offset int) (uint16, error) {
	var field [2]byte
	err := c.Read(offset, field[:])
	return binary.LittleEndian.Uint16(field[:]), err
}

// Read32 reads a 32-bit field.
func (c Config) Read32(offset int) (uint32, error) {
	var field [4]byte
	err := c.Read(offset, field[:])
	return binary.LittleEndian.Uint32(field[:]), err
}

// Write16 writes a 16-bit field.
func (c Config) Write16(offset int, v uint16) error {
	return c.Write(offset, binary.LittleEndian.AppendUint16(nil, v))
}

// Write32 writes a 32-bit field.
func (c Config) Write32(offset int, v uint32) error {
	return c.Write(offset, binary.LittleEndian.AppendUint32(nil, v))
}

// CapabilityID is the kind of a capability.
type CapabilityID uint32

// Some capabilities. One of PCI Express's extended list is CapExtended plus its ID.
const (
	CapMSI      CapabilityID = 0x05
	CapVendor   CapabilityID = 0x09
	CapExpress  CapabilityID = 0x10
	CapMSIX     CapabilityID = 0x11
	CapExtended CapabilityID = 1 << 16
)

// Capability is an entry of the capability lists.
type Capability struct {
	ID     CapabilityID
	Offset int // of its header in configuration space
}

// ErrRemoved is wrapped by errors that come of a device no longer answering.
var ErrRemoved = errors.New("the device does not answer: it was removed or has failed")

// Capabilities returns the ordinary capabilities and then the extended ones.
func (c Config) Capabilities() ([]Capability, error) {
	header := make([]byte, pcireg.HeaderSize)
	if err := c.Read(0, header); err != nil {
		return nil, err
	}
	status := binary.LittleEndian.Uint16(header[pcireg.Status:])
	if status == 0xffff {
		return nil, ErrRemoved
	}
	if status&pcireg.StatusCapabilities == 0 {
		return nil, nil
	}
	list, err := c.walk(nil, int(header[pcireg.Capabilities]), pcireg.HeaderSize, func(word uint32) (CapabilityID, int) {
		return CapabilityID(word & 0xff), int(word >> 8 & 0xff)
	})
	if err != nil || c.size <= pcireg.ConfigSize {
		return list, err
	}
	return c.walk(list, pcireg.ConfigSize, pcireg.ConfigSize, func(word uint32) (CapabilityID, int) {
		return CapExtended | CapabilityID(word&0xffff), int(word >> 20)
	})
}

// walk follows one list, which ends at a pointer below lowest.
func (c Config) walk(list []Capability, at, lowest int, decode func(uint32) (id CapabilityID, next int)) ([]Capability, error) {
	seen := map[int]bool{}
	for at &^= 3; at >= lowest; at &^= 3 {
		if seen[at] {
			return nil, fmt.Errorf("the device is faulty: its capability list loops at %#x", at)
		}
		seen[at] = true
		word, err := c.Read32(at)
		if err != nil {
			return nil, err
		}
		if word == 0 || word == 0xffffffff {
			break
		}
		id, next := decode(word)
		list, at = append(list, Capability{id, at}), next
	}
	return list, nil
}
