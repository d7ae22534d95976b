package prm

// Opcode is a firmware command.
type Opcode uint16

// The commands.
const (
	OpQueryHCACap            Opcode = 0x100
	OpQueryAdapter           Opcode = 0x101
	OpInitHCA                Opcode = 0x102
	OpTeardownHCA            Opcode = 0x103
	OpEnableHCA              Opcode = 0x104
	OpDisableHCA             Opcode = 0x105
	OpQueryPages             Opcode = 0x107
	OpManagePages            Opcode = 0x108
	OpSetHCACap              Opcode = 0x109
	OpQueryISSI              Opcode = 0x10a
	OpSetISSI                Opcode = 0x10b
	OpSetDriverVersion       Opcode = 0x10d
	OpCreateMkey             Opcode = 0x200
	OpQueryMkey              Opcode = 0x201
	OpDestroyMkey            Opcode = 0x202
	OpQuerySpecialContexts   Opcode = 0x203
	OpCreateEQ               Opcode = 0x301
	OpDestroyEQ              Opcode = 0x302
	OpQueryEQ                Opcode = 0x303
	OpCreateCQ               Opcode = 0x400
	OpDestroyCQ              Opcode = 0x401
	OpQueryCQ                Opcode = 0x402
	OpModifyCQ               Opcode = 0x403
	OpCreateQP               Opcode = 0x500
	OpDestroyQP              Opcode = 0x501
	OpResetToInitQP          Opcode = 0x502
	OpInitToRTRQP            Opcode = 0x503
	OpRTRToRTSQP             Opcode = 0x504
	OpRTSToRTSQP             Opcode = 0x505
	OpToErrorQP              Opcode = 0x507
	OpToResetQP              Opcode = 0x50a
	OpQueryQP                Opcode = 0x50b
	OpInitToInitQP           Opcode = 0x50e
	OpCreateSRQ              Opcode = 0x700
	OpDestroySRQ             Opcode = 0x701
	OpQuerySRQ               Opcode = 0x702
	OpQueryESWFunctions      Opcode = 0x740
	OpQueryVportState        Opcode = 0x750
	OpModifyVportState       Opcode = 0x751
	OpQueryESWVportContext   Opcode = 0x752
	OpModifyESWVportContext  Opcode = 0x753
	OpQueryNICVportContext   Opcode = 0x754
	OpModifyNICVportContext  Opcode = 0x755
	OpQueryRoCEAddress       Opcode = 0x760
	OpSetRoCEAddress         Opcode = 0x761
	OpQueryHCAVportContext   Opcode = 0x762
	OpModifyHCAVportContext  Opcode = 0x763
	OpQueryHCAVportGID       Opcode = 0x764
	OpQueryHCAVportPkey      Opcode = 0x765
	OpQueryVnicEnv           Opcode = 0x76f
	OpQueryVportCounter      Opcode = 0x770
	OpAllocQCounter          Opcode = 0x771
	OpDeallocQCounter        Opcode = 0x772
	OpQueryQCounter          Opcode = 0x773
	OpAllocPD                Opcode = 0x800
	OpDeallocPD              Opcode = 0x801
	OpAllocUAR               Opcode = 0x802
	OpDeallocUAR             Opcode = 0x803
	OpAccessReg              Opcode = 0x805
	OpAttachToMcg            Opcode = 0x806
	OpDetachFromMcg          Opcode = 0x807
	OpNop                    Opcode = 0x80d
	OpAllocXrcd              Opcode = 0x80e
	OpDeallocXrcd            Opcode = 0x80f
	OpAllocTransportDomain   Opcode = 0x816
	OpDeallocTransportDomain Opcode = 0x817
	OpSetL2TableEntry        Opcode = 0x829
	OpQueryL2TableEntry      Opcode = 0x82a
	OpDeleteL2TableEntry     Opcode = 0x82b
	OpCreateLAG              Opcode = 0x840
	OpModifyLAG              Opcode = 0x841
	OpQueryLAG               Opcode = 0x842
	OpDestroyLAG             Opcode = 0x843
	OpCreateVportLAG         Opcode = 0x844
	OpDestroyVportLAG        Opcode = 0x845
	OpCreateTIR              Opcode = 0x900
	OpModifyTIR              Opcode = 0x901
	OpDestroyTIR             Opcode = 0x902
	OpQueryTIR               Opcode = 0x903
	OpCreateSQ               Opcode = 0x904
	OpModifySQ               Opcode = 0x905
	OpDestroySQ              Opcode = 0x906
	OpQuerySQ                Opcode = 0x907
	OpCreateRQ               Opcode = 0x908
	OpModifyRQ               Opcode = 0x909
	OpDestroyRQ              Opcode = 0x90a
	OpQueryRQ                Opcode = 0x90b
	OpCreateRMP              Opcode = 0x90c
	OpModifyRMP              Opcode = 0x90d
	OpDestroyRMP             Opcode = 0x90e
	OpQueryRMP               Opcode = 0x90f
	OpCreateTIS              Opcode = 0x912
	OpModifyTIS              Opcode = 0x913
	OpDestroyTIS             Opcode = 0x914
	OpQueryTIS               Opcode = 0x915
	OpCreateRQT              Opcode = 0x916
	OpModifyRQT              Opcode = 0x917
	OpDestroyRQT             Opcode = 0x918
	OpQueryRQT               Opcode = 0x919
	OpSetFlowTableRoot       Opcode = 0x92f
	OpCreateFlowTable        Opcode = 0x930
	OpDestroyFlowTable       Opcode = 0x931
	OpQueryFlowTable         Opcode = 0x932
	OpCreateFlowGroup        Opcode = 0x933
	OpDestroyFlowGroup       Opcode = 0x934
	OpQueryFlowGroup         Opcode = 0x935
	OpSetFlowTableEntry      Opcode = 0x936
	OpQueryFlowTableEntry    Opcode = 0x937
	OpDeleteFlowTableEntry   Opcode = 0x938
	OpAllocFlowCounter       Opcode = 0x939
	OpDeallocFlowCounter     Opcode = 0x93a
	OpQueryFlowCounter       Opcode = 0x93b
	OpModifyFlowTable        Opcode = 0x93c
	OpAllocModifyHeader      Opcode = 0x940
	OpDeallocModifyHeader    Opcode = 0x941
	OpCreateGeneralObject    Opcode = 0xa00
	OpModifyGeneralObject    Opcode = 0xa01
	OpQueryGeneralObject     Opcode = 0xa02
	OpDestroyGeneralObject   Opcode = 0xa03
	OpCreateUCTX             Opcode = 0xa04
	OpDestroyUCTX            Opcode = 0xa06
	OpCreateUmem             Opcode = 0xa08
	OpDestroyUmem            Opcode = 0xa0a
	OpQueryVHCAState         Opcode = 0xb0d
	OpModifyVHCAState        Opcode = 0xb0e
)

var opcodeNames = map[Opcode]string{
	OpQueryHCACap:            "QUERY_HCA_CAP",
	OpQueryAdapter:           "QUERY_ADAPTER",
	OpInitHCA:                "INIT_HCA",
	OpTeardownHCA:            "TEARDOWN_HCA",
	OpEnableHCA:              "ENABLE_HCA",
	OpDisableHCA:             "DISABLE_HCA",
	OpQueryPages:             "QUERY_PAGES",
	OpManagePages:            "MANAGE_PAGES",
	OpSetHCACap:              "SET_HCA_CAP",
	OpQueryISSI:              "QUERY_ISSI",
	OpSetISSI:                "SET_ISSI",
	OpSetDriverVersion:       "SET_DRIVER_VERSION",
	OpCreateMkey:             "CREATE_MKEY",
	OpQueryMkey:              "QUERY_MKEY",
	OpDestroyMkey:            "DESTROY_MKEY",
	OpQuerySpecialContexts:   "QUERY_SPECIAL_CONTEXTS",
	OpCreateEQ:               "CREATE_EQ",
	OpDestroyEQ:              "DESTROY_EQ",
	OpQueryEQ:                "QUERY_EQ",
	OpCreateCQ:               "CREATE_CQ",
	OpDestroyCQ:              "DESTROY_CQ",
	OpQueryCQ:                "QUERY_CQ",
	OpModifyCQ:               "MODIFY_CQ",
	OpCreateQP:               "CREATE_QP",
	OpDestroyQP:              "DESTROY_QP",
	OpResetToInitQP:          "RST2INIT_QP",
	OpInitToRTRQP:            "INIT2RTR_QP",
	OpRTRToRTSQP:             "RTR2RTS_QP",
	OpRTSToRTSQP:             "RTS2RTS_QP",
	OpToErrorQP:              "2ERR_QP",
	OpToResetQP:              "2RST_QP",
	OpQueryQP:                "QUERY_QP",
	OpInitToInitQP:           "INIT2INIT_QP",
	OpCreateSRQ:              "CREATE_SRQ",
	OpDestroySRQ:             "DESTROY_SRQ",
	OpQuerySRQ:               "QUERY_SRQ",
	OpQueryESWFunctions:      "QUERY_ESW_FUNCTIONS",
	OpQueryVportState:        "QUERY_VPORT_STATE",
	OpModifyVportState:       "MODIFY_VPORT_STATE",
	OpQueryESWVportContext:   "QUERY_ESW_VPORT_CONTEXT",
	OpModifyESWVportContext:  "MODIFY_ESW_VPORT_CONTEXT",
	OpQueryNICVportContext:   "QUERY_NIC_VPORT_CONTEXT",
	OpModifyNICVportContext:  "MODIFY_NIC_VPORT_CONTEXT",
	OpQueryRoCEAddress:       "QUERY_ROCE_ADDRESS",
	OpSetRoCEAddress:         "SET_ROCE_ADDRESS",
	OpQueryHCAVportContext:   "QUERY_HCA_VPORT_CONTEXT",
	OpModifyHCAVportContext:  "MODIFY_HCA_VPORT_CONTEXT",
	OpQueryHCAVportGID:       "QUERY_HCA_VPORT_GID",
	OpQueryHCAVportPkey:      "QUERY_HCA_VPORT_PKEY",
	OpQueryVnicEnv:           "QUERY_VNIC_ENV",
	OpQueryVportCounter:      "QUERY_VPORT_COUNTER",
	OpAllocQCounter:          "ALLOC_Q_COUNTER",
	OpDeallocQCounter:        "DEALLOC_Q_COUNTER",
	OpQueryQCounter:          "QUERY_Q_COUNTER",
	OpAllocPD:                "ALLOC_PD",
	OpDeallocPD:              "DEALLOC_PD",
	OpAllocUAR:               "ALLOC_UAR",
	OpDeallocUAR:             "DEALLOC_UAR",
	OpAccessReg:              "ACCESS_REG",
	OpAttachToMcg:            "ATTACH_TO_MCG",
	OpDetachFromMcg:          "DETACH_FROM_MCG",
	OpNop:                    "NOP",
	OpAllocXrcd:              "ALLOC_XRCD",
	OpDeallocXrcd:            "DEALLOC_XRCD",
	OpAllocTransportDomain:   "ALLOC_TRANSPORT_DOMAIN",
	OpDeallocTransportDomain: "DEALLOC_TRANSPORT_DOMAIN",
	OpSetL2TableEntry:        "SET_L2_TABLE_ENTRY",
	OpQueryL2TableEntry:      "QUERY_L2_TABLE_ENTRY",
	OpDeleteL2TableEntry:     "DELETE_L2_TABLE_ENTRY",
	OpCreateLAG:              "CREATE_LAG",
	OpModifyLAG:              "MODIFY_LAG",
	OpQueryLAG:               "QUERY_LAG",
	OpDestroyLAG:             "DESTROY_LAG",
	OpCreateVportLAG:         "CREATE_VPORT_LAG",
	OpDestroyVportLAG:        "DESTROY_VPORT_LAG",
	OpCreateTIR:              "CREATE_TIR",
	OpModifyTIR:              "MODIFY_TIR",
	OpDestroyTIR:             "DESTROY_TIR",
	OpQueryTIR:               "QUERY_TIR",
	OpCreateSQ:               "CREATE_SQ",
	OpModifySQ:               "MODIFY_SQ",
	OpDestroySQ:              "DESTROY_SQ",
	OpQuerySQ:                "QUERY_SQ",
	OpCreateRQ:               "CREATE_RQ",
	OpModifyRQ:               "MODIFY_RQ",
	OpDestroyRQ:              "DESTROY_RQ",
	OpQueryRQ:                "QUERY_RQ",
	OpCreateRMP:              "CREATE_RMP",
	OpModifyRMP:              "MODIFY_RMP",
	OpDestroyRMP:             "DESTROY_RMP",
	OpQueryRMP:               "QUERY_RMP",
	OpCreateTIS:              "CREATE_TIS",
	OpModifyTIS:              "MODIFY_TIS",
	OpDestroyTIS:             "DESTROY_TIS",
	OpQueryTIS:               "QUERY_TIS",
	OpCreateRQT:              "CREATE_RQT",
	OpModifyRQT:              "MODIFY_RQT",
	OpDestroyRQT:             "DESTROY_RQT",
	OpQueryRQT:               "QUERY_RQT",
	OpSetFlowTableRoot:       "SET_FLOW_TABLE_ROOT",
	OpCreateFlowTable:        "CREATE_FLOW_TABLE",
	OpDestroyFlowTable:       "DESTROY_FLOW_TABLE",
	OpQueryFlowTable:         "QUERY_FLOW_TABLE",
	OpCreateFlowGroup:        "CREATE_FLOW_GROUP",
	OpDestroyFlowGroup:       "DESTROY_FLOW_GROUP",
	OpQueryFlowGroup:         "QUERY_FLOW_GROUP",
	OpSetFlowTableEntry:      "SET_FLOW_TABLE_ENTRY",
	OpQueryFlowTableEntry:    "QUERY_FLOW_TABLE_ENTRY",
	OpDeleteFlowTableEntry:   "DELETE_FLOW_TABLE_ENTRY",
	OpAllocFlowCounter:       "ALLOC_FLOW_COUNTER",
	OpDeallocFlowCounter:     "DEALLOC_FLOW_COUNTER",
	OpQueryFlowCounter:       "QUERY_FLOW_COUNTER",
	OpModifyFlowTable:        "MODIFY_FLOW_TABLE",
	OpAllocModifyHeader:      "ALLOC_MODIFY_HEADER_CONTEXT",
	OpDeallocModifyHeader:    "DEALLOC_MODIFY_HEADER_CONTEXT",
	OpCreateGeneralObject:    "CREATE_GENERAL_OBJECT",
	OpModifyGeneralObject:    "MODIFY_GENERAL_OBJECT",
	OpQueryGeneralObject:     "QUERY_GENERAL_OBJECT",
	OpDestroyGeneralObject:   "DESTROY_GENERAL_OBJECT",
	OpCreateUCTX:             "CREATE_UCTX",
	OpDestroyUCTX:            "DESTROY_UCTX",
	OpCreateUmem:             "CREATE_UMEM",
	OpDestroyUmem:            "DESTROY_UMEM",
	OpQueryVHCAState:         "QUERY_VHCA_STATE",
	OpModifyVHCAState:        "MODIFY_VHCA_STATE",
}

// String returns the name in the manual.
func (op Opcode) String() string { return nameOf(opcodeNames, op, "command") }
