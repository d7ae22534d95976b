package afxdp

import "github.com/gopmd/gopmd/mbuf"

// landed replaces the address of a descriptor that the kernel has completed.
const landed = ^uint64(0)

// flights holds the packets that the kernel may still read, by their index in
// the transmit ring.
//
// A completion names only an address, may come out of order, and clones share
// addresses. So it is put down to the oldest descriptor with that address: if it
// was meant for a later one, that one's packet still holds the same bytes.
// Packets are freed in order, which keeps a chain until all its pieces have landed.
type flights struct {
	addrs      []uint64
	bufs       []mbuf.Buf // zero but at a packet's last descriptor
	lengths    []uint32   // of packets that have not been dropped; likewise
	mask       uint32
	head, tail uint32
	oldest     uint32 // no descriptor before it is still out
}

func newFlights(size int) flights {
	return flights{addrs: make([]uint64, size), bufs: make([]mbuf.Buf, size), lengths: make([]uint32, size), mask: uint32(size - 1)}
}

func (f *flights) room() int { return len(f.addrs) - int(f.tail-f.head) }

func (f *flights) depart(addr uint64, b mbuf.Buf, length int) {
	i := f.tail & f.mask
	f.addrs[i], f.bufs[i], f.lengths[i] = addr, b, uint32(length)
	f.tail++
}

// land records a completion and returns its index, or tail if nothing has that address.
func (f *flights) land(addr uint64) uint32 {
	i := f.oldest
	for i != f.tail && f.addrs[i&f.mask] != addr {
		i++
	}
	if i != f.tail {
		f.addrs[i&f.mask] = landed
	}
	for f.oldest != f.tail && f.addrs[f.oldest&f.mask] == landed {
		f.oldest++
	}
	return i
}

// withdraw returns the packet that ends at index, if any, for the caller to free.
func (f *flights) withdraw(index uint32) (b mbuf.Buf) {
	b, f.bufs[index&f.mask] = f.bufs[index&f.mask], b
	return b
}

func (f *flights) freeLanded(cache *mbuf.Cache) {
	for f.head != f.oldest {
		run := f.bufs[f.head&f.mask:]
		run = run[:min(len(run), int(f.oldest-f.head))]
		cache.Free(run...)
		clear(run)
		f.head += uint32(len(run))
	}
}
