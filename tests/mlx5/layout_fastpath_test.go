package mlx5_test

import (
	"maps"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

func init() {
	maps.Copy(dpdkConstants, map[string]uint32{
		"MLX5_COMPRESSED<<2":                  prm.CQECompressed,
		"MLX5_CQE_RESP_FORMAT_HASH":           prm.MiniHash,
		"MLX5_CQE_RESP_FORMAT_CSUM":           prm.MiniChecksum,
		"MLX5_CQE_RESP_FORMAT_CSUM_STRIDX":    prm.MiniChecksumStride,
		"MLX5_WQ_TYPE_CYCLIC_STRIDING_RQ":     prm.WQCyclicStriding,
		"MLX5_MPRQ_LOG_MIN_STRIDE_WQE_SIZE":   prm.MinLogStridingEntry,
		"MLX5_MPRQ_LEN_MASK":                  prm.StrideLengthMask,
		"MLX5_MPRQ_STRIDE_NUM_MASK":           prm.StrideCountMask,
		"MLX5_MPRQ_FILLER_MASK":               prm.StrideFiller,
		"MLX5_TIRC_LRO_ENABLE_MASK_IPV4_LRO":  prm.LROIPv4,
		"MLX5_TIRC_LRO_ENABLE_MASK_IPV6_LRO":  prm.LROIPv6,
		"MLX5_CQE_LRO_PUSH_MASK":              prm.CQELROPush,
		"MLX5_ETH_WQE_L3_INNER_CSUM":          prm.EthInnerL3Checksum,
		"MLX5_ETH_WQE_L4_INNER_CSUM":          prm.EthInnerL4Checksum,
		"MLX5_ETH_WQE_L3_INNER_IPV6":          prm.EthInnerIPv6,
		"MLX5_ETH_WQE_L4_INNER_UDP":           prm.EthInnerUDP,
		"MLX5_ETH_WQE_L3_OUTER_IPV6":          prm.EthOuterIPv6,
		"MLX5_ETH_WQE_L4_OUTER_UDP":           prm.EthOuterUDP,
		"MLX5_HCA_CAP_TIMESTAMP_FORMAT_RT":    prm.CapOnlyRealTime,
		"MLX5_QPC_TIMESTAMP_FORMAT_REAL_TIME": prm.TSRealTime,
	})
}
