package afxdp

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gopmd/gopmd/pmd/net/afxdp/internal/netdev"
)

// XDP sees only a frame's bytes. What Linux holds beside them, such as the state
// of a checksum or a VLAN tag, the port must recover or prevent.

// deliversUnfinished reports whether frames can come straight from a Linux
// sender, which leaves its checksums to a NIC that they never pass.
func (d *device) deliversUnfinished() bool {
	switch d.Kind {
	case "veth", "netkit", "tuntap", "bridge", "macvlan", "ipvlan":
		return true
	case "device": // a loopback has no driver, and virtio_net gives a native program no such frames
		return d.driver == "" || d.driver == "vif" || d.driver == "virtio_net" && !d.program.native
	}
	return false
}

// hides reports whether an offload, of the interface or of a veth's peer, keeps
// something from the program.
func (d *device) hides(offload string) bool {
	tags := d.program.vlanFunc == 0 && !d.options.IgnoreVLAN
	if d.Kind != "veth" {
		return tags && (offload == "rx-vlan-hw-parse" || offload == "rx-vlan-stag-hw-parse")
	}
	// For a native program, the kernel itself stops the peer's large packets.
	large := strings.HasSuffix(offload, "-segmentation") && offload != "tx-generic-segmentation" || offload == "tx-gso-list"
	return large && !d.program.native || tags && (offload == "tx-vlan-hw-insert" || offload == "tx-vlan-stag-hw-insert")
}

// atOffloads calls f for the interface whose offloads decide what the program sees.
func (d *device) atOffloads(f func(ifindex int) error) error {
	if d.Kind == "veth" {
		return netdev.AtPeer(d.Index, f)
	}
	return f(d.Index)
}

// keepFramesWhole turns off the offloads that hide something, until the program's
// last port closes. It needs the commons.
func (d *device) keepFramesWhole() error {
	tagsSafe, large := d.program.vlanFunc != 0 || d.options.IgnoreVLAN, d.Kind == "veth" && !d.program.native
	if d.options.ownProgram() || tagsSafe && !large {
		return nil
	}
	const remedy = "if the link carries no VLAN tags, add ignore_vlan=1; otherwise use net_af_packet"
	switch d.Kind {
	case "bridge", "bond", "team", "macvlan", "macvtap", "ipvlan", "netkit", "openvswitch":
		return fmt.Errorf("interface %q: on a %s, XDP would lose VLAN tags: %s", d.Name, d.Kind, remedy)
	}
	err := d.atOffloads(d.turnOff)
	switch {
	case err == nil:
		return nil
	case tagsSafe:
		d.log.Warn().Err(err).Msg("packets over the MTU may arrive and be dropped: run ethtool -K PEER tso off at the other end")
		return nil
	case d.Kind == "veth":
		return fmt.Errorf("interface %q: XDP would lose VLAN tags unless the other end's offloads are changed: %w; "+
			"native mode keeps them from Linux 6.8 on; %s", d.Name, err, remedy)
	}
	return fmt.Errorf("interface %q: XDP would lose VLAN tags: %w; %s", d.Name, err, remedy)
}

func (d *device) turnOff(ifindex int) error {
	hiding := func() ([]string, error) {
		on, err := netdev.Features(ifindex)
		return slices.DeleteFunc(on, func(offload string) bool { return !d.hides(offload) }), err
	}
	names, err := hiding()
	if err != nil || len(names) == 0 {
		return err
	}
	if err := netdev.SetFeatures(ifindex, names, false); err != nil {
		return fmt.Errorf("turning off %s: %w", strings.Join(names, ", "), err)
	}
	d.program.turnedOff = append(d.program.turnedOff, names...)
	if left, err := hiding(); err != nil {
		return err
	} else if len(left) > 0 {
		return fmt.Errorf("its driver cannot turn off %s", strings.Join(left, ", "))
	}
	d.log.Info().Strs("offloads", names).Bool("of_peer", d.Kind == "veth").Msg("turned off until the port closes")
	return nil
}

// restoreOffloads needs the commons. Offloads that stay off cost Linux only some speed.
func (d *device) restoreOffloads() {
	names := d.program.turnedOff
	if len(names) == 0 || d.Gone() {
		return
	}
	turnOn := func(ifindex int) error { return netdev.SetFeatures(ifindex, names, true) }
	if err := netdev.In(d.namespace, func() error { return d.atOffloads(turnOn) }); err != nil {
		d.log.Warn().Err(err).Strs("offloads", names).Msg("cannot turn offloads on again")
	}
}
