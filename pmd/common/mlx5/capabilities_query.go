package mlx5

import (
	"fmt"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

type capPages struct{ byType map[prm.CapType][]byte }

// Page returns a page as firmware gave it, for reading with package prm. It is
// all zeros if the function lacks that feature.
func (c *Capabilities) Page(t prm.CapType) []byte {
	if page := c.pages.byType[t]; page != nil {
		return page
	}
	return make([]byte, prm.CapPageSize)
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
	c := Capabilities{pages: &capPages{map[prm.CapType][]byte{prm.CapTypeGeneral: general}}}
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
		if c.pages.byType[page.CapType], err = queryPage(exec, page.CapType); err != nil {
			return Capabilities{}, err
		}
		if page.decode != nil {
			page.decode(c.pages.byType[page.CapType])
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
	general, mmo := c.pages.byType[prm.CapTypeGeneral], prm.CryptoCapMMOQP.Get(page)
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
