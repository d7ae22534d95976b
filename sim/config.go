package sim

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/abi/pcireg"
)

var le = binary.LittleEndian

const msixEntrySize = 16

// ConfigSpace is the 256 bytes of configuration space of a [Description], with
// the bits that software can write, BAR sizing included. A Host makes its own;
// it is exported for other buses. It is not safe for concurrent use.
type ConfigSpace struct {
	bytes, writable [pcireg.ConfigSize]byte
	link, end       int // the last capability's link, and the first free byte
}

// NewConfigSpace checks a description and lays it out.
func NewConfigSpace(d Description) (*ConfigSpace, error) {
	c := &ConfigSpace{link: pcireg.Capabilities, end: pcireg.HeaderSize}
	le.PutUint32(c.bytes[pcireg.Vendor:], uint32(d.ID.Device)<<16|uint32(d.ID.Vendor))
	le.PutUint32(c.bytes[pcireg.SubsystemVendor:], uint32(d.Subsystem.Device)<<16|uint32(d.Subsystem.Vendor))
	le.PutUint32(c.bytes[pcireg.Revision:], d.Class<<8|uint32(d.Revision))
	le.PutUint16(c.writable[pcireg.Command:], pcireg.CommandMemory|pcireg.CommandMaster|pcireg.CommandINTxDisable)
	c.writable[pcireg.InterruptLine] = 0xff
	err := c.addBARs(d.BARs)
	for _, capability := range d.Capabilities {
		err = errors.Join(err, c.addCapability(capability, nil))
	}
	if err = errors.Join(err, c.addMSI(d.MSIVectors), c.addMSIX(d.MSIX, d.BARs)); err != nil {
		return nil, fmt.Errorf("sim: the description of %v: %w", d.ID, err)
	}
	return c, nil
}

func (c *ConfigSpace) addBARs(bars [pcireg.BARs]BAR) error {
	for i, bar := range bars {
		if bar.Size == 0 {
			continue
		}
		if bar.Size < 16 || bits.OnesCount(uint(bar.Size)) != 1 {
			return fmt.Errorf("BAR %d has %d bytes: give a power of two from 16 up", i, bar.Size)
		}
		if slices.ContainsFunc(bar.Sparse, func(a Area) bool { return a.Offset < 0 || a.Size <= 0 || a.Size > bar.Size-a.Offset }) {
			return fmt.Errorf("BAR %d has a sparse area outside it", i)
		}
		at, mask := pcireg.BAR0+4*i, -uint64(bar.Size)
		le.PutUint32(c.writable[at:], uint32(mask))
		if bar.Wide {
			if i+1 == len(bars) || bars[i+1].Size != 0 {
				return fmt.Errorf("BAR %d is wide, so the next must exist and be unused", i)
			}
			c.bytes[at] = pcireg.BAR64
			le.PutUint64(c.writable[at:], mask)
		}
		if bar.Prefetchable {
			c.bytes[at] |= pcireg.BARPrefetchable
		}
	}
	return nil
}

func (c *ConfigSpace) addCapability(capability Capability, writable []byte) error {
	at := c.end
	if capability.ID > 0xff || at+2+len(capability.Body) > len(c.bytes) {
		return fmt.Errorf("capability %#x does not fit in %d bytes of configuration space", capability.ID, len(c.bytes))
	}
	c.bytes[pcireg.Status] |= pcireg.StatusCapabilities
	c.bytes[c.link], c.bytes[at] = byte(at), byte(capability.ID)
	copy(c.bytes[at+2:], capability.Body)
	copy(c.writable[at+2:], writable)
	c.link, c.end = at+1, (at+2+len(capability.Body)+3)&^3
	return nil
}

// addMSI adds the form with a 64-bit address and no masking: control, address, data.
func (c *ConfigSpace) addMSI(vectors int) error {
	const wideAddress, enableBits = 0x80, 0x71
	if vectors == 0 {
		return nil
	}
	if vectors > 32 || bits.OnesCount(uint(vectors)) != 1 {
		return fmt.Errorf("%d MSI vectors: give a power of two up to 32", vectors)
	}
	body, writable := make([]byte, 12), slices.Repeat([]byte{0xff}, 12)
	le.PutUint16(body, wideAddress|uint16(bits.TrailingZeros(uint(vectors)))<<1)
	le.PutUint16(writable, enableBits)
	return c.addCapability(Capability{pci.CapMSI, body}, writable)
}

func (c *ConfigSpace) addMSIX(m MSIX, bars [pcireg.BARs]BAR) error {
	const enableAndMask = 0xc000
	if m.Vectors == 0 {
		return nil
	}
	if m.Vectors < 0 || m.Vectors > 2048 || m.BAR < 0 || m.BAR >= len(bars) || m.Table < 0 || m.Pending < 0 || (m.Table|m.Pending)%8 != 0 ||
		max(m.Table+m.Vectors*msixEntrySize, m.Pending+(m.Vectors+63)/64*8) > bars[m.BAR].Size {
		return errors.New("MSI-X takes up to 2048 vectors, whose table and pending bits lie in a BAR at multiples of 8")
	}
	body := le.AppendUint16(nil, uint16(m.Vectors-1))
	body = le.AppendUint32(le.AppendUint32(body, uint32(m.Table|m.BAR)), uint32(m.Pending|m.BAR))
	return c.addCapability(Capability{pci.CapMSIX, body}, le.AppendUint16(nil, enableAndMask))
}

// Read fills p from offset on. Bytes outside the space are zero.
func (c *ConfigSpace) Read(offset int, p []byte) {
	clear(p)
	if offset >= 0 && offset < len(c.bytes) {
		copy(p, c.bytes[offset:])
	}
}

// Write stores those bits of p that are writable.
func (c *ConfigSpace) Write(offset int, p []byte) {
	for i, b := range p {
		if at := offset + i; at >= 0 && at < len(c.bytes) {
			c.bytes[at] = c.bytes[at]&^c.writable[at] | b&c.writable[at]
		}
	}
}

// BusMaster reports whether DMA is allowed.
func (c *ConfigSpace) BusMaster() bool { return c.bytes[pcireg.Command]&pcireg.CommandMaster != 0 }

// BARAddress returns where software has placed BAR n, which is from 0 to 5.
func (c *ConfigSpace) BARAddress(n int) uint64 {
	bar := c.bytes[pcireg.BAR0+4*n:]
	if bar[0]&pcireg.BAR64 != 0 {
		return le.Uint64(bar) &^ 0xf
	}
	return uint64(le.Uint32(bar) &^ 0xf)
}
