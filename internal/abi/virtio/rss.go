package virtio

// Later features of a network device.
const (
	NetHostUSO Features = 1 << 56 // the driver may send UDP that is still to be cut
	NetRSS     Features = 1 << 60
)

// Offsets of the fields of struct virtio_net_config that come with NetRSS.
const (
	NetConfigRSSKeyLen   = 17 // 1 byte
	NetConfigRSSTableLen = 18 // 2 bytes
	NetConfigHashTypes   = 20 // 4 bytes, whose lowest bits are those of packet.HashFields
	NetConfigRSSLen      = 24
)

// NetSetRSS takes struct virtio_net_rss_config: le32 hash types, le16 table
// mask, le16 queue for unclassified packets, the le16 table, le16 transmit
// queues, and a key after its length byte. It also does the work of NetSetPairs.
const NetSetRSS NetCommand = 4<<8 | 1
