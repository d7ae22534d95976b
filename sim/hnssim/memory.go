package hnssim

import (
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sim/roce"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
)

// region is registered memory. Its key is its handle, above eight bits.
type region uverbs.RegMR

const keyShift = 8

func (c *context) register(r *uverbs.Request) error {
	const writes = uverbs.AccessRemoteWrite | uverbs.AccessRemoteAtomic
	m, pageSize := in[uverbs.RegMR](r), uint64(unix.Getpagesize())
	if !c.hasPD(m.PD) || m.Length == 0 || m.Start+m.Length < m.Start || m.Start%pageSize != m.IOVA%pageSize ||
		m.Access&writes != 0 && m.Access&uverbs.AccessLocalWrite == 0 {
		return unix.EINVAL
	}
	if !isMapped(m.Start, m.Length) {
		return unix.EFAULT
	}
	mr := c.newHandle()
	c.mrs[mr] = (*region)(&m)
	c.pds[m.PD]++
	answer(r, uverbs.AttrCoreOut, uverbs.MR{Handle: mr, LKey: uint32(mr) << keyShift, RKey: uint32(mr) << keyShift})
	return nil
}

func (c *context) deregister(r *uverbs.Request) error {
	mr := in[uverbs.Handle](r)
	if c.mrs[mr] == nil {
		return unix.EINVAL
	}
	c.pds[c.mrs[mr].PD]--
	delete(c.mrs, mr)
	return nil
}

func (qp *queuePair) Permits(s roce.Span, access roce.Access) bool {
	m := qp.context.mrs[uverbs.Handle(s.Key>>keyShift)]
	return m != nil && uint8(s.Key) == 0 && m.PD == qp.pd && roce.Access(m.Access)&access == access &&
		s.Addr-m.IOVA <= m.Length && uint64(s.Len) <= m.Length-(s.Addr-m.IOVA)
}

// virtual translates a permitted span.
func (qp *queuePair) virtual(s roce.Span) uint64 {
	m := qp.context.mrs[uverbs.Handle(s.Key>>keyShift)]
	return m.Start + s.Addr - m.IOVA
}

func (qp *queuePair) ReadMemory(s roce.Span, p []byte) bool  { return dmaRead(qp.virtual(s), p) }
func (qp *queuePair) WriteMemory(s roce.Span, p []byte) bool { return dmaWrite(qp.virtual(s), p) }

func (qp *queuePair) Modify(s roce.Span, change func(uint64) uint64) (uint64, bool) {
	return dmaModify(qp.virtual(s), change)
}

// page is device memory that a provider maps.
type page struct {
	fd    int
	bytes []byte
}

func newPage(size int) (*page, error) {
	fd, err := unix.MemfdCreate("hnssim", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	p := &page{fd: fd}
	if err = unix.Ftruncate(fd, int64(size)); err == nil {
		p.bytes, err = unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

// close leaves the provider's own mapping valid.
func (p *page) close() {
	if p != nil {
		_, _ = unix.Munmap(p.bytes), unix.Close(p.fd) // nothing is lost if they fail
	}
}
