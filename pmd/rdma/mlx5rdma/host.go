package mlx5rdma

import (
	"fmt"
	"net/netip"
	"sync"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
)

// hosts are those of a runtime, by PCI address.
type hosts struct {
	mu   sync.Mutex
	open map[string]*host
}

// host is a function's presence on an IP network. Over VFIO it stands in for the
// kernel, and the function's devices share it.
type host struct {
	all      *hosts
	function string
	users    int // guarded by all.mu

	hca    *mlx5.Device
	source *mlx5.Source
	mac    packet.MAC
	arp    *arpAgent // nil if that is somebody else's job
	parts  mlx5.Closers
}

func joinHost(rt *eal.Runtime, o Options, addr netip.Addr) (_ *host, err error) {
	all := eal.Shared[hosts](rt)
	all.mu.Lock()
	defer all.mu.Unlock()
	if h := all.open[o.Address]; h != nil {
		if addr.IsValid() && addr != h.source.IP || o.NoARP != (h.arp == nil) {
			return nil, fmt.Errorf("it is already open as %v with arp=%t: over VFIO, open it again with those", h.source.IP, h.arp != nil)
		}
		h.users++
		return h, nil
	}
	h := &host{all: all, function: o.Address, users: 1}
	defer h.parts.CloseIfFailed(&err)
	if h.hca, err = mlx5.Open(rt, o.Address, mlx5.ClassRDMA); err != nil {
		return nil, err
	}
	h.parts.Push(h.hca)
	if h.source, err = h.hca.OpenSource(addr); err != nil {
		return nil, err
	}
	if h.parts.Push(h.source); h.hca.SharesPort() {
		return h, nil
	}
	if err := h.standAlone(rt, o.NoARP); err != nil {
		return nil, err
	}
	if all.open == nil {
		all.open = map[string]*host{}
	}
	all.open[o.Address] = h
	return h, nil
}

func (h *host) standAlone(rt *eal.Runtime, noARP bool) (err error) {
	if h.mac, err = h.hca.Port().MAC(); err != nil {
		return err
	}
	if err := h.hca.Port().SetUp(true); err != nil || noARP {
		return err
	}
	claim, err := mlx5.Open(rt, h.function, mlx5.ClassARP)
	if err != nil {
		return err
	}
	h.parts.Push(claim)
	if h.arp, err = startARP(h, &h.parts); err != nil {
		return fmt.Errorf("making queues for ARP: %w", err)
	}
	return nil
}

// resolve returns the MAC address to which frames for a peer go.
func (h *host) resolve(peer netip.Addr, nextHop packet.MAC) (packet.MAC, error) {
	switch {
	case peer == h.source.IP && !h.hca.SharesPort():
		return h.mac, nil
	case peer != h.source.IP && nextHop != packet.MAC{}:
		return nextHop, nil
	case h.hca.SharesPort():
		return h.hca.KernelNextHop(h.source, peer)
	case h.arp == nil:
		return packet.MAC{}, fmt.Errorf("with arp=0, the way to %v is unknown: give next_hop", peer)
	}
	return h.arp.resolve(peer)
}

func (h *host) Close() error {
	h.all.mu.Lock()
	defer h.all.mu.Unlock()
	if h.users--; h.users > 0 {
		return nil
	}
	delete(h.all.open, h.function)
	return h.parts.Close()
}
