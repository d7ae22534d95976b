package mlx5_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// places returns where each header that has a declaration puts it.
func places(d prm.Declaration, headers ...cHeader) (found [][2]int) {
	for _, h := range headers {
		s := cmp.Or(h.structs["mlx5_ifc_"+d.Layout+"_bits"], h.structs[d.Layout])
		if offset, width, ok := member(s, cmp.Or(d.Linux, d.Field)); ok {
			found = append(found, [2]int{offset, width})
		}
	}
	return found
}

// checkDeclarations needs one of Linux's headers to agree, since it has widened some
// fields and given some names to others.
func checkDeclarations(t *testing.T, headers ...cHeader) {
	t.Helper()
	checked := 0
	for _, d := range prm.Declarations() {
		if d.Source != prm.Debian {
			continue
		}
		checked++
		if found := places(d, headers...); !slices.Contains(found, [2]int{d.Offset, d.Width}) {
			t.Errorf("%s.%s is declared with offset and width [%#x %#x]; the headers have %#x", d.Layout, d.Field, d.Offset, d.Width, found)
		}
	}
	if checked == 0 {
		t.Error("nothing was declared")
	}
	t.Logf("%d declarations", checked)
}

// checkSegments compares the fields that have a tag.
func checkSegments(t *testing.T, tag string, h cHeader) {
	t.Helper()
	for _, s := range prm.Segments() {
		for f := range s.Type.Fields() {
			name := f.Tag.Get(tag)
			if name == "" {
				if f.Name != "_" && f.Tag.Get("c")+f.Tag.Get("linux")+f.Tag.Get("dpdk") == "" {
					t.Errorf("%v.%s names no C member", s.Type, f.Name)
				}
				continue
			}
			if offset, size, ok := member(h.structs[s.C], name); !ok || offset != int(f.Offset) || size != int(f.Type.Size()) {
				t.Errorf("%v.%s has %d bytes at %d; %s.%s has %d at %d", s.Type, f.Name, f.Type.Size(), f.Offset, s.C, name, size, offset)
			}
		}
		if s.Type.Size()%prm.SegmentSize != 0 {
			t.Errorf("%v has %d bytes, which is not whole segments", s.Type, s.Type.Size())
		}
	}
}

func checkConstants(t *testing.T, h cHeader, prefix string, ours map[string]int64) {
	t.Helper()
	for name, value := range ours {
		if theirs, ok := h.constants[prefix+name]; !ok || uint32(theirs) != uint32(value) {
			t.Errorf("%s%s is %#x here; the header has %#x (found: %t)", prefix, name, value, theirs, ok)
		}
	}
}

// namedValues returns the values up to limit that have a name.
func namedValues[T interface {
	~uint8 | ~uint16
	fmt.Stringer
}](limit int) map[string]int64 {
	values := map[string]int64{}
	for v := range limit {
		if name := T(v).String(); !strings.Contains(name, "0x") {
			values[name] = int64(v)
		}
	}
	return values
}

func TestLayoutsMatchLinux(t *testing.T) {
	older, newer := linuxHeader(t, "6.1"), linuxHeader(t, "6.12")
	checkDeclarations(t, older, newer)
	checkSegments(t, "linux", newer)
	opcodes := namedValues[prm.Opcode](1 << 12)
	delete(opcodes, prm.OpSetRegexParams.String()) // only DPDK has it
	checkConstants(t, newer, "MLX5_CMD_OP_", opcodes)
	checkConstants(t, newer, "MLX5_CMD_STAT_", namedValues[prm.Status](1<<8))
	checkConstants(t, older, "MLX5_CAP_", map[string]int64{"VECTOR_CALC": int64(prm.CapTypeVectorCalc)})
	checkConstants(t, newer, "MLX5_", map[string]int64{
		"CAP_ETHERNET_OFFLOADS": int64(prm.CapTypeEthernet), "CAP_ATOMIC": int64(prm.CapTypeAtomic),
		"CAP_ROCE": int64(prm.CapTypeRoCE), "CAP_FLOW_TABLE": int64(prm.CapTypeFlowTable),
		"CAP_VDPA_EMULATION": int64(prm.CapTypeVirtio), "CAP_CRYPTO": int64(prm.CapTypeCrypto), "CAP_DEV_EVENT": int64(prm.CapTypeEvents),
		"EVENT_TYPE_CQ_ERROR": int64(prm.EventCQError), "EVENT_TYPE_WQ_CATAS_ERROR": int64(prm.EventQueueFatal),
		"EVENT_TYPE_PORT_CHANGE": int64(prm.EventPortChange), "EVENT_TYPE_CMD": int64(prm.EventCommand),
		"EVENT_TYPE_PAGE_REQUEST": int64(prm.EventPageRequest), "EVENT_TYPE_OBJECT_CHANGE": int64(prm.EventObjectChange),
		"MKC_ACCESS_MODE_MTT": prm.AccessModeMTT, "MKC_ACCESS_MODE_KLMS": prm.AccessModeKLM, "MKC_ACCESS_MODE_KSM": prm.AccessModeKSM,
		"QPC_STATE_RTS": prm.QPStateRTS, "QPC_STATE_ERR": prm.QPStateError, "QPC_PM_STATE_MIGRATED": prm.QPMigrated,
		"FLOW_CONTEXT_ACTION_FWD_DEST": prm.ActionForward, "IFC_FLOW_DESTINATION_TYPE_TIR": prm.DestTIR,
		"MANAGE_PAGES_IN_OP_MOD_HCA_RETURN_PAGES": prm.PagesTake, "QUERY_PAGES_IN_OP_MOD_INIT_PAGES": prm.PagesInit,
		"OPCODE_ENHANCED_MPSW": int64(prm.WQEEnhancedMPSW),
	})
}

func TestLayoutsMatchVerbs(t *testing.T) {
	h := verbsHeader(t)
	checkSegments(t, "c", h)
	checkConstants(t, h, "MLX5_", map[string]int64{
		"OPCODE_SEND": int64(prm.WQESend), "OPCODE_SEND_IMM": int64(prm.WQESendImm), "OPCODE_TSO": int64(prm.WQETSO),
		"OPCODE_RDMA_WRITE": int64(prm.WQERDMAWrite), "OPCODE_RDMA_WRITE_IMM": int64(prm.WQERDMAWriteImm),
		"OPCODE_RDMA_READ": int64(prm.WQERDMARead), "OPCODE_UMR": int64(prm.WQEUMR), "OPCODE_MMO": int64(prm.WQEMMO),
		"OPCODE_ATOMIC_CS": int64(prm.WQECompareSwap), "OPCODE_ATOMIC_MASKED_CS": int64(prm.WQEMaskedCompareSwap),
		"OPCODE_ATOMIC_FA": int64(prm.WQEFetchAdd), "OPCODE_ATOMIC_MASKED_FA": int64(prm.WQEMaskedFetchAdd),
		"WQE_CTRL_CQ_UPDATE": prm.CtrlCompletion, "WQE_CTRL_FENCE": prm.CtrlFence,
		"WQE_CTRL_INITIATOR_SMALL_FENCE": prm.CtrlSmallFence, "WQE_CTRL_SOLICITED": prm.CtrlSolicited,
		"ETH_WQE_L3_CSUM": prm.EthL3Checksum, "ETH_WQE_L4_CSUM": prm.EthL4Checksum,
		"INLINE_SEG": prm.InlineData, "INVALID_LKEY": prm.InvalidKey, "CQ_DOORBELL": prm.UARArmCQ,
		"WQE_UMR_CTRL_FLAG_INLINE": prm.UMRInline, "WQE_UMR_CTRL_MKEY_MASK_LEN": prm.UMRMaskLen,
		"WQE_UMR_CTRL_MKEY_MASK_FREE": prm.UMRMaskFree, "WQE_UMR_CTRL_MKEY_MASK_START_ADDR": prm.UMRMaskStartAddr,
		"CQE_REQ_ERR": int64(prm.CQERequestError), "CQE_RESP_ERR": int64(prm.CQEResponseError),
		"CQE_RESP_SEND": int64(prm.CQEResponseSend), "CQE_INVALID": int64(prm.CQEInvalid),
		"CQE_L3_OK": prm.CQEL3OK, "CQE_L4_OK": prm.CQEL4OK, "CQE_SYNDROME_WR_FLUSH_ERR": int64(prm.SyndromeFlushed),
		"RCV_DBR": prm.RecordReceive / 4, "SND_DBR": prm.RecordSend / 4,
	})
}
