package mlx5

import (
	"cmp"
	"errors"
	"io"
	"math/bits"
	"slices"
	"sync"

	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// maxLogPage is the largest page of a key.
const maxLogPage = 30

// extent is memory that is contiguous to the process and to the adapter.
type extent struct{ addr, iova, length uint64 }

// regionMap follows the runtime's memory, which is already mapped for DMA. It is
// a hugepage.Mapper.
type regionMap struct {
	mu      sync.Mutex
	regions []extent // by address
}

func (v *vfioBackend) watchMemory() error {
	detach, err := v.rt.Memory().Attach(&v.regions)
	if err == nil {
		v.release.Push(CloserFunc(detach))
	}
	return err
}

// search returns the first region that ends after addr.
func (m *regionMap) search(addr uint64) int {
	i, _ := slices.BinarySearchFunc(m.regions, addr, func(e extent, addr uint64) int { return cmp.Compare(e.addr+e.length-1, addr) })
	return i
}

func (m *regionMap) MapDMA(r hugepage.Region) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := extent{AddressOf(r.Bytes), r.IOVA, uint64(len(r.Bytes))}
	m.regions = slices.Insert(m.regions, m.search(e.addr), e)
	return nil
}

func (m *regionMap) UnmapDMA(r hugepage.Region) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := m.search(AddressOf(r.Bytes))
	m.regions = slices.Delete(m.regions, i, i+1)
	return nil
}

// resolve returns the pieces of memory, or nil unless it is all the runtime's.
func (m *regionMap) resolve(memory []byte) (pieces []extent) {
	m.mu.Lock()
	defer m.mu.Unlock()
	addr, end := AddressOf(memory), AddressOf(memory)+uint64(len(memory))
	for i := m.search(addr); addr < end; i++ {
		if i == len(m.regions) || m.regions[i].addr > addr {
			return nil
		}
		r := m.regions[i]
		length := min(end, r.addr+r.length) - addr
		pieces = append(pieces, extent{addr, r.iova + addr - r.addr, length})
		addr += length
	}
	return pieces
}

// reach makes memory reachable by DMA, until undo is closed.
func (v *vfioBackend) reach(memory []byte, access Access) (pieces []extent, undo Closers, err error) {
	if pieces = v.regions.resolve(memory); pieces != nil {
		return pieces, nil, nil
	}
	permission := vfio.ReadOnly
	if access.writes() {
		permission = vfio.ReadWrite
	}
	mapping, err := v.device.MapMemory(memory, permission)
	if err != nil {
		return nil, nil, err
	}
	return []extent{{AddressOf(memory), mapping.IOVA(), uint64(len(memory))}}, Closers{mapping}, nil
}

// largestPage returns the page size, as a shift, that translates pieces with the
// fewest entries if their first byte has address addr. An address keeps its offset
// in the page, and the translation can change only between pages.
func largestPage(pieces []extent, addr uint64) uint32 {
	misaligned := uint64(1) << maxLogPage
	for i, p := range pieces {
		misaligned |= addr - p.iova
		if i > 0 && pieces[i-1].iova+pieces[i-1].length != p.iova {
			misaligned |= addr
		}
		addr += p.length
	}
	return uint32(bits.TrailingZeros64(misaligned))
}

// listPages writes the address of each page that pieces touch.
func listPages(list []byte, pieces []extent, addr uint64, shift uint32, access Access) {
	permission := uint64(prm.MTTRead)
	if access.writes() {
		permission |= prm.MTTWrite
	}
	entries, first := prm.Array[prm.BE64](list), addr>>shift
	for _, p := range pieces {
		for page := addr >> shift; page <= (addr+p.length-1)>>shift; page++ {
			entries[page-first].Set((p.iova + page<<shift - addr) | permission)
		}
		addr += p.length
	}
}

// registration is a key or umem, with the mapping that was made for it, if any.
type registration struct {
	object  io.Closer
	number  uint32
	mapping Closers
}

func (r *registration) Number() uint32 { return r.number }

// Close unmaps even if firmware keeps the object: the owner is about to reuse
// the memory, and a fault is better than a stray write.
func (r *registration) Close() error { return errors.Join(r.object.Close(), r.mapping.Close()) }

// registerUmem lists the host's pages, which is what queues and keys then declare.
func (v *vfioBackend) registerUmem(memory []byte, access Access) (_ Resource, err error) {
	pieces, undo, err := v.reach(memory, access)
	if err != nil {
		return nil, err
	}
	defer undo.CloseIfFailed(&err)
	addr, shift := AddressOf(memory), log2(v.tuning.PageSize)
	pages := pagesSpanned(addr, uint64(len(memory)), shift)
	in := prm.CreateUmemIn.Command(prm.OpCreateUmem, pages*8)
	umem := in[prm.CreateUmemContext.Offset:]
	prm.UmemLogPageSize.Set(umem, shift-prm.PageShift)
	prm.UmemPageOffset.Set(umem, uint32(addr&(1<<shift-1)))
	prm.UmemNumOfMTT.Set(umem, uint64(pages))
	listPages(prm.UmemList.In(umem), pieces, addr, shift, access)
	object, err := v.create(in, prm.Out.New())
	if err != nil {
		return nil, err
	}
	return &registration{object, object.Number(), undo}, nil
}

func (v *vfioBackend) registerMR(pd Resource, memory []byte, addr uint64, access Access, use KeyUse) (_ Resource, err error) {
	pieces, undo, err := v.reach(memory, access)
	if err != nil {
		return nil, err
	}
	defer undo.CloseIfFailed(&err)
	length, shift := uint64(len(memory)), largestPage(pieces, addr)
	octwords := (pagesSpanned(addr, length, shift) + 1) / 2
	in, _ := v.encodeKey(keyCommand{
		pd: pd.Number(), mode: prm.AccessModeMTT, logPageSize: shift, addr: addr, length: length,
		octwords: octwords, listed: octwords, access: access, use: use,
	})
	prm.CreateMkeyPageAccess.Set(in, true)
	listPages(prm.CreateMkeyList.In(in), pieces, addr, shift, access)
	key, err := createKey(v, in)
	if err != nil {
		return nil, err
	}
	return &registration{key, key.Value, undo}, nil
}
