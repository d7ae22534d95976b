package iavf

import (
	"errors"
	"slices"

	"github.com/gopmd/gopmd/packet"
)

// There are two sets of VLAN messages. i40e has only the first, and ice in double VLAN mode
// only the second. A PF may offer neither, as when it adds a tag of its own.

// firstSetFilters is the least number of VLANs after which a PF ignores more, without saying so.
const firstSetFilters = 8

// only returns the setting for 802.1Q as a frame's only tag, and all that is supported for that tag.
func (s byTag) only() (setting byTag, support uint32) {
	if s.Outer != 0 {
		return byTag{Outer: vlan8100}, s.Outer
	}
	return byTag{Inner: vlan8100}, s.Inner
}

// startVLANs describes the first set in the terms of the second.
func (d *device) startVLANs() (err error) {
	if d.Capabilities&capVLAN2 != 0 {
		if d.vlanSupport, err = ask[vlanSupport](&d.mail, opVLANSupport); err != nil {
			return err
		}
	} else if d.Capabilities&capVLAN != 0 {
		d.vlanSupport = vlanSupport{Filter: byTag{Inner: vlan8100}, MaxFilters: firstSetFilters,
			Strip: byTag{Inner: vlan8100 | vlanInTag1 | vlanToggles}, Insert: byTag{Inner: vlan8100 | vlanInTag1}}
	}
	setting, support := d.Insert.only()
	if d.tagPlace.Store(0); support&vlan8100 != 0 {
		if d.tagPlace.Store(support & (vlanInTag1 | vlanInTag2)); support&vlanToggles != 0 {
			err = d.mail.tell(opInsertTags2, vlanSetting{Types: setting, VSI: d.VSI})
		}
	}
	return errors.Join(err, d.applyStripping())
}

// applyStripping has the device strip a tag only into the half of the descriptor that the queues read.
func (d *device) applyStripping() error {
	const needed = vlan8100 | vlanInTag1 | vlanToggles
	setting, support := d.Strip.only()
	first, second, strips := opKeepTags, opKeepTags2, d.stripVLAN && support&needed == needed
	if d.stripByHand.Store(d.stripVLAN && !strips); strips {
		first, second = opStrip, opStrip2
	}
	switch {
	case support&vlanToggles == 0:
		return nil
	case d.Capabilities&capVLAN2 != 0:
		return d.mail.tell(second, vlanSetting{Types: setting, VSI: d.VSI})
	}
	return d.mail.tell(first)
}

// applyVLANs lists the filter's VLANs if they all fit. With none listed, every VLAN
// arrives, unless the host has turned on the PF's vf-vlan-pruning.
func (d *device) applyVLANs() error {
	ids := slices.DeleteFunc(slices.Clone(d.filter.VLANs), func(id uint16) bool { return id == 0 }) // that one always passes
	setting, support := d.Filter.only()
	if support&vlan8100 == 0 || len(ids) > int(d.MaxFilters) {
		ids = nil
	}
	return reconcile(d.vlans, ids, func(id uint16, add bool) error {
		first, second := opDeleteVLAN, opDeleteVLAN2
		if add {
			first, second = opAddVLAN, opAddVLAN2
		}
		if d.Capabilities&capVLAN2 == 0 { // i40e turns stripping on with each VLAN
			return errors.Join(d.mail.tell(first, listHeader{d.VSI, 1}, id, uint16(0)), d.applyStripping())
		}
		filter := vlanFilter{Inner: vlan{TCI: id, TPID: uint16(packet.EtherTypeVLAN)}}
		if setting.Outer != 0 {
			filter = vlanFilter{Outer: filter.Inner}
		}
		return d.mail.tell(second, listHeader{d.VSI, 1}, uint32(0), filter)
	})
}
