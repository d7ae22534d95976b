package iavf

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
)

// maxAddresses is more than an untrusted function may have. A PF that grants them all will
// also honour promiscuous mode, which it would otherwise accept and ignore.
const maxAddresses = 32

// broadcast always passes, and i40e refuses to add it.
var broadcast = packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

const trustRemedy = `allow it on the host, with "ip link set PF vf N trust on"`

func (d *device) changeAddress(op operation, mac packet.MAC, kind uint8) error {
	err := d.mail.tell(op, listHeader{d.VSI, 1}, address{MAC: mac, Kind: kind}, address{})
	if errors.Is(err, errRefused) {
		return fmt.Errorf("the address %v: %w; %s", mac, err, trustRemedy)
	}
	return err
}

// claimAddress prefers the PF's word. It remembers the address that we set, so another is the administrator's.
func (d *device) claimAddress() error {
	if d.MAC != (packet.MAC{}) && !d.MAC.IsMulticast() {
		d.info.MAC = d.MAC
	} else if d.info.MAC == (packet.MAC{}) {
		d.info.MAC = packet.RandomMAC()
	}
	return d.addOwnAddress(d.info.MAC)
}

func (d *device) addOwnAddress(mac packet.MAC) error {
	err := d.changeAddress(opAddAddress, mac, primaryAddress)
	if err == nil {
		d.addresses[mac], d.info.MAC = true, mac
	}
	return err
}

func (d *device) SetMAC(mac packet.MAC) error {
	wanted := d.Info().MAC // info changes only once the PF has agreed
	return control(d, &wanted, mac, func() error {
		if err := d.addOwnAddress(wanted); errors.Is(err, errRefused) {
			return fmt.Errorf("%w: %w", errors.ErrUnsupported, err) // the host has fixed the address
		} else if err != nil {
			return err
		}
		return d.applyFilter() // which drops the address before
	})
}

func (d *device) SetFilter(f ethdev.Filter) (exact bool, err error) {
	if err = control(d, &d.filter, f, d.applyFilter); err == nil && f.Promiscuous {
		d.setup.Log.Info().Msg("promiscuous mode has no effect unless the function is trusted; " + trustRemedy)
	}
	return len(f.VLANs) == 0 && (f.Promiscuous || len(f.Unicast)+len(f.Multicast) <= maxAddresses), err
}

// restoreFilter makes do with part of the filter if the function has lost the PF's trust.
func (d *device) restoreFilter() error {
	err := d.applyFilter()
	if errors.Is(err, errRefused) {
		d.setup.Log.Error().Err(err).Msg("the port no longer receives all that its filter passes")
		return nil
	}
	return err
}

func (d *device) applyFilter() error {
	f, mode := d.filter, uint16(0)
	listed := slices.DeleteFunc(slices.Concat(f.Unicast, f.Multicast), func(mac packet.MAC) bool { return mac == broadcast })
	if f.Promiscuous || len(f.Unicast) > maxAddresses {
		mode |= allUnicast
	}
	if f.Promiscuous || f.AllMulticast || len(listed) > maxAddresses {
		mode |= allMulticast
	}
	if mode != d.promiscuous {
		if err := d.mail.tell(opPromiscuous, d.VSI, mode); err != nil {
			return err
		}
		d.promiscuous = mode
	}
	return errors.Join(d.applyVLANs(), reconcile(d.addresses, append(listed[:min(len(listed), maxAddresses)], d.info.MAC), func(mac packet.MAC, add bool) error {
		if add {
			return d.changeAddress(opAddAddress, mac, extraAddress)
		}
		return d.changeAddress(opDeleteAddress, mac, extraAddress)
	}))
}

// reconcile makes the PF's set the wanted one. It changes one member at a time, as a PF
// that refuses a list does not say how much of it took effect.
func reconcile[T comparable](have map[T]bool, want []T, change func(member T, add bool) error) error {
	for _, member := range slices.Collect(maps.Keys(have)) {
		if !slices.Contains(want, member) {
			if err := change(member, false); err != nil {
				return err
			}
			delete(have, member)
		}
	}
	for _, member := range want {
		if !have[member] {
			if err := change(member, true); err != nil {
				return err
			}
			have[member] = true
		}
	}
	return nil
}
