package mlx5_test

import "github.com/gopmd/gopmd/pmd/common/mlx5/prm"

const (
	xtsOrder = "MLX5_BSF_SIZE_64B<<MLX5_BSF_SIZE_OFFSET | MLX5_BSF_P_TYPE_CRYPTO<<MLX5_BSF_P_TYPE_OFFSET | MLX5_ENCRYPTION_STANDARD_AES_XTS | " +
		"MLX5_ENCRYPTION_ORDER_ENCRYPTED_RAW_"
	gcmType = "MLX5_ENCRYPTION_TYPE_AES_GCM<<MLX5_CRYPTO_MMO_TYPE_OFFSET | MLX5_CRYPTO_OP_TYPE_"
)

// dpdkConstants has our value for each C expression over DPDK's header.
var dpdkConstants = map[string]uint32{
	xtsOrder + "MEMORY<<MLX5_ENCRYPTION_ORDER_OFFSET": prm.BSFEncrypt,
	xtsOrder + "WIRE<<MLX5_ENCRYPTION_ORDER_OFFSET":   prm.BSFDecrypt,
	gcmType + "ENCRYPTION<<MLX5_CRYPTO_MMO_OP_OFFSET": prm.GCMEncrypt,
	gcmType + "DECRYPTION<<MLX5_CRYPTO_MMO_OP_OFFSET": prm.GCMDecrypt,

	"MLX5_BLOCK_SIZE_512B":            prm.DataUnitCode(512),
	"MLX5_BLOCK_SIZE_520B":            prm.DataUnitCode(520),
	"MLX5_BLOCK_SIZE_4048B":           prm.DataUnitCode(4048),
	"MLX5_BLOCK_SIZE_4096B":           prm.DataUnitCode(4096),
	"MLX5_BLOCK_SIZE_4160B":           prm.DataUnitCode(4160),
	"MLX5_BLOCK_SIZE_1MB":             prm.DataUnitCode(1 << 20),
	"MLX5_CRYPTO_KEY_SIZE_128b":       prm.KeySize128,
	"MLX5_CRYPTO_KEY_SIZE_256b":       prm.KeySize256,
	"MLX5_CRYPTO_KEY_PURPOSE_AES_XTS": prm.KeyPurposeXTS,
	"MLX5_CRYPTO_KEY_PURPOSE_GCM":     prm.KeyPurposeGCM,
	"MLX5_OPC_MOD_MMO_CRYPTO":         prm.OpmodCrypto,
	"MLX5_OPCODE_SEND_EN":             uint32(prm.WQESendEnable),

	"MLX5_COMP_ONLY_FIRST_ERR<<MLX5_COMP_MODE_OFFSET": prm.CtrlFirstErrorOnly,
	"MLX5_GENERAL_OBJ_TYPE_DEK":                       prm.ObjectDEK,
	"MLX5_GENERAL_OBJ_TYPE_CRYPTO_LOGIN":              prm.ObjectCryptoLogin,
	"MLX5_GENERAL_OBJ_TYPE_VIRTQ":                     prm.ObjectVirtq,
	"MLX5_GENERAL_OBJ_TYPE_VIRTIO_Q_COUNTERS":         prm.ObjectVirtqCounters,

	"MLX5_CMD_SET_REGEX_PARAMS":      uint32(prm.OpSetRegexParams),
	"MLX5_OPC_MOD_MMO_REGEX":         prm.OpmodRegex,
	"MLX5_RXP_MAX_JOB_LENGTH":        prm.RegexMaxLength,
	"MLX5_RXP_MAX_MATCHES":           prm.RegexMaxMatches,
	"MLX5_RXP_RESP_STATUS_MAX_MATCH": prm.RegexStatusMaxMatch,
	"MLX5_RXP_RESP_STATUS_MAX_PRI_THREADS | MLX5_RXP_RESP_STATUS_MAX_SEC_THREADS | MLX5_RXP_RESP_STATUS_MAX_LATENCY | " +
		"MLX5_RXP_RESP_STATUS_MAX_PREFIX": prm.RegexStatusLimits &^ prm.RegexStatusMaxMatch,

	"MLX5_INLINE_Q_TYPE_VIRTQ":                        prm.ListOfVirtqs,
	"MLX5_VIRTQ_TYPE_SPLIT":                           prm.VirtqSplit,
	"MLX5_VIRTQ_EVENT_MODE_NO_MSIX":                   prm.VirtqNoEvents,
	"MLX5_VIRTQ_EVENT_MODE_QP":                        prm.VirtqEventsByQP,
	"MLX5_VIRTQ_STATE_INIT":                           prm.VirtqInit,
	"MLX5_VIRTQ_STATE_RDY":                            prm.VirtqReady,
	"MLX5_VIRTQ_STATE_SUSPEND":                        prm.VirtqSuspended,
	"MLX5_VIRTQ_STATE_ERROR":                          prm.VirtqError,
	"MLX5_VIRTQ_MODIFY_TYPE_STATE":                    prm.ModifyVirtqState,
	"MLX5_VIRTQ_MODIFY_TYPE_DIRTY_BITMAP_PARAMS":      prm.ModifyVirtqLog,
	"MLX5_VIRTQ_MODIFY_TYPE_DIRTY_BITMAP_DUMP_ENABLE": prm.ModifyVirtqLogEnable,
}
