package prm

// The context of a virtio queue. Its addresses are the guest's, under VirtqKey.
var (
	Virtq = layoutFrom(DPDK, "virtio_q", 0x400)

	VirtqType      = Virtq.field("virtio_q_type", 0x0, 8)
	VirtqEventMode = Virtq.field("event_mode", 0xd, 3)
	VirtqIndex     = Virtq.field("queue_index", 0x10, 16)
	VirtqVersion1  = Virtq.flag("virtio_version_1_0", 0x21)
	VirtqEventQPN  = Virtq.field("event_qpn_or_msix", 0x28, 24)
	VirtqSize      = Virtq.field("queue_size", 0x50, 16)
	VirtqDesc      = Virtq.field64("desc_addr", 0x80)
	VirtqUsed      = Virtq.field64("used_addr", 0xc0)
	VirtqAvailable = Virtq.field64("available_addr", 0x100)
	VirtqKey       = Virtq.field("virtio_q_mkey", 0x140, 32)
	VirtqErrorType = Virtq.field("error_type", 0x178, 8)
	VirtqCounterID = Virtq.field("counter_set_id", 0x300, 32)
	VirtqPD        = Virtq.field("pd", 0x328, 24)
)

// VirtqUmem is one of a queue's three pieces of memory for firmware's own use.
type VirtqUmem struct {
	ID, Size Field // in a Virtq
	Offset   Field64
	a, b     Field // in a VirtioCap
}

// Needed returns the size that the virtio capabilities demand for a queue.
func (u VirtqUmem) Needed(caps []byte, queueSize uint32) uint64 {
	return uint64(u.a.Get(caps))*uint64(queueSize) + uint64(u.b.Get(caps))
}

// VirtqUmems are all three.
var VirtqUmems = [...]VirtqUmem{
	{Virtq.field("umem_1_id", 0x180, 32), Virtq.field("umem_1_size", 0x1a0, 32), Virtq.field64("umem_1_offset", 0x1c0), VirtioCapUmem1A, VirtioCapUmem1B},
	{Virtq.field("umem_2_id", 0x200, 32), Virtq.field("umem_2_size", 0x220, 32), Virtq.field64("umem_2_offset", 0x240), VirtioCapUmem2A, VirtioCapUmem2B},
	{Virtq.field("umem_3_id", 0x280, 32), Virtq.field("umem_3_size", 0x2a0, 32), Virtq.field64("umem_3_offset", 0x2c0), VirtioCapUmem3A, VirtioCapUmem3B},
}

// An ObjectVirtq, which follows the header of a command or of its output.
var (
	NetQ = layoutFrom(DPDK, "virtio_net_q", 0x600)

	NetQModify         = NetQ.field64("modify_field_select", 0x0)
	NetQTSOIPv4        = NetQ.flag("tso_ipv4", 0x80)
	NetQTSOIPv6        = NetQ.flag("tso_ipv6", 0x81)
	NetQTxCsum         = NetQ.flag("tx_csum", 0x82)
	NetQRxCsum         = NetQ.flag("rx_csum", 0x83)
	NetQLogEnable      = NetQ.flag("dirty_bitmap_dump_enable", 0x8a)
	NetQLogPage        = NetQ.field("vhost_log_page", 0x8b, 5) // its encoding is unconfirmed; DPDK leaves it 0
	NetQState          = NetQ.field("state", 0x9c, 4)
	NetQTIS            = NetQ.field("tisn_or_qpn", 0xa8, 24)
	NetQLogKey         = NetQ.field("dirty_bitmap_mkey", 0xc0, 32)
	NetQLogSize        = NetQ.field("dirty_bitmap_size", 0xe0, 32)
	NetQLogAddr        = NetQ.field64("dirty_bitmap_addr", 0x100)
	NetQAvailableIndex = NetQ.field("hw_available_index", 0x140, 16)
	NetQUsedIndex      = NetQ.field("hw_used_index", 0x150, 16)
	NetQContext        = NetQ.part("virtio_q_context", 0x200, 0x400)
)

// An ObjectVirtqCounters, likewise.
var (
	VirtqCounters = layoutFrom(DPDK, "virtio_q_counters", 0x1d0)

	VirtqReceived       = VirtqCounters.field64("received_desc", 0x80)
	VirtqCompleted      = VirtqCounters.field64("completed_desc", 0xc0)
	VirtqErrorCQEs      = VirtqCounters.field("error_cqes", 0x100, 32)
	VirtqBadDescriptors = VirtqCounters.field("bad_desc_errors", 0x120, 32)
	VirtqLongChains     = VirtqCounters.field("exceed_max_chain", 0x140, 32)
	VirtqInvalidBuffers = VirtqCounters.field("invalid_buffer", 0x160, 32)
)

// Values of NetQState.
const (
	VirtqInit = iota
	VirtqReady
	VirtqSuspended
	VirtqError
)

// Bits of NetQModify.
const (
	ModifyVirtqState     = 1 << 0
	ModifyVirtqLog       = 1 << 3
	ModifyVirtqLogEnable = 1 << 4
)

// Values of VirtqEventMode, and bit numbers in VirtioCapEventMode.
const (
	VirtqNoEvents   = 0
	VirtqEventsByQP = 1
)

const (
	// VirtqSplit is a VirtqType, and a bit number in VirtioCapQueueType.
	VirtqSplit = 0
	// ListOfVirtqs is a RqtcListType.
	ListOfVirtqs = 1
)
