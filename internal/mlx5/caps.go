package mlx5

import (
	"fmt"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// Capabilities are what firmware offers. An engine that it lacks is nil.
// pmd/common/mlx5 publishes a copy, so that these are free to change.
type Capabilities struct {
	General    GeneralCaps
	Ordering   OrderingCaps
	Atomic     *AtomicCaps
	Crypto     *CryptoCaps
	Regex      *RegexCaps
	Virtio     *VirtioCaps
	VectorCalc *VectorCalcCaps

	pages map[prm.CapType][]byte
}

// Page returns a page as firmware gave it, for reading with package prm. It is
// all zeros if the function lacks that feature.
func (c *Capabilities) Page(t prm.CapType) []byte {
	if page := c.pages[t]; page != nil {
		return page
	}
	return make([]byte, prm.CapPageSize)
}

// GeneralCaps are the function's kind and limits.
type GeneralCaps struct {
	Ethernet      bool // else the port is InfiniBand
	RoCE          bool
	MaxCQEntries  uint64
	MaxQPEntries  uint64
	MaxWQEntries  uint64
	MaxKeyEntries uint64 // in an indirect key
	KSM           bool   // indirect keys with equal entries
	ClockKHz      uint32
}

// AtomicCaps are the atomic operations of queue pairs.
type AtomicCaps struct {
	CompareSwap       bool
	FetchAdd          bool
	MaskedCompareSwap bool
	MaskedFetchAdd    bool
	// Sizes has bit n set if operands of 1<<n bytes work.
	Sizes uint32
	// HostEndian is whether 8-byte operations are in the host's byte order.
	HostEndian bool
}

// CryptoCaps describe the crypto engine.
type CryptoCaps struct {
	XTS bool
	// WrappedKeys is whether XTS keys must be wrapped, after a login.
	WrappedKeys bool
	GCM128      bool
	GCM256      bool
	GCMTag96    bool
	GCMTag128   bool
	MaxKeys     uint64
}

// RegexCaps describe the regex engines.
type RegexCaps struct {
	Engines     int
	Version     int
	OnQP        bool // else jobs go on a send queue
	MaxSegments uint64
}

// VirtioCaps describe virtio-net emulation.
type VirtioCaps struct {
	MaxQueues  int
	Version1   bool
	Split      bool
	Packed     bool
	TSOv4      bool
	TSOv6      bool
	TxChecksum bool
	RxChecksum bool
}

// VectorCalcCaps describe arithmetic on vectors.
type VectorCalcCaps struct {
	Matrix     bool
	MaxVectors int
	// MaxChunkSize is firmware's 3-bit code.
	MaxChunkSize int
	Calc         [4]CalcOps
}

// CalcOps are the operations of one calculator.
type CalcOps struct {
	Add            bool
	Max            bool
	And            bool
	Or             bool
	Xor            bool
	Min            bool
	SwapEndianness bool
}

// queryPage reads the capabilities of one type that are in force.
func queryPage(exec func(in, out []byte) error, t prm.CapType) ([]byte, error) {
	in, out := prm.In.Command(prm.OpQueryHCACap, 0), make([]byte, prm.Out.Size+prm.CapPageSize)
	prm.InOpMod.Set(in, t.Current())
	if err := exec(in, out); err != nil {
		return nil, fmt.Errorf("reading capabilities: %w", err)
	}
	return out[prm.Out.Size:], nil
}

func queryCapabilities(exec func(in, out []byte) error) (Capabilities, error) {
	general, err := queryPage(exec, prm.CapTypeGeneral)
	if err != nil {
		return Capabilities{}, err
	}
	c := Capabilities{pages: map[prm.CapType][]byte{prm.CapTypeGeneral: general}}
	c.decodeGeneral(general)
	// Firmware refuses a query for a feature that it does not have.
	for _, page := range []struct {
		prm.CapType
		present bool
		decode  func(page []byte)
	}{
		{prm.CapTypeEthernet, prm.CapEthNetOffloads.Get(general), nil},
		{prm.CapTypeFlowTable, prm.CapNICFlowTable.Get(general), nil},
		{prm.CapTypeRoCE, prm.CapRoCE.Get(general), nil},
		{prm.CapTypeAtomic, prm.CapAtomic.Get(general), c.decodeAtomic},
		{prm.CapTypeCrypto, prm.CapCrypto.Get(general), c.decodeCrypto},
		{prm.CapTypeVirtio, prm.CapGeneralObjTypes.Get(general)>>prm.ObjectVirtq&1 != 0, c.decodeVirtio},
		{prm.CapTypeVectorCalc, prm.CapVectorCalc.Get(general), c.decodeVectorCalc},
	} {
		if !page.present {
			continue
		}
		if c.pages[page.CapType], err = queryPage(exec, page.CapType); err != nil {
			return Capabilities{}, err
		}
		if page.decode != nil {
			page.decode(c.pages[page.CapType])
		}
	}
	return c, nil
}

func (c *Capabilities) decodeGeneral(page []byte) {
	c.General = GeneralCaps{
		Ethernet:      prm.CapPortType.Get(page) == prm.PortTypeEthernet,
		RoCE:          prm.CapRoCE.Get(page),
		MaxCQEntries:  1 << prm.CapLogMaxCQSize.Get(page),
		MaxQPEntries:  1 << prm.CapLogMaxQPSize.Get(page),
		MaxWQEntries:  1 << prm.CapLogMaxWQSize.Get(page),
		MaxKeyEntries: 1 << prm.CapLogMaxKLMListSize.Get(page),
		KSM:           prm.CapFixedBufferSize.Get(page),
		ClockKHz:      prm.CapDeviceFrequencyKHZ.Get(page),
	}
	c.Ordering = OrderingCaps{
		Write:          prm.CapRelaxedOrderingWrite.Get(page),
		Read:           prm.CapRelaxedOrderingRead.Get(page),
		PCIRead:        prm.CapPCIRelaxedOrderedRead.Get(page),
		ReadAfterWrite: prm.CapMkcOrderReadAfterWrite.Get(page),
		RelaxedOnly:    prm.CapMkcOrderWriteAfterWriteROOnly.Get(page),
	}
	engines, onQP := prm.CapRegexpNumOfEngines.Get(page), prm.CapRegexpMMOQP.Get(page)
	if engines > 0 && (onQP || prm.CapRegexpMMOSQ.Get(page) || prm.CapRegexpParams.Get(page)) {
		c.Regex = &RegexCaps{
			Engines:     int(engines),
			Version:     int(prm.CapRegexpVersion.Get(page)),
			OnQP:        onQP,
			MaxSegments: 1 << prm.CapLogRegexpScatterGatherSize.Get(page),
		}
	}
}

func (c *Capabilities) decodeAtomic(page []byte) {
	operations := prm.AtomicCapOperations.Get(page)
	c.Atomic = &AtomicCaps{
		CompareSwap:       operations&prm.AtomicCompareSwap != 0,
		FetchAdd:          operations&prm.AtomicFetchAdd != 0,
		MaskedCompareSwap: operations&prm.AtomicMaskedCompareSwap != 0,
		MaskedFetchAdd:    operations&prm.AtomicMaskedFetchAdd != 0,
		Sizes:             prm.AtomicCapSizeQP.Get(page),
		HostEndian:        prm.AtomicCapEndianness.Get(page) == 1,
	}
}

func (c *Capabilities) decodeCrypto(page []byte) {
	general, mmo := c.pages[prm.CapTypeGeneral], prm.CryptoCapMMOQP.Get(page)
	c.Crypto = &CryptoCaps{
		XTS:         prm.CapAESXTS.Get(general) || prm.CapAESXTSSingleBlockLETweak.Get(general) || prm.CapAESXTSMultiBlockBETweak.Get(general),
		WrappedKeys: prm.CryptoCapWrappedImportMethod.Get(page)&prm.CryptoWrappedXTS != 0,
		GCM128:      mmo && prm.CryptoCapGCM128Encrypt.Get(page) && prm.CryptoCapGCM128Decrypt.Get(page),
		GCM256:      mmo && prm.CryptoCapGCM256Encrypt.Get(page) && prm.CryptoCapGCM256Decrypt.Get(page),
		GCMTag96:    prm.CryptoCapGCMTag96.Get(page),
		GCMTag128:   prm.CryptoCapGCMTag128.Get(page),
		MaxKeys:     1 << prm.CapLogMaxDEK.Get(general),
	}
}

func (c *Capabilities) decodeVirtio(page []byte) {
	rings := prm.VirtioCapQueueType.Get(page)
	c.Virtio = &VirtioCaps{
		MaxQueues:  int(prm.VirtioCapMaxQueues.Get(page)),
		Version1:   prm.VirtioCapVersion1.Get(page),
		Split:      rings&1 != 0,
		Packed:     rings&2 != 0,
		TSOv4:      prm.VirtioCapTSOIPv4.Get(page),
		TSOv6:      prm.VirtioCapTSOIPv6.Get(page),
		TxChecksum: prm.VirtioCapTxCsum.Get(page),
		RxChecksum: prm.VirtioCapRxCsum.Get(page),
	}
}

func (c *Capabilities) decodeVectorCalc(page []byte) {
	c.VectorCalc = &VectorCalcCaps{
		Matrix:       prm.VectorCalcCapMatrix.Get(page),
		MaxVectors:   int(prm.VectorCalcCapMaxVecCount.Get(page)),
		MaxChunkSize: int(prm.VectorCalcCapMaxChunkSize.Get(page)),
	}
	for i, part := range prm.VectorCalcCapCalc {
		ops := part.In(page)
		c.VectorCalc.Calc[i] = CalcOps{
			Add:            prm.CalcOpAdd.Get(ops),
			Max:            prm.CalcOpMax.Get(ops),
			And:            prm.CalcOpAnd.Get(ops),
			Or:             prm.CalcOpOr.Get(ops),
			Xor:            prm.CalcOpXor.Get(ops),
			Min:            prm.CalcOpMin.Get(ops),
			SwapEndianness: prm.CalcOpSwapEndianness.Get(ops),
		}
	}
}
