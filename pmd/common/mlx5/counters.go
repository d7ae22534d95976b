package mlx5

import (
	"encoding/binary"
	"errors"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// physicalCounters are the port's, by group, and then by DPDK's name where it has one.
var physicalCounters = [...]map[string]prm.Field{
	prm.GroupIEEE8023: {
		"rx_phy_packets": prm.IEEEFramesReceived, "rx_phy_bytes": prm.IEEEOctetsReceived,
		"tx_phy_packets": prm.IEEEFramesSent, "tx_phy_bytes": prm.IEEEOctetsSent,
		"rx_phy_crc_errors": prm.IEEEChecksumErrors, "rx_phy_in_range_len_errors": prm.IEEELengthErrors,
		"rx_phy_symbol_errors": prm.IEEESymbolErrors, "rx_phy_too_long_errors": prm.IEEEFramesTooLong,
		"rx_phy_pause_packets": prm.IEEEPausesReceived, "tx_phy_pause_packets": prm.IEEEPausesSent,
	},
	prm.GroupRFC2863: {
		"rx_phy_discard_packets": prm.RFC2863InDiscards, "tx_phy_discard_packets": prm.RFC2863OutDiscards, "tx_phy_errors": prm.RFC2863OutErrors,
	},
}

// PortCounters returns what the function and its physical port have counted since
// firmware started, whoever the frames were for. The physical port's counters are
// left out where they cannot be read: beside the kernel, and on some virtual functions.
func (d *Device) PortCounters() (map[string]uint64, error) {
	if d.name.Representor != "" { // the function's are not its own
		return map[string]uint64{}, nil
	}
	out := prm.VportCounterOut.New()
	if err := d.Exec(prm.VportCounterIn.Command(prm.OpQueryVportCounter, 0), out); err != nil {
		return nil, err
	}
	all := map[string]uint64{}
	for name, at := range map[string]prm.Part{
		"rx_unicast": prm.VportReceivedUnicast, "rx_multicast": prm.VportReceivedMulticast, "rx_broadcast": prm.VportReceivedBroadcast,
		"tx_unicast": prm.VportSentUnicast, "tx_multicast": prm.VportSentMulticast, "tx_broadcast": prm.VportSentBroadcast,
	} {
		all[name+"_packets"], all[name+"_bytes"] = prm.TrafficPackets.Get(at.In(out)), prm.TrafficOctets.Get(at.In(out))
	}
	v, ok := d.backend.(*vfioBackend)
	if !ok {
		return all, nil
	}
	for group, counters := range physicalCounters {
		set, err := v.physicalCounters(uint32(group))
		if errors.As(err, new(*CommandError)) {
			continue
		} else if err != nil {
			return nil, err
		}
		for name, high := range counters {
			all[name] = binary.BigEndian.Uint64(set[high.Offset():])
		}
	}
	return all, nil
}

func (v *vfioBackend) physicalCounters(group uint32) ([]byte, error) {
	register := prm.PortCounters.New()
	prm.PortCountersLocalPort.Set(register, localPort)
	prm.PortCountersGroup.Set(register, group)
	err := v.accessRegister(prm.RegPortCounters, prm.RegRead, register)
	return prm.PortCountersSet.In(register), err
}

// FramesTooLong returns how many arriving frames the physical port has dropped
// for their length. Beside the kernel it is the interface's rx_length_errors, which
// may lag, and has frames with a wrong length field too.
func (d *Device) FramesTooLong() (uint64, error) {
	v, ok := d.backend.(*vfioBackend)
	if !ok {
		return d.backend.(*devx).sysfs.lengthErrors()
	}
	set, err := v.physicalCounters(prm.GroupIEEE8023)
	if err != nil {
		return 0, err
	}
	return binary.BigEndian.Uint64(set[prm.IEEEFramesTooLong.Offset():]), nil
}
