package selftest

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/tool/frontend"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/vdpa"
)

var vdpaSuite = suite[*servedDevice]{classVDPA, openVDPA, []check[*servedDevice]{
	{"rings", withGuest(checkRings)},
	{"frames", withGuest(checkKicks)},
	{"host-notifier", withGuest(checkNotifier)},
}}

// servedDevice is a vDPA device and its socket.
type servedDevice struct {
	*vdpa.Device
	socket string
}

// tempDir is a directory that closing removes.
type tempDir string

func (d tempDir) Close() error { return os.RemoveAll(string(d)) }

func openVDPA(s *step, rt *eal.Runtime) (*servedDevice, error) {
	if err := s.leaveAlone(s.target); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "gopmd")
	if err != nil {
		return nil, err
	}
	// Attached before the device, it is closed after it.
	if _, err := rt.Attach("", tempDir(dir)); err != nil {
		return nil, errors.Join(err, tempDir(dir).Close())
	}
	name, config := s.target.text(classVDPA), vdpa.Config{Socket: filepath.Join(dir, "vdpa")}
	var d *vdpa.Device
	err = errors.ErrUnsupported
	if s.target.Path == pathUverbs && name == s.target.name {
		d, err = vdpa.Open(rt, name+",host_notifier=1", config)
	}
	if errors.Is(err, errors.ErrUnsupported) {
		d, err = vdpa.Open(rt, name, config)
	}
	if err != nil {
		return nil, err
	}
	s.note("driver %s, features %#x, %d pairs of rings", d.Driver(), d.Capabilities().Features, d.Capabilities().MaxQueues)
	return &servedDevice{d, config.Socket}, nil
}

// withGuest runs a check between starting a guest's rings and stopping them.
func withGuest(check func(*step, *frontend.Guest) error) func(*step, *servedDevice) error {
	return func(s *step, d *servedDevice) error {
		guest, err := frontend.Connect(d.socket)
		if err != nil {
			return errors.Join(err, d.Err())
		}
		if err = d.Err(); err == nil {
			err = check(s, guest)
		}
		if err == nil {
			err = errors.Join(d.Err(), guest.Stop())
		}
		return errors.Join(err, guest.Close())
	}
}

func checkRings(_ *step, guest *frontend.Guest) error {
	guest.Offer(frontend.Rx, nil)
	return guest.StartLog()
}

// checkKicks sends one broadcast. Only a loopback plug brings it back.
func checkKicks(s *step, guest *frontend.Guest) error {
	if !s.Loopback {
		return skip("needs --loopback")
	}
	if err := guest.StartLog(); err != nil {
		return err
	}
	guest.Interrupted(frontend.Tx) // by the ring's start
	guest.Offer(frontend.Rx, nil)
	guest.Offer(frontend.Tx, probe{}.frame(packet.MAC{2}, packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, 0, pattern(1, 100)))
	err := s.await("the frame to be sent, with an interrupt", func() (bool, error) { return guest.Idle(frontend.Tx) && guest.Interrupted(frontend.Tx), nil })
	if err != nil || s.peer(s.target) != s.target {
		return err
	}
	return s.await("a frame to arrive, in a page that the dirty log marks", func() (bool, error) {
		if !guest.Idle(frontend.Rx) {
			return false, nil
		}
		_, logged := guest.Received()
		return logged, nil
	})
}

func checkNotifier(s *step, guest *frontend.Guest) error {
	if !guest.OffersNotifiers() {
		return skip("the device has none, or is not bound to mlx5_core")
	}
	for range 2 {
		if _, err := guest.TakeNotifier(); err != nil {
			return err
		}
	}
	if s.Loopback {
		return checkKicks(s, guest)
	}
	guest.Offer(frontend.Rx, nil)
	s.note("the doorbell was mapped and written to; only --loopback shows that it rings")
	return nil
}
