package mlx5

// Capabilities are what firmware offers. An engine that it lacks is nil.
type Capabilities struct {
	General    GeneralCaps     `json:"general"`
	Ordering   OrderingCaps    `json:"ordering"`
	Atomic     *AtomicCaps     `json:"atomic"`
	Crypto     *CryptoCaps     `json:"crypto"`
	Regex      *RegexCaps      `json:"regex"`
	Virtio     *VirtioCaps     `json:"virtio"`
	VectorCalc *VectorCalcCaps `json:"vector_calc"`

	pages *capPages // only in those of an open Device
}

// GeneralCaps are the function's kind and limits.
type GeneralCaps struct {
	Ethernet      bool   `json:"ethernet"` // else the port is InfiniBand
	RoCE          bool   `json:"roce"`
	MaxCQEntries  uint64 `json:"max_cq_entries"`
	MaxQPEntries  uint64 `json:"max_qp_entries"`
	MaxWQEntries  uint64 `json:"max_wq_entries"`
	MaxKeyEntries uint64 `json:"max_key_entries"` // in an indirect key
	KSM           bool   `json:"ksm"`             // indirect keys with equal entries
	ClockKHz      uint32 `json:"clock_khz"`
}

// OrderingCaps say which PCIe orderings a memory key may relax.
type OrderingCaps struct {
	Write          bool `json:"relaxed_ordering_write"`
	Read           bool `json:"relaxed_ordering_read"`
	PCIRead        bool `json:"pci_relaxed_ordered_read"`
	ReadAfterWrite bool `json:"mkc_order_read_after_write"`
	// RelaxedOnly firmware refuses a key whose writes are strongly ordered.
	RelaxedOnly bool `json:"mkc_order_write_after_write_ro_only"`
}

// AtomicCaps are the atomic operations of queue pairs.
type AtomicCaps struct {
	CompareSwap       bool `json:"compare_swap"`
	FetchAdd          bool `json:"fetch_add"`
	MaskedCompareSwap bool `json:"masked_compare_swap"`
	MaskedFetchAdd    bool `json:"masked_fetch_add"`
	// Sizes has bit n set if operands of 1<<n bytes work.
	Sizes uint32 `json:"sizes"`
	// HostEndian is whether 8-byte operations are in the host's byte order.
	HostEndian bool `json:"host_endian"`
}

// CryptoCaps describe the crypto engine.
type CryptoCaps struct {
	XTS bool `json:"aes_xts"`
	// WrappedKeys is whether XTS keys must be wrapped, after a login.
	WrappedKeys bool   `json:"wrapped_keys"`
	GCM128      bool   `json:"aes_gcm_128"`
	GCM256      bool   `json:"aes_gcm_256"`
	GCMTag96    bool   `json:"gcm_tag_96"`
	GCMTag128   bool   `json:"gcm_tag_128"`
	MaxKeys     uint64 `json:"max_keys"`
}

// RegexCaps describe the regex engines.
type RegexCaps struct {
	Engines     int    `json:"engines"`
	Version     int    `json:"version"`
	OnQP        bool   `json:"on_qp"` // else jobs go on a send queue
	MaxSegments uint64 `json:"max_segments"`
}

// VirtioCaps describe virtio-net emulation.
type VirtioCaps struct {
	MaxQueues  int  `json:"max_queues"`
	Version1   bool `json:"version_1"`
	Split      bool `json:"split_rings"`
	Packed     bool `json:"packed_rings"`
	TSOv4      bool `json:"tso_ipv4"`
	TSOv6      bool `json:"tso_ipv6"`
	TxChecksum bool `json:"tx_checksum"`
	RxChecksum bool `json:"rx_checksum"`
}

// VectorCalcCaps describe arithmetic on vectors.
type VectorCalcCaps struct {
	Matrix     bool `json:"calc_matrix"`
	MaxVectors int  `json:"max_vec_count"`
	// MaxChunkSize is firmware's 3-bit code.
	MaxChunkSize int        `json:"max_chunk_size"`
	Calc         [4]CalcOps `json:"calc"`
}

// CalcOps are the operations of one calculator.
type CalcOps struct {
	Add            bool `json:"add"`
	Max            bool `json:"max"`
	And            bool `json:"and"`
	Or             bool `json:"or"`
	Xor            bool `json:"xor"`
	Min            bool `json:"min"`
	SwapEndianness bool `json:"swap_endianness"`
}
