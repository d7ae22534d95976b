package virtio

import (
	"encoding/binary"
	"slices"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/packet"
)

const (
	maxTableLen = 64 // addresses; QEMU holds no more in both tables together
	vlanIDs     = 4096
)

// SetFilter is exact only if it filters nothing: the specification lets a device pass
// more than it was asked to, as QEMU does with vhost.
func (p *pciDevice) SetFilter(f ethdev.Filter) (exact bool, err error) {
	if p.features.Has(virtio.NetControlRx) {
		err = p.filterAddresses(f)
	}
	if err == nil && p.features.Has(virtio.NetControlVLAN) {
		err = p.filterVLANs(f.VLANs)
	}
	return f.Promiscuous && len(f.VLANs) == 0, err
}

func (p *pciDevice) filterAddresses(f ethdev.Filter) error {
	if len(f.Unicast) > maxTableLen {
		f.Promiscuous, f.Unicast = true, nil
	}
	if len(f.Multicast) > maxTableLen {
		f.AllMulticast, f.Multicast = true, nil
	}
	var tables []byte
	for _, list := range [][]packet.MAC{f.Unicast, f.Multicast} {
		tables = binary.LittleEndian.AppendUint32(tables, uint32(len(list)))
		for _, mac := range list {
			tables = append(tables, mac[:]...)
		}
	}
	// Modes go on before the tables change and off after, so that no wanted frame is lost.
	setModes := func(on bool) (err error) {
		value := map[bool][]byte{false: {0}, true: {1}}[on]
		if f.AllMulticast == on {
			err = p.command("change its multicast mode", virtio.NetSetAllMulticast, value)
		}
		if err == nil && f.Promiscuous == on {
			err = p.command("change its promiscuous mode", virtio.NetSetPromiscuous, value)
		}
		return err
	}
	err := setModes(true)
	if listed := len(f.Unicast)+len(f.Multicast) > 0; err == nil && (listed || p.listed) {
		p.listed = true
		err = p.command("take a list of addresses", virtio.NetSetMACTable, tables)
	}
	if err == nil {
		err = setModes(false)
	}
	return err
}

// filterVLANs takes a command for each id that changes, and so 4096 to pass them all.
func (p *pciDevice) filterVLANs(ids []uint16) error {
	for id := range uint16(vlanIDs) {
		_, listed := slices.BinarySearch(ids, id)
		if wanted := listed || len(ids) == 0; wanted != p.vlans[id] {
			command := virtio.NetDeleteVLAN
			if wanted {
				command = virtio.NetAddVLAN
			}
			if err := p.command("change its VLAN filter", command, binary.LittleEndian.AppendUint16(nil, id)); err != nil {
				return err
			}
			p.vlans[id] = wanted
		}
	}
	return nil
}
