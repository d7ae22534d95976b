package mlx5

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// Source is an entry of the function's table of RoCEv2 addresses. Close it after
// the queue pairs that use it.
type Source struct {
	Index uint32
	IP    netip.Addr
	Closers
}

// OpenSource returns the entry for an IP address. Over VFIO it sets the first
// entry, which can have one user, and the zero address stands for a link-local
// one. Otherwise it finds the kernel's entry, by default the first of IPv4.
func (d *Device) OpenSource(ip netip.Addr) (*Source, error) {
	if !d.caps.General.Ethernet || prm.RoCECapVersions.Get(d.caps.Page(prm.CapTypeRoCE))>>prm.RoCEv2&1 == 0 {
		return nil, fmt.Errorf("RoCEv2: %w by this function: put its port in Ethernet mode, and enable RoCE in firmware", errors.ErrUnsupported)
	}
	if b, ok := d.backend.(*devx); ok {
		if err := b.refuseSwitchdev("RDMA"); err != nil {
			return nil, err
		}
		return b.findSource(ip)
	}
	mac, err := d.Port().MAC()
	if err != nil {
		return nil, err
	}
	if !ip.IsValid() { // as IPv4's link-local addresses run from 169.254.1.0 to 169.254.254.255
		ip = netip.AddrFrom4([4]byte{169, 254, 1 + mac[4]%254, mac[5]})
	}
	if !ip.Is4() || ip.IsUnspecified() || ip.IsMulticast() {
		return nil, fmt.Errorf("it cannot send from %v: over VFIO, give it a unicast IPv4 address", ip)
	}
	if err := d.Exec(sourceCommand(ip, mac), prm.Out.New()); err != nil {
		return nil, err
	}
	return &Source{IP: ip, Closers: Closers{CloserFunc(func() error {
		if err := d.Exec(prm.SetRoCEAddressIn.Command(prm.OpSetRoCEAddress, 0), prm.Out.New()); !errors.Is(err, ErrFailed) {
			return err
		}
		return nil
	})}}, nil
}

func sourceCommand(ip netip.Addr, mac packet.MAC) []byte {
	in := prm.SetRoCEAddressIn.Command(prm.OpSetRoCEAddress, 0)
	entry, gid := prm.SetRoCEAddressEntry.In(in), ip.As16()
	copy(prm.RoCEAddressIP.In(entry), gid[:])
	prm.RoCEAddressMAC.Set(entry, mac)
	prm.RoCEAddressVersion.Set(entry, prm.RoCEv2)
	return in
}

func (b *devx) findSource(want netip.Addr) (*Source, error) {
	port, err := b.verbs.QueryPort(localPort)
	if err != nil {
		return nil, err
	}
	for i := range int(port.GIDTableLen) {
		entry, err := b.verbs.QueryGID(localPort, i)
		if err != nil && !errors.Is(err, unix.ENODATA) {
			return nil, err
		}
		ip := netip.AddrFrom16(entry.GID).Unmap()
		if err == nil && entry.Type == uverbs.GIDTypeRoCEv2 && (ip == want || !want.IsValid() && ip.Is4()) {
			return &Source{Index: uint32(i), IP: ip}, nil
		}
	}
	return nil, errors.New("its network interface lacks the IP address to send from: add one with ip address add")
}

// KernelNextHop asks the kernel, which must share the port, where frames for a peer
// go. It finds that out for an address handle.
func (d *Device) KernelNextHop(from *Source, peer netip.Addr) (packet.MAC, error) {
	// mlx5_ib_create_ah_resp.
	type response struct {
		Length uint32
		MAC    packet.MAC
		_      [6]byte
	}
	b, out := d.backend.(*devx), uverbs.Blank[response]()
	attr := uverbs.AHAttr{GID: peer.As16(), SourceGID: uint8(from.Index), HopLimit: 64, Global: true, Port: localPort}
	ah, err := b.verbs.CreateAH(d.pd.(*devxResource).handle, attr, uverbs.Private{Out: out})
	if err != nil {
		return packet.MAC{}, fmt.Errorf("finding the way to %v: %w", peer, b.explain(err))
	}
	return uverbs.Decode[response](out).MAC, b.explain(b.verbs.DestroyAH(ah))
}

// setSourcePorts lets a queue pair choose its UDP source port, as Linux and rdma-core do.
func (v *vfioBackend) setSourcePorts() error {
	if !prm.CapRoCE.Get(v.general) {
		return nil
	}
	in, most := prm.In.Command(prm.OpQueryHCACap, 0), make([]byte, prm.Out.Size+prm.CapPageSize)
	prm.InOpMod.Set(in, prm.CapTypeRoCE.Maximum())
	if err := v.exec(in, most); err != nil {
		return err
	}
	page, err := queryPage(v.exec, prm.CapTypeRoCE)
	if err != nil || prm.RoCECapOwnSourcePort.Get(page) || !prm.RoCECapOwnSourcePort.Get(most[prm.Out.Size:]) {
		return err
	}
	prm.RoCECapOwnSourcePort.Set(page, true)
	return v.setPage(prm.CapTypeRoCE, page)
}

// setAtomicOrder has atomics return their results in the host's byte order, as
// Linux does.
func (v *vfioBackend) setAtomicOrder() error {
	if !prm.CapAtomic.Get(v.general) {
		return nil
	}
	page, err := queryPage(v.exec, prm.CapTypeAtomic)
	if err != nil || !prm.AtomicCapHostEndianness.Get(page) {
		return err
	}
	clear(page)
	prm.AtomicCapEndianness.Set(page, 1)
	return v.setPage(prm.CapTypeAtomic, page)
}
