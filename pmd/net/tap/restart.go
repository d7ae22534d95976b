package tap

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sys/netspace"
)

// SetLinkUp switches the carrier. Taking the interface down would cost it its routes
// and its IPv6 addresses.
func (d *device) SetLinkUp(up bool) error {
	carrier := 0
	if up {
		carrier = 1
	}
	switch err := unix.IoctlSetPointerInt(d.fds[0], unix.TUNSETCARRIER, carrier); {
	case errors.Is(err, unix.EINVAL): // before Linux 5.0
		return errors.ErrUnsupported
	case err != nil:
		return d.Error("switching its carrier", err)
	}
	d.noCarrier = !up
	d.Reread()
	return nil
}

// Restart keeps the first descriptor, and with it the interface and its addresses.
func (d *device) Restart(s ethdev.Setup) (err error) {
	if s.RxQueues > len(d.fds) {
		if err = d.beside(func(name string) error { return d.attachQueues(&name, s.RxQueues) }); d.noCarrier {
			err = errors.Join(err, d.SetLinkUp(false)) // attaching has turned it on
		}
	}
	for err == nil && len(d.fds) > s.RxQueues {
		last := len(d.fds) - 1
		err, d.fds = unix.Close(d.fds[last]), d.fds[:last]
	}
	if err == nil && s.Depth != d.depth {
		if err = d.SetQueueLen(s.Depth); err == nil {
			d.depth = s.Depth
		}
	}
	return err
}

// beside calls f with the tap's present name, in the namespace that it is now in.
func (d *device) beside(f func(name string) error) error {
	var request unix.Ifreq
	if unix.IoctlIfreq(d.fds[0], unix.TUNGETIFF, &request) != nil {
		return d.GoneError()
	}
	if request.Uint16()&unix.IFF_MULTI_QUEUE == 0 {
		return fmt.Errorf("interface %q: %w", request.Name(), errSingleQueue)
	}
	fd, err := unix.IoctlRetInt(d.fds[0], unix.TUNGETDEVNETNS)
	switch {
	case err != nil && d.Moved():
		return d.Error("finding the network namespace that it has moved to", err)
	case err != nil:
		return f(request.Name())
	}
	space := netspace.FromFD(fd)
	defer space.Close()
	return space.Do(func() error { return f(request.Name()) })
}
