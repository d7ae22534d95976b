package prm

// RoCE capabilities.
var (
	RoCECap = layout("roce_cap", 0x800)

	RoCECapLoopbackWhenEnabled = RoCECap.flag("fl_rc_qp_when_roce_enabled", 0x6)
	RoCECapQPTSFormat          = RoCECap.field("qp_ts_format", 0x1e, 2)
	RoCECapIPVersions          = RoCECap.field("l3_type", 0x8c, 4)
	RoCECapVersions            = RoCECap.field("roce_version", 0x98, 8) // a bit for each
	RoCECapMinSourcePort       = RoCECap.field("r_roce_min_src_udp_port", 0xd0, 16)
	RoCECapAddresses           = RoCECap.field("roce_address_table_size", 0xf0, 16)
)

// An entry of the table of source addresses. An IPv4 address is mapped into IPv6.
var (
	RoCEAddress = layout("roce_addr_layout", 0x100)

	RoCEAddressIP      = RoCEAddress.part("source_l3_address", 0x0, 0x80)
	RoCEAddressMACHigh = RoCEAddress.field("source_mac_47_32", 0x90, 16)
	RoCEAddressMACLow  = RoCEAddress.field("source_mac_31_0", 0xa0, 32)
	RoCEAddressIsIPv6  = RoCEAddress.field("roce_l3_type", 0xd4, 4)
	RoCEAddressVersion = RoCEAddress.field("roce_version", 0xd8, 8)
)

// SET_ROCE_ADDRESS. An entry of zeros is unused.
var (
	SetRoCEAddressIn = layout("set_roce_address_in", 0x180)

	SetRoCEAddressIndex = SetRoCEAddressIn.field("roce_address_index", 0x40, 16)
	SetRoCEAddressEntry = SetRoCEAddressIn.part("roce_address", 0x80, 0x100)
)

// How the packets of a Path are marked.
var (
	PathTrafficClass = Path.field("tclass", 0x64, 8)
	PathFlowLabel    = Path.field("flow_label", 0x6c, 20)
	PathDSCP         = Path.field("dscp", 0x10a, 6)
	PathPriority     = Path.field("eth_prio", 0x121, 3)
)

// RoCEv2 is a value of RoCEAddressVersion.
const RoCEv2 = 2

// Values of QpcAtomicMode, from Linux's driver.h.
const (
	AtomicModePlain  = 1 // IB_COMP
	AtomicMode8Bytes = 3 // which allows the masked operations too
)

// MACField is an Ethernet address that is split over two fields.
type MACField struct{ high, low Field }

// The addresses of a Path and of a RoCEAddress.
var (
	PathRemoteMAC  = MACField{PathRemoteMACHigh, PathRemoteMACLow}
	RoCEAddressMAC = MACField{RoCEAddressMACHigh, RoCEAddressMACLow}
)

// Get reads the address of the structure that starts b.
func (f MACField) Get(b []byte) (mac [6]byte) {
	(*BE16)(mac[:]).Set(uint16(f.high.Get(b)))
	(*BE32)(mac[2:]).Set(f.low.Get(b))
	return mac
}

// Set stores the address.
func (f MACField) Set(b []byte, mac [6]byte) {
	f.high.Set(b, uint32((*BE16)(mac[:]).Get()))
	f.low.Set(b, (*BE32)(mac[2:]).Get())
}

// The rest is public only in Mellanox's libmlx5 (src/qp.c, ec.c and wqe.h), so no
// test compares it with a header.

// OpmodMasked64 makes a masked atomic one of 8 bytes. After the RemoteSeg, a
// compare-swap has an AtomicSeg of values and one of masks. A fetch-add has one,
// whose Compare marks the top bit of each field.
const OpmodMasked64 = 8 | (3 - 2)

// OpmodCalc makes a WQESend a calculation, whose result is the message.
const OpmodCalc = 0xff

// CalcSeg follows the control segment of a calculation. The vectors lie back to
// back. The matrix has a row for each, and a byte in that for each output. The
// outputs are interleaved by chunk; three are padded to four.
type CalcSeg struct {
	Ops        [4]uint8 // one for each output
	_          [9]byte
	Mode       uint8
	_          uint8
	Vectors    uint8
	_          [4]byte
	MatrixKey  BE32
	MatrixAddr BE64
	VectorSize BE32
	VectorKey  BE32
	VectorAddr BE64
}

const (
	// CalcSegments is the length of a calculation, with its control segment.
	CalcSegments = 4
	// CalcXor is the only value of CalcSeg.Ops that is known.
	CalcXor = 5
	// CalcMatrix and CalcByteSymbols are bits of CalcSeg.Mode. Its lowest are n,
	// for chunks of CalcChunk<<n bytes.
	CalcMatrix, CalcByteSymbols = 1 << 7, 1 << 4
	// CalcChunk is the smallest chunk.
	CalcChunk = 64
)

// CalcColumns returns how many outputs the adapter makes when asked for 1 to 4.
func CalcColumns(outputs int) int {
	if outputs == 3 {
		return 4
	}
	return outputs
}
