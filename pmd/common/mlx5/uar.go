package mlx5

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// UAR is a page of doorbells. Queues on different goroutines may share one, but
// ring faster with one each. Close it after them.
type UAR struct {
	Resource
	page barrier.Region
	// halves keeps a doorbell in one piece where it takes two stores.
	halves sync.Mutex
}

// NewUAR allocates a page of doorbells.
func (d *Device) NewUAR() (*UAR, error) {
	resource, page, err := d.backend.allocUAR()
	if err != nil {
		return nil, fmt.Errorf("allocating doorbells: %w", err)
	}
	return &UAR{Resource: resource, page: page}, nil
}

// Ring writes a doorbell, after all earlier stores. Both back ends map the page
// uncached, so as in DPDK no fence follows.
func (u *UAR) Ring(offset int, v uint64) {
	if barrier.HasMMIO64 {
		barrier.WCStart()
		u.page.WriteRelaxed64(offset, v)
		return
	}
	u.halves.Lock()
	u.page.Doorbell32(offset, uint32(v>>32))
	u.page.Doorbell32(offset+4, uint32(v))
	u.halves.Unlock()
}

// VAR is the doorbell of virtio queues, which name it by its Number.
type VAR struct {
	Resource
	page barrier.Region
	at   int // the doorbell's place in a page of more than 4 KiB
}

// NewVAR allocates a virtio doorbell.
func (d *Device) NewVAR() (*VAR, error) {
	mapper, ok := d.backend.(doorbellMapper)
	if !ok || d.caps.Virtio == nil {
		return nil, fmt.Errorf("virtio doorbells: %w by this function", errors.ErrUnsupported)
	}
	resource, page, at, err := mapper.allocVAR()
	if err != nil {
		return nil, fmt.Errorf("allocating a virtio doorbell: %w", err)
	}
	return &VAR{resource, page, at}, nil
}

// File returns where another process can map a page that starts with the doorbell.
// The descriptor stays the device's, and gives all that the device can do.
func (v *VAR) File() (fd int, offset uint64, err error) {
	r, ok := v.Resource.(*devxResource)
	switch {
	case !ok:
		return -1, 0, fmt.Errorf("sharing a doorbell is %w over vfio-pci: bind the function to mlx5_core", errors.ErrUnsupported)
	case v.at != 0:
		return -1, 0, fmt.Errorf("sharing a doorbell is %w where it does not start a page: use a kernel with 4 KiB pages", errors.ErrUnsupported)
	}
	return r.backend.verbs.Fd(), r.offset, nil
}

// Kick tells the adapter that a virtio queue has new buffers.
func (v *VAR) Kick(queue uint32) { v.page.Doorbell32(v.at, queue) }

// Subscription turns events into a readable descriptor. Events that nobody has
// taken merge into one.
type Subscription struct {
	fd     eventfd.FD
	cancel io.Closer
}

// Subscribe reports one kind of event of an object, or of the function if object
// is nil. Close the result before the object.
func (d *Device) Subscribe(object Object, event prm.EventType) (*Subscription, error) {
	fd, err := eventfd.New()
	if err != nil {
		return nil, err
	}
	cancel, err := d.backend.subscribe(object, event, fd)
	if err != nil {
		fd.Close()
		return nil, fmt.Errorf("subscribing to event %#x: %w", event, err)
	}
	return &Subscription{fd, cancel}, nil
}

// Fd returns a descriptor that is readable while an event is pending.
func (s *Subscription) Fd() int { return int(s.fd) }

// Take clears a pending event, and reports whether there was one.
func (s *Subscription) Take() bool { return s.fd.Clear() }

// Close ends the subscription. A second call does nothing.
func (s *Subscription) Close() error {
	cancel := s.cancel
	if cancel == nil {
		return nil
	}
	s.cancel = nil
	defer s.fd.Close()
	return cancel.Close()
}
