package hugepage

import (
	"errors"
	"time"

	"github.com/gopmd/gopmd/internal/sys/pin"
)

// UsePhysical changes to [IOVAPhysical], which is possible while nothing is
// allocated. The runtime calls it for a device that has no IOMMU.
func (m *Memory) UsePhysical() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cfg.IOVA == IOVAPhysical {
		return nil
	}
	cfg := m.cfg
	cfg.IOVA = IOVAPhysical
	if err := cfg.validate(m.basePage); err != nil {
		return err
	}
	if err := checkPagemap(); err != nil {
		return err
	}
	if len(m.segments) > 0 {
		return errors.New("memory is already in use with other addresses: name the device at the start (-a, or Devices in eal.Config), or use --iova-mode=pa")
	}
	cfg.Policy = Require
	sizes, err := m.host.chooseSizes(cfg)
	if err == nil {
		m.cfg.IOVA, m.cfg.Policy, m.hugeSizes = cfg.IOVA, cfg.Policy, sizes
	}
	return err
}

// fix pins the segment's pages, and then reads their addresses.
func (s *segment) fix() (err error) {
	if s.pin, err = pin.New(s.bytes, s.fd); err == nil {
		s.physical, err = physicalAddresses(s.bytes, s.pageSize)
	}
	return err
}

// awaitUnpinned gives pages that were pinned until just now, perhaps by a process
// that this one replaces, a second to come back if l needs them.
func (m *Memory) awaitUnpinned(l layout) {
	if m.cfg.IOVA != IOVAPhysical {
		return
	}
	for start := time.Now(); m.host.shortage(l) != nil && time.Since(start) < time.Second; {
		time.Sleep(10 * time.Millisecond)
	}
}
