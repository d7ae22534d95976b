package virtio

// Features of a network device (VIRTIO_NET_F_*). The "guest" ones say what the
// driver can receive; NetChecksum and the "host" ones, what it may send.
const (
	NetChecksum      Features = 1 << 0
	NetGuestChecksum Features = 1 << 1
	NetMTU           Features = 1 << 3
	NetMAC           Features = 1 << 5
	NetGuestTSO4     Features = 1 << 7
	NetGuestTSO6     Features = 1 << 8
	NetGuestECN      Features = 1 << 9
	NetHostTSO4      Features = 1 << 11
	NetHostTSO6      Features = 1 << 12
	NetHostECN       Features = 1 << 13
	NetMergeable     Features = 1 << 15
	NetStatus        Features = 1 << 16
	NetControlQueue  Features = 1 << 17
	NetControlRx     Features = 1 << 18
	NetControlVLAN   Features = 1 << 19
	NetGuestAnnounce Features = 1 << 21
	NetMultiQueue    Features = 1 << 22
	NetControlMAC    Features = 1 << 23
	NetGuestUSO4     Features = 1 << 54
	NetGuestUSO6     Features = 1 << 55
	NetSpeedDuplex   Features = 1 << 63
)

// NetRxRing returns the ring on which the driver receives for a queue pair.
func NetRxRing(pair int) int { return 2 * pair }

// NetTxRing returns the ring on which the driver sends for a queue pair.
func NetTxRing(pair int) int { return 2*pair + 1 }

// NetControlRing returns the control ring of a device that has at most maxPairs.
func NetControlRing(maxPairs int) int { return 2 * maxPairs }

// Offsets in struct virtio_net_config, whose fields are little-endian.
const (
	NetConfigMAC      = 0  // 6 bytes
	NetConfigStatus   = 6  // 2 bytes
	NetConfigMaxPairs = 8  // 2 bytes
	NetConfigMTU      = 10 // 2 bytes
	NetConfigSpeed    = 12 // 4 bytes, in Mbit/s
	NetConfigDuplex   = 16 // 1 byte
	NetConfigLen      = 17
)

// NetLinkUp is a bit of the field at NetConfigStatus.
const NetLinkUp = 1

// NetCommand is the class (high byte) and command (low byte) that start a
// control message. Its data follows, and then one byte that the device writes.
type NetCommand uint16

// Control commands (VIRTIO_NET_CTRL_*), and their data.
const (
	NetSetPromiscuous  NetCommand = 0x0000 // one byte, 0 or 1
	NetSetAllMulticast NetCommand = 0x0001 // one byte, 0 or 1
	NetSetMACTable     NetCommand = 0x0100 // unicast, then multicast: a le32 count and the addresses
	NetSetMAC          NetCommand = 0x0101 // the address
	NetAddVLAN         NetCommand = 0x0200 // le16
	NetDeleteVLAN      NetCommand = 0x0201 // le16
	NetSetPairs        NetCommand = 0x0400 // le16
)

// The device's answer to a control command.
const (
	NetOK    = 0
	NetError = 1
)
