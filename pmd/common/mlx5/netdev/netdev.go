// Package netdev controls the port of a ConnectX function that stays with
// mlx5_core, through the kernel's network interface.
package netdev

import (
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/internal/netif"
)

// port asks for no privilege that a call does not need: CAP_NET_ADMIN only where
// the MTU or the state really changes.
type port struct {
	sysfs mlx5.Port

	mu     sync.Mutex
	netdev *netif.Interface
	// socket receives nothing. The filter is its memberships, which the kernel
	// counts apart from other users', and drops even if this process is killed.
	socket  int
	members map[unix.PacketMreq]bool
}

// Open is the argument for mlx5.Device.ControlNetdev.
func Open(name string, sysfs mlx5.Port) (mlx5.Netdev, error) {
	mac, err := sysfs.MAC()
	if err != nil {
		return nil, err
	}
	netdev, err := netif.Open(name)
	if err != nil {
		return nil, err
	}
	p := &port{sysfs: sysfs, netdev: netdev, members: map[unix.PacketMreq]bool{}}
	if netdev.Info().MAC != mac {
		err = fmt.Errorf("interface %q of this network namespace is not the adapter's: run in the namespace that /sys shows", name)
	} else {
		p.socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		err = netdev.Error("opening a packet socket", err, netif.NetRaw)
	}
	if err != nil {
		netdev.Close()
		return nil, err
	}
	return p, nil
}

func (p *port) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.netdev.Close()
	socket := p.socket
	p.socket = -1
	return unix.Close(socket)
}

func (p *port) OnChange(changed func()) { p.netdev.OnChange(changed) }

func (p *port) MAC() (packet.MAC, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.netdev.Info().MAC, nil
}

func (p *port) MTU() (current, largest int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	info := p.netdev.Info()
	return info.MTU, info.MaxMTU, nil
}

func (p *port) SetMTU(mtu int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.netdev.Info().MTU == mtu {
		return nil
	}
	return p.netdev.SetMTU(mtu)
}

func (p *port) Link() (mlx5.Link, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.netdev.Link().Up {
		return mlx5.Link{}, p.netdev.Err()
	}
	link, _ := p.sysfs.Link() // for the speed, which a renamed interface leaves unknown
	return mlx5.Link{Up: true, Mbps: link.Mbps}, nil
}

func (p *port) SetUp(up bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.netdev.IsUp() == up:
		return nil
	case up:
		return p.netdev.SetUp()
	}
	return p.netdev.SetDown()
}

// SetFilter adds before it drops, so that no frame that both filters pass is lost.
func (p *port) SetFilter(filter mlx5.Filter) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	wanted := p.memberships(filter)
	for member := range wanted {
		if !p.members[member] {
			if err := p.change(unix.PACKET_ADD_MEMBERSHIP, member); err != nil {
				return err
			}
			p.members[member] = true
		}
	}
	for member := range p.members {
		if !wanted[member] {
			if err := p.change(unix.PACKET_DROP_MEMBERSHIP, member); err != nil {
				return err
			}
			delete(p.members, member)
		}
	}
	return nil
}

func (p *port) change(option int, member unix.PacketMreq) error {
	return p.netdev.Error("changing its address filter", unix.SetsockoptPacketMreq(p.socket, unix.SOL_PACKET, option, &member))
}

func (p *port) memberships(filter mlx5.Filter) map[unix.PacketMreq]bool {
	all := map[unix.PacketMreq]bool{}
	add := func(kind uint16, address []byte) {
		member := unix.PacketMreq{Ifindex: int32(p.netdev.Index), Type: kind, Alen: uint16(len(address))}
		copy(member.Address[:], address)
		all[member] = true
	}
	if filter.Promiscuous {
		add(unix.PACKET_MR_PROMISC, nil)
	}
	if filter.AllMulticast {
		add(unix.PACKET_MR_ALLMULTI, nil)
	}
	own := p.netdev.Info().MAC
	for _, mac := range filter.Unicast {
		if mac != own {
			add(unix.PACKET_MR_UNICAST, mac[:])
		}
	}
	for _, mac := range filter.Multicast {
		add(unix.PACKET_MR_MULTICAST, mac[:])
	}
	return all
}
