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
	return p.configure(func() error {
		if mtu == p.info.MTU {
			return nil
		}
		if mtu < minMTU || mtu > p.info.MaxMTU {
			return fmt.Errorf("MTU %d: choose %d to %d", mtu, minMTU, p.info.MaxMTU)
		}
		if d, ok := p.device.(MTUSetter); ok {
			return d.SetMTU(mtu)
		}
		return p.unsupported("change its MTU")
	})
}

// SetMAC changes the port's own address.
func (p *Port) SetMAC(mac packet.MAC) error { return p.named(p.setMAC(mac)) }

func (p *Port) setMAC(mac packet.MAC) error {
	return p.configure(func() error {
		if mac == (packet.MAC{}) || mac[0]&1 != 0 {
			return fmt.Errorf("%v cannot be a port's address: use a unicast one, such as 02:00:00:00:00:01", mac)
		}
		if d, ok := p.device.(MACSetter); ok {
			return d.SetMAC(mac)
		}
		return p.unsupported("change its address")
	})
}

// SetPromiscuous says whether to receive frames addressed to other hosts. A
// device without an address filter always does.
func (p *Port) SetPromiscuous(on bool) error {
	return p.named(p.configure(func() error {
		if d, ok := p.device.(PromiscuousSetter); ok {
			return d.SetPromiscuous(on)
		}
		if on {
			return nil
		}
		return p.unsupported("filter by address")
	}))
}

// configure calls change on an open port, and then reads what it changed.
func (p *Port) configure(change func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Closed() {
		return ErrClosed
	}
	defer p.refresh()
	return change()
}

func (p *Port) unsupported(action string) error {
	return fmt.Errorf("%s cannot %s: %w", p.driver, action, errors.ErrUnsupported)
}
