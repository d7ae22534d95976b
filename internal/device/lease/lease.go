// Package lease is the life cycle of a device whose queues are leased. Closing
// stops the device at once, and frees it when the last lease has ended, so that
// a queue in the middle of a burst stays safe.
package lease

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/eal"
)

// Life is the state of one device. The device's own lock guards it.
type Life struct {
	attachment *eal.Attachment
	free       func() error // nil unless the driver holds something
	closed     bool
	leases     int
}

// Attach has the runtime close device, and claims a name unless that is empty.
func (l *Life) Attach(rt *eal.Runtime, claim string, device io.Closer) (err error) {
	l.attachment, err = rt.Attach(claim, device)
	return err
}

// AttachNumbered is Attach under the driver's name and the first free number from n on.
func (l *Life) AttachNumbered(rt *eal.Runtime, driver string, n int, device io.Closer) (name string, err error) {
	for ; ; n++ {
		name = fmt.Sprint(driver, n)
		if err = l.Attach(rt, name, device); err == nil || errors.Is(err, eal.ErrClosed) {
			return name, err
		}
	}
}

// ID returns the attached device's number.
func (l *Life) ID() int { return l.attachment.ID() }

// Opened records that the driver has opened the device. Free is called once, after
// Close, when no lease is left.
func (l *Life) Opened(free func() error) { l.free = free }

// Closed reports whether Close has been called.
func (l *Life) Closed() bool { return l.closed }

// Take begins a lease.
func (l *Life) Take() { l.leases++ }

// Release ends a lease. Nobody is waiting for the result, so it logs a failure.
func (l *Life) Release(log *zerolog.Logger) {
	l.leases--
	if err := l.freeIfUnused(); err != nil {
		log.Error().Err(err).Msg("closing the device after its last queue")
	}
}

// Close calls stop if the device is open, and gives up its name. A second call does nothing.
func (l *Life) Close(stop func() error) error {
	if l.closed {
		return nil
	}
	l.closed = true
	if l.attachment != nil {
		defer l.attachment.Detach()
	}
	if l.free == nil {
		return nil
	}
	return errors.Join(stop(), l.freeIfUnused())
}

func (l *Life) freeIfUnused() error {
	if !l.closed || l.leases > 0 {
		return nil
	}
	free := l.free
	l.free = nil
	return free()
}

// Component returns the name under which a driver logs, such as "pmd.net.memif".
func Component(driver string) string { return "pmd." + strings.Replace(driver, "_", ".", 1) }
