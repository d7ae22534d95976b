package vmxnet3

// This file has the parts of vmxnet3_defs.h and upt1_defs.h that the driver uses.
// Everything is little-endian.

// Registers of BAR 1.
const (
	regRevision   = 0x00 // VRRS: reads as a bit for each revision, and takes the chosen one
	regUPTVersion = 0x08 // UVRS, likewise
	regSharedLow  = 0x10
	regSharedHigh = 0x18
	regCommand    = 0x20 // reads as the last command's result
	regMACLow     = 0x28
	regMACHigh    = 0x30
	regEvents     = 0x40 // ECR: takes the events to clear
)

// Registers of BAR 0. Each is the first of an array.
const (
	regInterruptMask = 0x000
	regTxProducer    = 0x600
	regRxProducer    = 0x800 // of the head ring; the body ring's follows at rxProducerStep
	rxProducerStep   = 0x200
	registerStep     = 8
	doorbellsLen     = 4096
)

// Commands.
const (
	cmdActivate     = 0xcafe0000
	cmdQuiesce      = 0xcafe0001
	cmdReset        = 0xcafe0002
	cmdUpdateRxMode = 0xcafe0003
	cmdUpdateGroups = 0xcafe0004 // UPDATE_MAC_FILTERS
	cmdUpdateVLANs  = 0xcafe0005
	cmdUpdateRSS    = 0xcafe0006 // UPDATE_RSSIDT: the table alone
	cmdSetRSSFields = 0xcafe0010 // from revision 4
	cmdQueueStatus  = 0xf00d0000
	cmdGetStats     = 0xf00d0001
	cmdGetLink      = 0xf00d0002
	cmdGetMACLow    = 0xf00d0003 // of the permanent address
	cmdGetMACHigh   = 0xf00d0004
	cmdGetRSSFields = 0xf00d000c // from revision 4
)

// Offsets in Vmxnet3_DriverShared.
const (
	sharedMagic         = 0
	sharedDriverVersion = 8
	sharedGuest         = 12
	sharedRevision      = 16
	sharedUPTVersion    = 20
	sharedFeatures      = 24
	sharedQueues        = 40
	sharedQueuesLen     = 52
	sharedMTU           = 56
	sharedMaxRxBuffers  = 60
	sharedTxQueues      = 62
	sharedRxQueues      = 63
	sharedInterrupts    = 81
	sharedInterruptsOff = 108 // intrCtrl
	sharedRxMode        = 120
	sharedGroupsLen     = 124
	sharedGroups        = 128
	sharedVLANs         = 136
	sharedRSSVersion    = 648
	sharedRSSLen        = 652
	sharedRSS           = 656
	sharedEvents        = 696
	sharedArgument      = 704 // cmdInfo
	sharedLen           = 800
)

// Values in Vmxnet3_DriverShared.
const (
	magic         = 0xbabefee1
	driverVersion = 0x01090000 // of the Linux driver that this one follows
	guestLinux    = 1 << 2     // joined with 1 for 32 bits, or 2 for 64

	featureRxChecksum, featureRSS = 1, 2

	modeUnicast, modeGroups, modeBroadcast, modeAllMulticast, modePromiscuous = 1, 2, 4, 8, 16

	eventQueueErrors = 1 | 2
	vlanTableLen     = 4096 / 8
)

// Offsets in Vmxnet3_TxQueueDesc and Vmxnet3_RxQueueDesc, which have the same shape.
// A transmit queue's second ring is its data ring.
const (
	queueDeferred      = 0  // txNumDeferred
	queueThreshold     = 4  // txThreshold
	queueWantsDoorbell = 0  // updateRxProd
	queueRings         = 16 // the addresses of the two rings, and then of the completion ring
	queuePrivate       = 40 // ddPA
	queueSizes         = 56 // of the same three
	queueDataSize      = 74
	queueStopped       = 80
	queueError         = 84
	queueStats         = 88
	queueLen           = 256
)

// Offsets in UPT1_RSSConf.
const (
	rssTypes, rssFunction, rssKeySize, rssTableSize, rssKey, rssTable = 0, 2, 4, 6, 8, 48

	rssLen   = rssTable + 128
	toeplitz = 1
)

// descriptor is Vmxnet3_TxDesc or Vmxnet3_RxDesc.
type descriptor struct {
	address uint64
	flags   uint32 // the length, the generation and more
	more    uint32
}

// completion is Vmxnet3_RxCompDesc or Vmxnet3_TxCompDesc, which has only an index and a generation.
type completion struct{ index, hash, length, status uint32 }

const (
	descriptorLen = 16
	lengthMask    = 1<<14 - 1 // when sending, 0 stands for 1<<14
	indexMask     = 1<<12 - 1
	dataSlotLen   = 128 // Vmxnet3_TxDataDesc

	// In descriptor.flags.
	txGeneration = 1 << 14
	txValueShift = 18 // msscof: the segment size, or where the checksum goes
	rxBody       = 1 << 14
	rxGeneration = 1 << 31

	// In descriptor.more, above the length of the headers.
	txChecksum     = 2 << 10
	txSegmentation = 3 << 10
	txLast         = 1<<12 | 1<<13 // the end of the packet, and a request for a completion
	txInsertTag    = 1 << 15
	tagShift       = 16 // in completion.length too

	// In completion.index.
	rxLast      = 1 << 14
	rxFirst     = 1 << 15
	rxRingShift = 16
	rxRingMask  = 1<<10 - 1
	rxHashType  = 15 << 26
	rxUnchecked = 1 << 30

	// In completion.length.
	rxFailed   = 1 << 14
	rxStripped = 1 << 15

	// In completion.status.
	rxTransportGood      = 1 << 16
	rxUDP, rxTCP         = 1 << 17, 1 << 18
	rxIPGood             = 1 << 19
	rxIPv6               = 1 << 20
	rxFragment           = 1 << 22
	completionGeneration = 1 << 31
)
