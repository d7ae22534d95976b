package mlx5model

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/sim"
)

// pages is memory given as a list of bus addresses.
type pages struct {
	addresses []uint64
	shift     uint32 // log2 of the page size
	offset    uint64 // of the first byte, in the first page
	readOnly  bool
}

func (p *pages) size() uint64 { return uint64(len(p.addresses))<<p.shift - p.offset }

// copyPages moves b to or from an offset in p.
func (m *Model) copyPages(p *pages, offset uint64, b []byte, access sim.Access) error {
	if access == sim.Write && p.readOnly {
		return errors.New("the umem is read-only")
	}
	for offset += p.offset; len(b) > 0; {
		page, within := offset>>p.shift, offset&(1<<p.shift-1)
		if page >= uint64(len(p.addresses)) {
			return fmt.Errorf("page %d lies beyond a list of %d", page, len(p.addresses))
		}
		n := min(uint64(len(b)), 1<<p.shift-within)
		if err := m.dma(p.addresses[page]+within, b[:n], access); err != nil {
			return err
		}
		offset, b = offset+n, b[n:]
	}
	return nil
}

func (m *Model) dma(address uint64, b []byte, access sim.Access) error {
	if access == sim.Write {
		return m.bus.Write(address, b)
	}
	return m.bus.Read(address, b)
}

// readRecord returns a counter of a doorbell record.
func (m *Model) readRecord(record *pages, offset uint64) uint32 {
	m.usage.PCIe.read(counterSize)
	// Go's copy may move a word in parts, so read until two readings agree.
	for last, first := uint32(0), true; ; first = false {
		if err := m.copyPages(record, offset, m.scratch.word[:], sim.Read); err != nil {
			m.complain("doorbell record: %v", err)
			return 0
		}
		word := be.Uint32(m.scratch.word[:])
		if !first && word == last {
			return word
		}
		last = word
	}
}

func addresses(list []byte) []uint64 {
	all := make([]uint64, len(list)/8)
	for i := range all {
		all[i] = be.Uint64(list[8*i:])
	}
	return all
}

// listedPages returns a ring of size bytes from a command's page list. The
// page size is relative to 4 KiB, and the offset counts 64ths of a page.
func listedPages(tail []byte, logPageSize, pageOffset uint32, size uint64) pages {
	p := pages{shift: prm.PageShift + logPageSize}
	p.offset = uint64(pageOffset) << (p.shift - 6)
	p.addresses = addresses(list(tail, (p.offset+size+1<<p.shift-1)>>p.shift, 8))
	for _, address := range p.addresses {
		require(address%(1<<prm.PageShift) == 0, "page %#x is misaligned", address)
	}
	return p
}

// umem is memory that other objects name by number.
type umem struct {
	object
	pages
}

func init() {
	addCommands(map[prm.Opcode]command{
		prm.OpCreateUmem:  {run: (*call).createUmem, in: prm.CreateUmemIn.Size},
		prm.OpDestroyUmem: destroyer(Umem),
	})
}

func (c *call) createUmem() {
	context := c.in[prm.CreateUmemContext.Offset:]
	require(prm.InUID.Get(c.in) != 0 || prm.CapUmemUID0.Get(c.caps.general()), "a umem needs a user context")
	u := &umem{pages: pages{
		addresses: addresses(list(prm.UmemList.In(context), prm.UmemNumOfMTT.Get(context), 8)),
		shift:     prm.PageShift + prm.UmemLogPageSize.Get(context),
		offset:    uint64(prm.UmemPageOffset.Get(context)),
	}}
	require(len(u.addresses) > 0 && u.offset>>u.shift == 0, "the umem is empty, or starts beyond its first page")
	for i, entry := range u.addresses {
		u.addresses[i] = entry &^ (prm.MTTRead | prm.MTTWrite)
		require(entry&prm.MTTRead != 0, "page %#x is not readable", entry)
		require(u.addresses[i]%(1<<prm.PageShift) == 0, "page %#x is misaligned", entry)
		u.readOnly = u.readOnly || entry&prm.MTTWrite == 0
	}
	c.add(Umem, u, context[:prm.Umem.Size])
}

// umemPages returns size bytes of a umem, which the command's object then uses.
func (c *call) umemPages(id uint32, offset, size uint64) pages {
	p := use[*umem](c, Umem, id).pages
	require(offset <= p.size() && size <= p.size()-offset, "%d bytes at %#x lie outside umem %#x, of %d", size, offset, id, p.size())
	p.offset += offset
	return p
}

// doorbellRecord returns a record at a bus address, or at an offset in a umem.
func (c *call) doorbellRecord(inUmem bool, umemID uint32, address uint64) pages {
	const size = 8
	require(address%4 == 0, "the doorbell record at %#x is misaligned", address)
	if inUmem {
		return c.umemPages(umemID, address, size)
	}
	return pages{addresses: []uint64{address}, shift: prm.PageShift}
}
