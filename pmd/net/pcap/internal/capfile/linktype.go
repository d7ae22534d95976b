package capfile

import "fmt"

// LinkType says what a packet starts with.
type LinkType uint16

// Ethernet is LINKTYPE_ETHERNET.
const Ethernet LinkType = 1

// linkNames has the commonest entries of tcpdump.org's list of link types.
var linkNames = map[LinkType]string{
	0:   "NULL (BSD loopback)",
	1:   "ETHERNET",
	9:   "PPP",
	12:  "RAW (bare IP)", // DLT_RAW, which old programs wrote
	101: "RAW (bare IP)",
	104: "C_HDLC",
	105: "IEEE802_11 (Wi-Fi)",
	108: "LOOP (OpenBSD loopback)",
	113: "LINUX_SLL (Linux cooked capture, as from tcpdump -i any)",
	127: "IEEE802_11_RADIOTAP (Wi-Fi)",
	192: "PPI",
	197: "ERF",
	201: "BLUETOOTH_HCI_H4_WITH_PHDR",
	220: "USB_LINUX_MMAPPED",
	227: "CAN_SOCKETCAN",
	228: "IPV4",
	229: "IPV6",
	239: "NFLOG",
	242: "IPOIB",
	247: "INFINIBAND",
	253: "NETLINK",
	276: "LINUX_SLL2 (Linux cooked capture, as from tcpdump -i any)",
}

// String returns the number, and the name if it is a common one.
func (t LinkType) String() string {
	if name, ok := linkNames[t]; ok {
		return fmt.Sprintf("%d, %s", uint16(t), name)
	}
	return fmt.Sprint(uint16(t))
}
