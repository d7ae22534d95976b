package prm

// A data encryption key. It follows GeneralIn in the command that makes it.
var (
	DEK = layoutFrom(DPDK, "dek", 0x800)

	DEKKeySize    = DEK.field("key_size", 0x54, 4)
	DEKHasKeytag  = DEK.flag("has_keytag", 0x58)
	DEKKeyPurpose = DEK.field("key_purpose", 0x5c, 4)
	DEKPD         = DEK.field("pd", 0x68, 24)
	DEKKey        = DEK.part("key", 0x200, 0x400)
)

// Values of DEKKeySize, which is the size of one AES key, and of DEKKeyPurpose.
const (
	KeySize128    = 0
	KeySize256    = 1
	KeyPurposeXTS = 3
	KeyPurposeGCM = 5
)

// A login, which allows wrapped keys while it exists. It too follows GeneralIn.
var (
	CryptoLogin = layoutFrom(DPDK, "crypto_login", 0x800)

	CryptoLoginCredentialID = CryptoLogin.field("credential_pointer", 0x88, 24)
	CryptoLoginKEKID        = CryptoLogin.field("session_import_kek_ptr", 0xa8, 24)
	CryptoLoginCredential   = CryptoLogin.part("credential", 0x200, 0x180)
)

// CryptoBSF ends a UMR, and makes its key encrypt or decrypt with AES-XTS.
type CryptoBSF struct {
	Kind        BE32 `dpdk:"bs_bpt_eo_es"` // BSFEncrypt or BSFDecrypt
	RawDataSize BE32 `dpdk:"raw_data_size"`
	DataUnit    BE32 `dpdk:"bsp_res"` // a DataUnitCode, in the top byte
	_           [4]byte
	Tweak       [16]byte `dpdk:"xts_initial_tweak"`
	DEK         BE32     `dpdk:"res_dp"`
	_           [4]byte
	KeyTag      BE64 `dpdk:"keytag"`
	_           [16]byte
}

// Values of CryptoBSF.Kind, named for what they do to data that is written to the key.
const (
	bsfCrypto64 = 2<<30 | 1<<24       // 64 bytes, crypto; the low bits, 0, are AES-XTS
	BSFDecrypt  = bsfCrypto64 | 2<<16 // the wire is encrypted
	BSFEncrypt  = bsfCrypto64 | 3<<16 // memory is encrypted
)

// DataUnits returns the sizes of AES-XTS data unit, each at its code less one.
func DataUnits() [6]int { return [...]int{512, 520, 4096, 4160, 1 << 20, 4048} }

// DataUnitCode returns the code of a size of data unit, or 0.
func DataUnitCode(size int) uint32 {
	for i, unit := range DataUnits() {
		if unit == size {
			return uint32(i + 1)
		}
	}
	return 0
}

// An AES-GCM request is a WQEMMO with OpmodCrypto and four segments: control,
// whose immediate is GCMEncrypt or GCMDecrypt; a DataSeg that points at a
// GCMOpaque and has the DEK's number for a count; the input; and the output.
// Those two are AAD, then text, then, on the encrypted side, the tag.
const (
	OpmodCrypto = 6
	GCMEncrypt  = 3 << 24
	GCMDecrypt  = 3<<24 | 1<<20
)

// GCMOpaque has the rest of an AES-GCM request's parameters.
type GCMOpaque struct {
	Syndrome BE32 `dpdk:"syndrome"` // written by the engine; its values are not published
	_        [8]byte
	IV       [12]byte `dpdk:"cp.iv"`
	TagSize  BE32     `dpdk:"cp.tag_size"`
	AADSize  BE32     `dpdk:"cp.aad_size"`
	_        [32]byte
}

// WQESendEnable, on a queue pair with QpcCdMaster, lets one with QpcCdSlaveSend
// run. Its second segment is an EnableSeg.
const WQESendEnable WQEOpcode = 0x17

// EnableSeg says which queue pair may run, and up to which block.
type EnableSeg struct {
	_     [8]byte
	Limit BE32 `dpdk:"max_index"`
	QPN   BE32 `dpdk:"qpn_cqn"`
}

var (
	_ = segment[CryptoBSF]("mlx5_wqe_umr_bsf_seg")
	_ = segment[GCMOpaque]("mlx5_gga_crypto_opaque")
	_ = segment[EnableSeg]("mlx5_wqe_qseg")
)
