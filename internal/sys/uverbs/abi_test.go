package uverbs_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	m "github.com/gopmd/gopmd/internal/abi/mlx5abi"
	"github.com/gopmd/gopmd/internal/abi/rdmaabi"
	u "github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// layouts gives each structure's C name, then the C names of its named fields.
var layouts = map[reflect.Type]string{
	u.HeaderType: "ib_uverbs_ioctl_hdr length object_id method_id num_attrs driver_id",
	u.AttrType:   "ib_uverbs_attr attr_id len flags attr_data.enum_data.elem_id data",
	reflect.TypeFor[u.DeviceAttr](): `ib_uverbs_query_device_resp fw_ver node_guid sys_image_guid max_mr_size page_size_cap
		vendor_id vendor_part_id hw_ver max_qp max_qp_wr device_cap_flags max_sge max_sge_rd max_cq max_cqe max_mr max_pd
		max_qp_rd_atom max_qp_init_rd_atom atomic_cap max_ah max_pkeys local_ca_ack_delay phys_port_cnt`,
	reflect.TypeFor[u.QueryPort](): "ib_uverbs_query_port port_num",
	reflect.TypeFor[u.PortAttr](): `ib_uverbs_query_port_resp port_cap_flags max_msg_sz gid_tbl_len pkey_tbl_len lid state
		max_mtu active_mtu active_width active_speed phys_state link_layer flags`,
	reflect.TypeFor[u.GIDEntry](): "ib_uverbs_gid_entry gid gid_index port_num gid_type netdev_ifindex",
	reflect.TypeFor[u.RegMR]():    "ib_uverbs_reg_mr start length hca_va pd_handle access_flags",
	reflect.TypeFor[u.MR]():       "ib_uverbs_reg_mr_resp mr_handle lkey rkey",
	reflect.TypeFor[u.CreateCQ](): "ib_uverbs_create_cq user_handle cqe comp_vector comp_channel",
	reflect.TypeFor[u.CQ]():       "ib_uverbs_create_cq_resp cq_handle cqe",
	reflect.TypeFor[u.Destroy]():  "ib_uverbs_destroy_qp qp_handle",
	reflect.TypeFor[u.CreateQP](): `ib_uverbs_create_qp user_handle pd_handle send_cq_handle recv_cq_handle max_send_wr
		max_recv_wr max_send_sge max_recv_sge max_inline_data sq_sig_all qp_type`,
	reflect.TypeFor[u.QP](): "ib_uverbs_create_qp_resp qp_handle qpn max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data",
	reflect.TypeFor[u.ModifyQP](): "ib_uverbs_ex_modify_qp" + strings.ReplaceAll(" dest.dgid dest.flow_label dest.dlid dest.sgid_index"+
		" dest.hop_limit dest.traffic_class dest.sl dest.src_path_bits dest.static_rate dest.is_global dest.port_num qp_handle"+
		" attr_mask qkey rq_psn sq_psn dest_qp_num qp_access_flags pkey_index qp_state path_mtu max_rd_atomic"+
		" max_dest_rd_atomic min_rnr_timer port_num timeout retry_cnt rnr_retry", " ", " base."),
	reflect.TypeFor[u.CreateAH](): `ib_uverbs_create_ah pd_handle attr.grh.dgid attr.grh.flow_label attr.grh.sgid_index
		attr.grh.hop_limit attr.grh.traffic_class attr.dlid attr.sl attr.src_path_bits attr.static_rate attr.is_global attr.port_num`,
	reflect.TypeFor[u.PostSend]():        "ib_uverbs_post_send qp_handle wr_count sge_count wqe_size",
	reflect.TypeFor[u.AsyncEvent]():      "ib_uverbs_async_event_desc element event_type",
	reflect.TypeFor[m.PortInfo]():        "mlx5_ib_uapi_query_port flags vport esw_owner_vhca_id reg_c0.value reg_c0.mask",
	reflect.TypeFor[m.ContextRequest]():  "mlx5_ib_alloc_ucontext_req_v2 total_num_bfregs flags max_cqe_version lib_caps",
	reflect.TypeFor[m.ContextResponse](): "mlx5_ib_alloc_ucontext_resp comp_mask dump_fill_mkey",
}

// oracle is a C program that compiles only if every claim holds.
type oracle struct{ strings.Builder }

func claim[T ~uint8 | ~uint16 | ~uint32 | ~int](o *oracle, prefix string, values map[string]T) {
	for name, value := range values {
		fmt.Fprintf(o, "_Static_assert((%s%s) == %d, \"%[1]s%[2]s\");\n", prefix, name, value)
	}
}

// fields claims the place of each named field, and returns the names left over.
func (o *oracle) fields(layout reflect.Type, c string, offset int, names []string) []string {
	for i := range layout.NumField() {
		field := layout.Field(i)
		size := binary.Size(reflect.New(field.Type).Interface())
		if field.Type.Kind() == reflect.Struct {
			names = o.fields(field.Type, c, offset, names)
		} else if field.Name != "_" {
			claim(o, "", map[string]int{
				fmt.Sprintf("offsetof(struct %s, %s)", c, names[0]):      offset,
				fmt.Sprintf("sizeof(((struct %s *)0)->%s)", c, names[0]): size,
			})
			names = names[1:]
		}
		offset += size
	}
	return names
}

func TestMatchesHeaders(t *testing.T) {
	gcc := testenv.Program(t, "gcc", "gcc")
	if _, err := os.Stat("/usr/include/infiniband/verbs.h"); err != nil {
		testenv.Missing(t, "install libibverbs-dev")
	}
	o := new(oracle)
	for _, header := range strings.Fields(`stddef.h infiniband/verbs.h rdma/rdma_user_ioctl_cmds.h rdma/ib_user_ioctl_verbs.h
		rdma/mlx5-abi.h rdma/mlx5_user_ioctl_cmds.h rdma/mlx5_user_ioctl_verbs.h`) {
		fmt.Fprintf(o, "#include <%s>\n", header)
	}
	o.WriteString("#define CORE(o, m) (UVERBS_OBJECT_##o << 16 | UVERBS_METHOD_##m)\n")
	o.WriteString("#define MLX5(o, m) (MLX5_IB_OBJECT_##o << 16 | MLX5_IB_METHOD_##o##_##m)\n")
	for layout, text := range layouts {
		names := strings.Fields(text)
		claim(o, "sizeof", map[string]int{"(struct " + names[0] + ")": binary.Size(reflect.New(layout).Interface())})
		if rest := o.fields(layout, names[0], 0, names[1:]); len(rest) > 0 {
			t.Errorf("%v lacks %v", layout, rest)
		}
	}
	coreClaims(o)
	mlx5Claims(o)
	compile := exec.Command(gcc, "-fsyntax-only", "-xc", "-")
	compile.Stdin = strings.NewReader(o.String())
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func coreClaims(o *oracle) {
	claim(o, "", map[string]uint32{
		"RDMA_VERBS_IOCTL": u.Ioctl, "IB_USER_VERBS_ABI_VERSION": u.CoreABI, "IBV_PORT_ACTIVE": u.PortActive,
		"IBV_LINK_LAYER_ETHERNET": u.LinkLayerEthernet, "IB_UVERBS_GID_TYPE_ROCE_V2": u.GIDTypeRoCEv2,
		"sizeof(struct ib_uverbs_send_wr)": u.SendRequestSize, "256 << (IBV_MTU_4096 - 1)": uint32(u.MTU(5).Bytes()),
	})
	claim(o, "RDMA_DRIVER_", map[string]u.DriverID{"MLX5": rdmaabi.DriverMLX5, "HNS": rdmaabi.DriverHNS, "RXE": rdmaabi.DriverRXE})
	claim(o, "CORE", map[string]u.Method{
		"(DEVICE, INVOKE_WRITE)": u.MethodInvokeWrite, "(DEVICE, GET_CONTEXT)": u.MethodGetContext,
		"(DEVICE, QUERY_GID_ENTRY)": u.MethodQueryGID, "(ASYNC_EVENT, ASYNC_EVENT_ALLOC)": u.MethodAllocAsyncEvent,
	})
	claim(o, "UVERBS_ATTR_", map[string]u.AttrID{
		"CORE_IN": u.AttrCoreIn, "CORE_OUT": u.AttrCoreOut, "WRITE_CMD": u.AttrWriteCmd, "UHW_IN": u.AttrDriverIn,
		"UHW_OUT": u.AttrDriverOut, "GET_CONTEXT_NUM_COMP_VECTORS": u.AttrContextVectors, "QUERY_GID_ENTRY_PORT": u.AttrGIDPort,
		"QUERY_GID_ENTRY_GID_INDEX": u.AttrGIDIndex, "QUERY_GID_ENTRY_FLAGS": u.AttrGIDFlags,
		"QUERY_GID_ENTRY_RESP_ENTRY": u.AttrGIDEntry, "ASYNC_EVENT_ALLOC_FD_HANDLE": u.AttrAsyncEventFD,
	})
	claim(o, "IB_USER_VERBS_CMD_", map[string]u.Command{
		"QUERY_DEVICE": u.CmdQueryDevice, "QUERY_PORT": u.CmdQueryPort, "ALLOC_PD": u.CmdAllocPD, "DEALLOC_PD": u.CmdDeallocPD,
		"CREATE_AH": u.CmdCreateAH, "DESTROY_AH": u.CmdDestroyAH, "REG_MR": u.CmdRegMR, "DEREG_MR": u.CmdDeregMR,
		"CREATE_CQ": u.CmdCreateCQ, "DESTROY_CQ": u.CmdDestroyCQ, "CREATE_QP": u.CmdCreateQP, "MODIFY_QP": u.CmdModifyQP,
		"DESTROY_QP": u.CmdDestroyQP, "POST_SEND": u.CmdPostSend, "FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_MODIFY_QP": u.CmdModifyQPEx,
	})
	claim(o, "IB_UVERBS_ACCESS_", map[string]u.Access{
		"LOCAL_WRITE": u.AccessLocalWrite, "REMOTE_WRITE": u.AccessRemoteWrite, "REMOTE_READ": u.AccessRemoteRead,
		"REMOTE_ATOMIC": u.AccessRemoteAtomic, "RELAXED_ORDERING": u.AccessRelaxedOrdering,
	})
	claim(o, "IB_UVERBS_QPT_", map[string]u.QPType{"RC": u.QPTypeRC, "UD": u.QPTypeUD})
	claim(o, "IBV_QPS_", map[string]u.QPState{"RESET": u.QPReset, "INIT": u.QPInit, "RTR": u.QPRTR, "RTS": u.QPRTS, "ERR": u.QPError})
	claim(o, "IBV_QP_", map[string]u.QPMask{
		"STATE": u.MaskState, "ACCESS_FLAGS": u.MaskAccess, "PKEY_INDEX": u.MaskPKeyIndex, "PORT": u.MaskPort, "QKEY": u.MaskQKey,
		"AV": u.MaskDest, "PATH_MTU": u.MaskPathMTU, "TIMEOUT": u.MaskTimeout, "RETRY_CNT": u.MaskRetryCount,
		"RNR_RETRY": u.MaskRNRRetry, "RQ_PSN": u.MaskRecvPSN, "MAX_QP_RD_ATOMIC": u.MaskMaxRdAtomic,
		"MIN_RNR_TIMER": u.MaskMinRNRTimer, "SQ_PSN": u.MaskSendPSN, "MAX_DEST_RD_ATOMIC": u.MaskMaxDestRdAtomic, "DEST_QPN": u.MaskDestQPN,
	})
	claim(o, "IBV_EVENT_", map[string]u.EventType{
		"CQ_ERR": u.EventCQError, "QP_FATAL": u.EventQPFatal, "QP_REQ_ERR": u.EventQPRequestError,
		"QP_ACCESS_ERR": u.EventQPAccessError, "DEVICE_FATAL": u.EventDeviceFatal, "PORT_ACTIVE": u.EventPortActive,
		"PORT_ERR": u.EventPortError, "GID_CHANGE": u.EventGIDChange,
	})
}

func mlx5Claims(o *oracle) {
	claim(o, "MLX5", map[string]u.Method{
		"(DEVX, OTHER)": m.General, "(DEVX, QUERY_EQN)": m.QueryEQN, "(DEVX, SUBSCRIBE_EVENT)": m.Subscribe,
		"(DEVX_OBJ, CREATE)": m.CreateObject, "(DEVX_OBJ, DESTROY)": m.DestroyObject, "(DEVX_OBJ, MODIFY)": m.ModifyObject,
		"(DEVX_OBJ, QUERY)": m.QueryObject, "(DEVX_UMEM, REG)": m.RegUmem, "(DEVX_UMEM, DEREG)": m.DeregUmem,
		"(FLOW_MATCHER, CREATE)": m.CreateMatcher, "(FLOW_MATCHER, DESTROY)": m.DestroyMatcher,
		"(DEVX_ASYNC_EVENT_FD, ALLOC)": m.AllocEventFD,
	})
	claim(o, "", map[string]u.Method{
		"UVERBS_OBJECT_DEVICE << 16 | MLX5_IB_METHOD_QUERY_PORT":    m.QueryPort,
		"MLX5_IB_OBJECT_VAR << 16 | MLX5_IB_METHOD_VAR_OBJ_ALLOC":   m.AllocVAR,
		"MLX5_IB_OBJECT_VAR << 16 | MLX5_IB_METHOD_VAR_OBJ_DESTROY": m.DestroyVAR,
		"MLX5_IB_OBJECT_UAR << 16 | MLX5_IB_METHOD_UAR_OBJ_ALLOC":   m.AllocUAR,
		"MLX5_IB_OBJECT_UAR << 16 | MLX5_IB_METHOD_UAR_OBJ_DESTROY": m.DestroyUAR,
		"UVERBS_OBJECT_FLOW << 16 | MLX5_IB_METHOD_CREATE_FLOW":     m.CreateFlow,
		"UVERBS_OBJECT_FLOW << 16 | MLX5_IB_METHOD_DESTROY_FLOW":    m.DestroyFlow,
	})
	for _, method := range strings.Fields(`DEVX_OBJ_CREATE DEVX_OBJ_DESTROY DEVX_OBJ_MODIFY DEVX_OBJ_QUERY DEVX_UMEM_REG
		DEVX_UMEM_DEREG FLOW_MATCHER_CREATE FLOW_MATCHER_DESTROY DEVX_ASYNC_EVENT_FD_ALLOC VAR_OBJ_ALLOC VAR_OBJ_DESTROY
		UAR_OBJ_ALLOC UAR_OBJ_DESTROY CREATE_FLOW DESTROY_FLOW`) {
		claim(o, "MLX5_IB_ATTR_"+method, map[string]u.AttrID{"_HANDLE": m.Self})
	}
	for _, method := range []string{"CREATE", "MODIFY", "QUERY"} {
		claim(o, "MLX5_IB_ATTR_DEVX_OBJ_"+method, map[string]u.AttrID{"_CMD_IN": m.ObjectIn, "_CMD_OUT": m.ObjectOut})
	}
	claim(o, "MLX5_IB_ATTR_QUERY_", map[string]u.AttrID{"PORT_PORT_NUM": m.PortNumber, "PORT": m.PortResult})
	claim(o, "MLX5_IB_UAPI_QUERY_PORT_", map[string]int{"VPORT": m.PortHasVport})
	claim(o, "MLX5_IB_ATTR_DEVX_", map[string]u.AttrID{
		"OTHER_CMD_IN": m.GeneralIn, "OTHER_CMD_OUT": m.GeneralOut, "QUERY_EQN_USER_VEC": m.EQNVector, "QUERY_EQN_DEV_EQN": m.EQNNumber,
		"ASYNC_EVENT_FD_ALLOC_FLAGS": m.EventFDFlags, "SUBSCRIBE_EVENT_FD_HANDLE": m.SubscribeChannel,
		"SUBSCRIBE_EVENT_OBJ_HANDLE": m.SubscribeObject, "SUBSCRIBE_EVENT_TYPE_NUM_LIST": m.SubscribeTypes,
		"SUBSCRIBE_EVENT_FD_NUM": m.SubscribeEventfd, "UMEM_REG_ADDR": m.UmemAddress, "UMEM_REG_LEN": m.UmemLength,
		"UMEM_REG_ACCESS": m.UmemAccess, "UMEM_REG_OUT_ID": m.UmemID, "UMEM_REG_PGSZ_BITMAP": m.UmemPageSizes,
	})
	claim(o, "MLX5_IB_ATTR_", map[string]u.AttrID{
		"FLOW_MATCHER_MATCH_MASK": m.MatcherMask, "FLOW_MATCHER_FLOW_TYPE": m.MatcherType, "FLOW_MATCHER_MATCH_CRITERIA": m.MatcherCriteria,
		"CREATE_FLOW_MATCH_VALUE": m.FlowValue, "CREATE_FLOW_DEST_DEVX": m.FlowDest, "CREATE_FLOW_MATCHER": m.FlowMatcher,
		"FLOW_MATCHER_FT_TYPE": m.MatcherTable, "CREATE_FLOW_FLAGS": m.FlowFlags,
		"VAR_OBJ_ALLOC_MMAP_OFFSET": m.VAROffset, "VAR_OBJ_ALLOC_MMAP_LENGTH": m.VARLength, "VAR_OBJ_ALLOC_PAGE_ID": m.VARPage,
		"UAR_OBJ_ALLOC_TYPE": m.UARType, "UAR_OBJ_ALLOC_MMAP_OFFSET": m.UAROffset, "UAR_OBJ_ALLOC_MMAP_LENGTH": m.UARLength,
		"UAR_OBJ_ALLOC_PAGE_ID": m.UARPage,
	})
	claim(o, "MLX5_", map[string]int{
		"IB_UVERBS_ABI_VERSION": m.Version, "IB_ALLOC_UCTX_DEVX": m.ContextDevX, "LIB_CAP_4K_UAR": m.Lib4KUAR,
		"LIB_CAP_DYN_UAR": m.LibDynamicUAR, "IB_ALLOC_UCONTEXT_RESP_MASK_DUMP_FILL_MKEY": m.HasDumpFillMkey,
		"IB_UAPI_QUERY_PORT_VPORT_REG_C0": m.PortHasRegC0, "IB_UAPI_QUERY_PORT_ESW_OWNER_VHCA_ID": m.PortHasOwner,
		"IB_UAPI_FLOW_TABLE_TYPE_NIC_RX": m.TableReceive, "IB_UAPI_FLOW_TABLE_TYPE_FDB": m.TableFDB, "IB_ATTR_CREATE_FLOW_FLAGS_DEFAULT_MISS": m.FlowToKernel,
		"IB_UAPI_DEVX_CR_EV_CH_FLAGS_OMIT_DATA": m.EventOmitData, "IB_FLOW_TYPE_NORMAL": m.FlowNormal,
		"IB_UAPI_UAR_ALLOC_TYPE_BF": m.UARWriteCombined, "IB_UAPI_UAR_ALLOC_TYPE_NC": m.UARUncached,
	})
}
