package e1000

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/intel"
)

// The requests that differ from the 82599's, from igb_rcv_msg_from_vf in Linux's driver of the
// physical function, "the PF".
const (
	requestNoUnicast    = 2 | 1<<16
	requestAddUnicast   = 2 | 2<<16
	requestSomeGroups   = 6
	requestAllMulticast = 6 | 2<<16
)

// virtual is a virtual function. It owns a pair of queues, and asks the PF for all else.
type virtual struct {
	*device
	mailbox intel.Mailbox
	lost    bool     // the PF has forgotten it, and the queues are halted
	joined  []uint16 // VLANs
	added   bool     // further unicast addresses
	warning sync.Once
}

var (
	_ ethdev.MACSetter     = (*virtual)(nil)
	_ ethdev.FilterSetter  = (*virtual)(nil)
	_ ethdev.CounterReader = (*virtual)(nil)
)

func (v *virtual) open(rt *eal.Runtime) error {
	if err := v.mapRegisters(); err != nil {
		return err
	}
	v.mailbox = intel.Mailbox{Regs: v.Registers, Control: regMailbox, Memory: regMailboxMemory}
	v.counters = intel.Counters{List: virtualCounters, Running: true, Stale: func() bool { return v.lost || v.mailbox.NeedsReset() }}
	if err := v.greet(); err != nil {
		return v.blame(err)
	}
	// Joining a VLAN makes the device strip tags. The PF refuses that if the administrator has put
	// the function in a VLAN, whose tag is then stripped too, and is not the program's to see.
	err := v.mailbox.SetVLAN(0, true)
	if err == nil || errors.Is(err, intel.ErrRefused) {
		err = v.openQueues(rt, intel.Layout{Rx: v.rxFormat(err == nil), Tx: intel.AdvancedTx(false)})
	}
	if err == nil {
		err = v.startQueues()
	}
	if err != nil {
		return v.blame(err)
	}
	return v.watch(v.check)
}

// greet resets the function, and tells the PF its settings.
func (v *virtual) greet() error {
	assigned, err := v.mailbox.Reset()
	if err != nil {
		return err
	}
	if err := v.disableFirstQueues(); err != nil {
		return err
	}
	if !isUnicast(v.info.MAC) {
		if v.info.MAC = assigned; !isUnicast(assigned) {
			v.info.MAC = packet.RandomMAC()
		}
	}
	if v.info.MAC != assigned {
		if err := v.mailbox.SetAddress(v.info.MAC); errors.Is(err, intel.ErrRefused) && isUnicast(assigned) {
			v.info.MAC = assigned // the administrator has chosen another
		} else if err != nil {
			return err
		}
	}
	if err := v.mailbox.SetMaxFrame(longestFrame); err != nil {
		return err
	}
	v.counters.Rebase(v.Registers)
	v.joined = nil
	if err = v.sendFilter(); v.lost && errors.Is(err, intel.ErrRefused) {
		v.setup.Log.Warn().Err(err).Msg("the port receives less than its filter asks for")
		return nil
	}
	return err
}

// check follows the link, and starts again when the PF has been reset.
func (v *virtual) check() error {
	if !v.lost && v.mailbox.NeedsReset() {
		v.lost = true
		v.Halt()
		v.Record(ethdev.Link{Reason: "the physical function is down, or being reset"}, v.setup.Changed)
	}
	const resetting = 1 << 6 // RSTI, which lasts while the PF is down
	if v.lost && v.Read32(regMailbox)&resetting == 0 && v.greet() == nil {
		v.lost = false
		v.Rx[0].Resume(func() bool { return v.startRx(0) })
		v.Tx[0].Resume(func() bool { return v.startTx(0) })
		v.setup.Changed()
	}
	if !v.lost {
		v.counters.Update(v.Registers)
		v.recordLink()
	}
	return nil
}

func (v *virtual) Info() ethdev.Info {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.info
}

func (v *virtual) SetMTU(mtu int) error {
	return v.locked(func() error { return v.device.SetMTU(mtu) })
}

func (v *virtual) SetMAC(mac packet.MAC) error {
	return v.locked(func() error {
		if mac == v.info.MAC {
			return nil
		}
		err := v.mailbox.SetAddress(mac)
		if err == nil {
			v.info.MAC = mac
		}
		return advise(err)
	})
}

func advise(err error) error {
	if errors.Is(err, intel.ErrRefused) {
		return fmt.Errorf("%w; see \"ip link set PF vf N trust on\", and any mac or vlan that was set there", err)
	}
	return err
}

// SetFilter is never exact, as the table of multicast hashes is shared with the other functions.
func (v *virtual) SetFilter(f ethdev.Filter) (exact bool, err error) {
	if f.Promiscuous {
		v.warning.Do(func() {
			v.setup.Log.Warn().Msg("this virtual function cannot be promiscuous: it gets no unicast frames for other addresses")
		})
	}
	return false, v.locked(func() error {
		if v.filter = f; v.lost {
			return nil // greet will send it
		}
		return advise(v.sendFilter())
	})
}

func (v *virtual) sendFilter() error {
	f, groups, mode := v.filter, v.filter.Multicast, uint32(requestSomeGroups)
	if f.Promiscuous || f.AllMulticast || len(groups) > intel.MaxGroups {
		groups, mode = nil, requestAllMulticast
	}
	if err := v.mailbox.SetMulticast(groups); err != nil {
		return err
	}
	if _, err := v.mailbox.Call(mode); err != nil {
		return fmt.Errorf("setting the multicast mode: %w", err)
	}
	return cmp.Or(v.sendUnicast(f.Unicast), v.sendVLANs())
}

// sendUnicast replaces the further addresses. The PF wants a valid address even in the request
// to remove them all, and refuses that too if it would refuse to add one (igb_set_vf_mac_filter).
func (v *virtual) sendUnicast(addresses []packet.MAC) error {
	ask := func(request uint32, mac packet.MAC) error {
		if _, err := v.mailbox.Call(request, binary.LittleEndian.Uint32(mac[:]), uint32(binary.LittleEndian.Uint16(mac[4:]))); err != nil {
			return fmt.Errorf("setting the further addresses: %w", err)
		}
		v.added = request == requestAddUnicast
		return nil
	}
	var err error
	if v.added {
		err = ask(requestNoUnicast, v.info.MAC)
	}
	for i := 0; err == nil && i < len(addresses); i++ {
		err = ask(requestAddUnicast, addresses[i])
	}
	if errors.Is(err, intel.ErrRefused) && !v.added {
		_ = ask(requestNoUnicast, v.info.MAC) // a request that was sent twice may have been granted once
	}
	return err
}

// sendVLANs ends by joining VLAN 0, which has the PF leave tags in the frames again.
func (v *virtual) sendVLANs() error {
	wanted, changed := v.filter.VLANs, false
	for _, id := range slices.Concat(v.joined, wanted) {
		member := slices.Contains(wanted, id)
		if id == 0 || member == slices.Contains(v.joined, id) {
			continue
		}
		if err := v.mailbox.SetVLAN(id, member); err != nil {
			return err
		}
		if v.joined, changed = slices.DeleteFunc(v.joined, func(other uint16) bool { return other == id }), true; member {
			v.joined = append(v.joined, id)
		}
	}
	if !changed {
		return nil
	}
	return v.mailbox.SetVLAN(0, true)
}

// Stop resets the function, so that the PF stops delivering to it. The PF would keep further addresses.
func (v *virtual) Stop() error {
	return v.stop(func() {
		_, _ = v.sendUnicast(nil), v.disableFirstQueues() // DMA ends regardless
		v.Write32(regCTRL, ctrlReset)
	})
}
