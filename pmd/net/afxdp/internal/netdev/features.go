package netdev

import (
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// ReportsVLAN reports whether an interface's driver tells an XDP program of the
// VLAN tag that it has taken out of a frame. None does before Linux 6.8.
func ReportsVLAN(ifindex int) bool {
	const (
		commandDevGet  = 1 // NETDEV_CMD_DEV_GET
		attrDevIfindex = 1 // NETDEV_A_DEV_IFINDEX
		attrRxMetadata = 5 // NETDEV_A_DEV_XDP_RX_METADATA_FEATURES
		vlanTag        = 4 // NETDEV_XDP_RX_METADATA_VLAN_TAG
	)
	replies, err := call("netdev", commandDevGet, unix.NLM_F_ACK, attr(attrDevIfindex, uint32(ifindex)))
	if err != nil || len(replies) == 0 {
		return false
	}
	features := find(replies[0], attrRxMetadata)
	return len(features) == 8 && nl.NativeEndian().Uint64(features)&vlanTag != 0
}

// Features returns the offloads that are on, by the kernel's names.
func Features(ifindex int) (names []string, err error) {
	replies, err := call("ethtool", unix.ETHTOOL_MSG_FEATURES_GET, unix.NLM_F_ACK, featuresHeader(ifindex))
	for _, reply := range replies {
		for _, bit := range split(find(reply, unix.ETHTOOL_A_FEATURES_ACTIVE, unix.ETHTOOL_A_BITSET_BITS)) {
			names = append(names, unix.ByteSliceToString(find(bit.Value, unix.ETHTOOL_A_BITSET_BIT_NAME)))
		}
	}
	return names, err
}

// SetFeatures asks for offloads to be on or off. A driver may silently decline.
func SetFeatures(ifindex int, names []string, on bool) error {
	wanted := nl.NewRtAttr(unix.NLA_F_NESTED|unix.ETHTOOL_A_FEATURES_WANTED, nil)
	bits := wanted.AddRtAttr(unix.NLA_F_NESTED|unix.ETHTOOL_A_BITSET_BITS, nil)
	for _, name := range names {
		bit := bits.AddRtAttr(unix.NLA_F_NESTED|unix.ETHTOOL_A_BITSET_BITS_BIT, nil)
		bit.AddRtAttr(unix.ETHTOOL_A_BITSET_BIT_NAME, nl.ZeroTerminated(name))
		if on {
			bit.AddRtAttr(unix.ETHTOOL_A_BITSET_BIT_VALUE, nil)
		}
	}
	_, err := call("ethtool", unix.ETHTOOL_MSG_FEATURES_SET, unix.NLM_F_ACK, featuresHeader(ifindex), wanted)
	return err
}

func featuresHeader(ifindex int) *nl.RtAttr {
	header := nl.NewRtAttr(unix.NLA_F_NESTED|unix.ETHTOOL_A_FEATURES_HEADER, nil)
	header.AddChild(attr(unix.ETHTOOL_A_HEADER_DEV_INDEX, uint32(ifindex)))
	return header
}
