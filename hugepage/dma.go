package hugepage

import (
	"errors"
	"fmt"
	"slices"
)

// Region is page-aligned memory that is contiguous both to the process and to
// a device. It is valid from MapDMA until UnmapDMA returns.
type Region struct {
	Bytes  []byte
	IOVA   uint64
	FD     int   // the file behind Bytes, which the Memory still owns
	Offset int64 // of Bytes in that file
}

// Mapper makes memory reachable by a device, as an IOMMU does. Its methods are
// called one at a time with the [Memory] locked, so they must not call Alloc,
// Attach, Close, Free or detach. UnmapDMA gets exactly the regions that MapDMA
// accepted; if it fails, that memory stays mapped and Close tries again.
//
// The interface will not gain methods.
type Mapper interface {
	MapDMA(Region) error
	UnmapDMA(Region) error
}

// attachment gives each Attach an identity, as a Mapper may not be comparable.
type attachment struct{ Mapper }

type mapping struct {
	owner  *attachment
	region Region
}

// Attach has mapper map all present memory, or none if it fails. From then on
// it maps new memory before Alloc returns, and unmaps memory before it is
// released. detach unmaps the rest and ends the calls, even if it reports an
// error; a second call does nothing.
//
// Each Memory chooses its IOVAs alone, so two cannot share an IOMMU domain.
func (m *Memory) Attach(mapper Mapper) (detach func() error, err error) {
	if mapper == nil {
		return nil, errors.New("hugepage: Attach needs a Mapper, not nil")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil, prefixed(ErrClosed)
	}
	a := &attachment{mapper}
	for _, s := range m.segments {
		if s.retired {
			continue
		}
		if err := s.mapDMA(a); err != nil {
			return nil, prefixed(errors.Join(err, m.detach(a)))
		}
	}
	m.mappers = append(m.mappers, a)
	return func() error {
		m.mu.Lock()
		defer m.mu.Unlock()
		return prefixed(m.detach(a))
	}, nil
}

func (m *Memory) detach(a *attachment) error {
	m.mappers = slices.DeleteFunc(m.mappers, func(other *attachment) bool { return other == a })
	var errs []error
	for _, s := range m.segments {
		errs = append(errs, s.unmapDMA(a))
		s.mappings = slices.DeleteFunc(s.mappings, func(failed mapping) bool { return failed.owner == a })
	}
	return errors.Join(errs...)
}

func (m *Memory) assignIOVA(s *segment) error {
	if m.cfg.IOVA == IOVAPhysical {
		return s.fix()
	}
	var ok bool
	if s.iova, ok = m.iovas.take(uint64(s.size), uint64(s.align), 0); !ok {
		return fmt.Errorf("%w: the %v of I/O address space have no hole of %v: free some blocks",
			ErrNoMemory, byteCount(endIOVA-firstIOVA), byteCount(s.size))
	}
	return nil
}

func (s *segment) iovaAt(offset int) uint64 {
	if s.physical == nil {
		return s.iova + uint64(offset)
	}
	return s.physical[offset/s.pageSize] + uint64(offset%s.pageSize)
}

// mapDMA records what it mapped, for the caller to undo if it fails part way.
func (s *segment) mapDMA(a *attachment) error {
	step := s.size
	if s.physical != nil {
		step = s.pageSize
	}
	for at := 0; at < s.size; at += step {
		r := Region{Bytes: s.bytes[at : at+step : at+step], IOVA: s.iovaAt(at), FD: s.fd, Offset: int64(at)}
		if err := a.MapDMA(r); err != nil {
			return fmt.Errorf("mapping %v for DMA at %#x: %w", byteCount(step), r.IOVA, err)
		}
		s.mappings = append(s.mappings, mapping{a, r})
	}
	return nil
}

// unmapDMA undoes the mappings of a, or of everyone if a is nil, and keeps
// those that fail on record.
func (s *segment) unmapDMA(a *attachment) error {
	var errs []error
	var kept []mapping
	for _, mapped := range s.mappings {
		if a != nil && mapped.owner != a {
			kept = append(kept, mapped)
		} else if err := mapped.owner.UnmapDMA(mapped.region); err != nil {
			kept = append(kept, mapped)
			errs = append(errs, fmt.Errorf("unmapping DMA at %#x: %w", mapped.region.IOVA, err))
		}
	}
	s.mappings = kept
	return errors.Join(errs...)
}
