package ethdev

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/packet"
)

// SetMTU changes the MTU. Here and in the other setters, the error wraps
// [errors.ErrUnsupported] if the driver cannot do it.
func (p *Port) SetMTU(mtu int) error { return p.named(p.setMTU(mtu)) }

func (p *Port) setMTU(mtu int) error {
	return p.keep(func() error { return p.applyMTU(mtu) })
}

func (p *Port) applyMTU(mtu int) error {
	if p.running() {
		p.refresh() // an outside change may not have been followed yet
	}
	switch d, ok := p.device.(MTUSetter); {
	case mtu == p.info.MTU && !ok:
		return nil
	case mtu != p.info.MTU && (mtu < minMTU || mtu > p.info.MaxMTU):
		return fmt.Errorf("MTU %d: choose %d to %d", mtu, minMTU, p.info.MaxMTU)
	case !ok && p.device != nil:
		return p.unsupported("change its MTU")
	case !p.running():
		p.info.MTU = mtu
		return nil
	case mtu == p.info.MTU:
		// Even the driver may not have heard yet, so it is told; but it need not be able.
		if err := d.SetMTU(mtu); p.device.Info().MTU != mtu {
			return err
		}
		return nil
	default:
		return d.SetMTU(mtu)
	}
}

// SetMAC changes the port's own address.
func (p *Port) SetMAC(mac packet.MAC) error { return p.named(p.setMAC(mac)) }

func (p *Port) setMAC(mac packet.MAC) error {
	return p.keep(func() error { return p.applyMAC(mac) })
}

func (p *Port) applyMAC(mac packet.MAC) error {
	switch d, ok := p.device.(MACSetter); {
	case mac == (packet.MAC{}) || mac.IsMulticast():
		return fmt.Errorf("%v cannot be a port's address: use a unicast one, such as 02:00:00:00:00:01", mac)
	case !ok && p.device != nil:
		return p.unsupported("change its address")
	case !p.running():
		p.info.MAC = mac
		return nil
	default:
		return d.SetMAC(mac)
	}
}

// configure calls change on a running port, and then reads what it changed.
func (p *Port) configure(change func() error) error {
	return p.keep(func() error {
		if p.stopped.Load() {
			return ErrStopped
		}
		return change()
	})
}

// keep is configure for a change that a stopped port can keep until it starts.
func (p *Port) keep(change func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Closed() {
		return ErrClosed
	}
	err := change()
	if p.running() {
		p.refresh()
	}
	if len(p.watchers) > 0 {
		p.announce(p.link())
	}
	return err
}

func (p *Port) unsupported(action string) error {
	return fmt.Errorf("%s cannot %s: %w", p.driver, action, errors.ErrUnsupported)
}
