package netif

import (
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
)

// maxMembers bounds a list of addresses, as Linux writes the whole list to the NIC for each one.
const maxMembers = 128

// Memberships is what a packet socket has asked its interface to let in. Linux counts
// them apart from other users', and drops them even if this process is killed.
type Memberships map[unix.PacketMreq]bool

// Admit has the interface let in at least the addresses that f passes, by changing the
// memberships of a packet socket. It adds before it drops, so that no frame that both
// filters pass is lost.
func (i *Interface) Admit(socket int, have Memberships, f ethdev.Filter) error {
	wanted := Memberships{}
	want := func(kind uint16, address []byte) {
		member := unix.PacketMreq{Ifindex: int32(i.Index), Type: kind, Alen: uint16(len(address))}
		copy(member.Address[:], address)
		wanted[member] = true
	}
	wantList := func(all bool, allKind, kind uint16, list []packet.MAC) {
		if all || len(list) > maxMembers {
			want(allKind, nil)
			return
		}
		for _, mac := range list {
			want(kind, mac[:])
		}
	}
	wantList(f.Promiscuous, unix.PACKET_MR_PROMISC, unix.PACKET_MR_UNICAST, f.Unicast)
	wantList(f.AllMulticast, unix.PACKET_MR_ALLMULTI, unix.PACKET_MR_MULTICAST, f.Multicast)
	if len(f.VLANs) > 1 { // the NIC may be filtering by the VLANs that Linux has
		want(unix.PACKET_MR_PROMISC, nil)
	}
	change := func(option int, member unix.PacketMreq) error {
		return i.Error("changing its address filter", unix.SetsockoptPacketMreq(socket, unix.SOL_PACKET, option, &member))
	}
	for member := range wanted {
		if !have[member] {
			if err := change(unix.PACKET_ADD_MEMBERSHIP, member); err != nil {
				return err
			}
			have[member] = true
		}
	}
	for member := range have {
		if !wanted[member] {
			if err := change(unix.PACKET_DROP_MEMBERSHIP, member); err != nil {
				return err
			}
			delete(have, member)
		}
	}
	return nil
}
