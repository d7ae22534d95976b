package mlx5net

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

// This file keeps the device in step with its port, which a cable or the kernel's
// administrator may change.

// portSettings are the adapter's, as this driver last set or saw them.
type portSettings struct {
	mtu int
	mac packet.MAC
	// othersMTU is the last that somebody else chose. Stop puts it back.
	othersMTU int
}

func (d *device) startFollowing() (err error) {
	if d.watcher, err = d.adapter.WatchPort(d.follow); err != nil {
		return err
	}
	return d.follow()
}

func (d *device) follow() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	defer d.setup.Changed()
	var err error
	if d.adapter.SharesPort() && d.failure() == nil {
		if err = d.followInterface(); err != nil {
			d.setup.Log.Warn().Err(err).Msg("cannot follow the kernel's interface")
		}
	}
	return errors.Join(err, d.readLink())
}

func (d *device) readLink() error {
	link, err := d.adapter.Port().Link()
	state := ethdev.Link{Reason: "no carrier"}
	if failure := cmp.Or(d.failure(), err); failure != nil {
		state.Reason = failure.Error()
	} else if link.Up {
		state = ethdev.Link{Up: true, Mbps: link.Mbps}
	}
	d.Record(state, d.setup.Changed)
	return err
}

// followInterface takes a new MTU, and a new address unless the program chose its own.
func (d *device) followInterface() error {
	port := d.adapter.Port()
	mtu, _, err := port.MTU()
	if err != nil {
		return err
	}
	if mtu != d.port.mtu {
		usable := min(mtu, d.info.MaxMTU)
		if err := d.fitRings(usable); err != nil {
			return err
		}
		d.info.MTU, d.port.mtu, d.port.othersMTU = usable, mtu, mtu
	}
	mac, err := port.MAC()
	if err != nil || mac == d.port.mac {
		return err
	}
	wanted := d.info.MAC
	if wanted == d.port.mac {
		wanted = mac
	}
	// Even the same address needs filtering again: the interface may no longer have it.
	if err := kit.Change(&d.info.MAC, wanted, d.filter); err != nil {
		return fmt.Errorf("taking address %v: %w", wanted, err)
	}
	d.port.mac = mac
	return nil
}

func (d *device) Link() ethdev.Link {
	if err := d.failure(); err != nil {
		return ethdev.Link{Reason: err.Error()}
	}
	return d.LinkState.Link()
}

// fail takes the port down for good. Any goroutine may call it.
func (d *device) fail(err error) {
	if !errors.Is(err, errStopped) {
		d.Fail(err, &d.setup)
	}
}

// failure is nil while the port can work. Any goroutine may call it.
func (d *device) failure() error {
	if err := d.Fault(); err != nil {
		return err
	}
	return d.adapter.Err()
}
