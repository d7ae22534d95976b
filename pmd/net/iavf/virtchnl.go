package iavf

import "github.com/gopmd/gopmd/packet"

// The messages to and from the PF, from Linux's include/linux/avf/virtchnl.h. For historical
// reasons most lists end with a spare element, without which the PF refuses them.

type operation uint32

const (
	opVersion         operation = 1
	opReset           operation = 2
	opResources       operation = 3
	opConfigureQueues operation = 6
	opMapVectors      operation = 7
	opEnableQueues    operation = 8
	opAddAddress      operation = 10
	opDeleteAddress   operation = 11
	opAddVLAN         operation = 12
	opDeleteVLAN      operation = 13
	opPromiscuous     operation = 14
	opStatistics      operation = 15
	opEvent           operation = 17
	opRSSKey          operation = 23
	opRSSTable        operation = 24
	opHashable        operation = 25
	opSetHashed       operation = 26
	opStrip           operation = 27
	opKeepTags        operation = 28
	opRequestQueues   operation = 29
	opVLANSupport     operation = 51
	opAddVLAN2        operation = 52
	opDeleteVLAN2     operation = 53
	opStrip2          operation = 54
	opKeepTags2       operation = 55
	opInsertTags2     operation = 56
)

// Capabilities.
const (
	capL2             = 1 << 0
	capWriteBackOnITR = 1 << 5
	capRequestQueues  = 1 << 6
	capLinkMbps       = 1 << 7
	capVLAN2          = 1 << 15
	capVLAN           = 1 << 16
	capRSS            = 1 << 19
	// capUSO is asked for because i40e takes a driver without it for an old one, and
	// makes the device forget its address.
	capUSO = 1 << 25

	wantedCapabilities = capL2 | capWriteBackOnITR | capRequestQueues | capLinkMbps | capVLAN2 | capVLAN | capRSS | capUSO
)

type version struct{ Major, Minor uint32 }

// resources is struct virtchnl_vf_resource, with its one VSI: the device's interface on the adapter's switch.
type resources struct {
	VSIs, _, Vectors, MaxFrame     uint16
	Capabilities, KeyLen, TableLen uint32
	VSI, Pairs                     uint16
	_                              [6]byte
	MAC                            packet.MAC
}

type txQueueInfo struct {
	VSI, Queue, Depth, _ uint16
	Ring, _              uint64
}

type rxQueueInfo struct {
	VSI, Queue                       uint16
	Depth, _, BufferLen, MaxFrame, _ uint32
	Ring, _                          uint64
}

type queuePairInfo struct {
	Tx txQueueInfo
	Rx rxQueueInfo
}

type vectorMap struct{ VSI, Vector, RxQueues, TxQueues, _, _ uint16 }

type queueSelect struct {
	VSI, _ uint16
	Rx, Tx uint32
}

type listHeader struct{ VSI, Count uint16 }

type address struct {
	MAC     packet.MAC
	Kind, _ uint8
}

const primaryAddress, extraAddress = 1, 2

const allUnicast, allMulticast = 1, 2 // promiscuous modes

const eventLink, eventResetImpending = 1, 2

type event struct {
	Kind, Speed uint32
	Up          bool
}

// legacySpeeds are in Mbit/s, by their bit in enum virtchnl_link_speed.
var legacySpeeds = map[uint32]int{1 << 0: 2500, 1 << 1: 100, 1 << 2: 1000, 1 << 3: 10000, 1 << 4: 40000, 1 << 5: 20000, 1 << 6: 25000, 1 << 7: 5000}

// statisticNames are the fields of struct virtchnl_eth_stats, as ethtool names them.
var statisticNames = [...]string{"rx_bytes", "rx_unicast", "rx_multicast", "rx_broadcast", "rx_discards", "rx_unknown_protocol",
	"tx_bytes", "tx_unicast", "tx_multicast", "tx_broadcast", "tx_discards", "tx_errors"}

type statistics [len(statisticNames)]uint64

// byTag has a set of enum virtchnl_vlan_support for each of two tags. An adapter that has an
// outer one takes a frame's only tag for that.
type byTag struct{ Outer, Inner uint32 }

const vlan8100, vlanInTag1, vlanInTag2, vlanToggles = 1 << 0, 1 << 8, 1 << 9, 1 << 31

// vlanSupport is struct virtchnl_vlan_caps.
type vlanSupport struct {
	Filter        byTag
	_             uint32
	MaxFilters, _ uint16
	Strip, Insert byTag
}

type vlanSetting struct {
	Types byTag
	VSI   uint16
	_     [6]byte
}

type vlan struct{ TCI, _, TPID, _ uint16 }

type vlanFilter struct {
	Inner, Outer vlan
	_            [16]byte
}
