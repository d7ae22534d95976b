package mlx5model

import "github.com/gopmd/gopmd/pmd/common/mlx5/prm"

func init() {
	addEngine(engine{advertise: advertiseAtomics})
	addEngine(engine{advertise: advertiseCalc})
	addEngine(engine{advertise: advertiseCrypto})
	addEngine(engine{advertise: advertiseRegex})
	addEngine(engine{advertise: advertiseVirtio})
}

func advertiseAtomics(_ *Model, c Capabilities) {
	prm.CapAtomic.Set(c.general(), true)
	setFields(c.Page(prm.CapTypeAtomic), map[prm.Field]uint32{
		prm.AtomicCapOperations: prm.AtomicCompareSwap | prm.AtomicFetchAdd | prm.AtomicMaskedCompareSwap | prm.AtomicMaskedFetchAdd,
		prm.AtomicCapSizeQP:     8,
	})
	prm.AtomicCapHostEndianness.Set(c.Page(prm.CapTypeAtomic), true)
}

func advertiseCalc(m *Model, c Capabilities) {
	if !m.profile.calc {
		return
	}
	page := c.Page(prm.CapTypeVectorCalc)
	prm.CapVectorCalc.Set(c.general(), true)
	prm.VectorCalcCapMatrix.Set(page, true)
	setFields(page, map[prm.Field]uint32{prm.VectorCalcCapMaxVecCount: 16, prm.VectorCalcCapMaxChunkSize: 4})
	for _, calc := range prm.VectorCalcCapCalc {
		prm.CalcOpXor.Set(calc.In(page), true)
	}
}

func advertiseCrypto(m *Model, c Capabilities) {
	if !m.profile.xts {
		return
	}
	page := c.Page(prm.CapTypeCrypto)
	setFlags(c.general(), prm.CapCrypto, prm.CapAESXTS, prm.CapAESXTSSingleBlockLETweak)
	prm.CapLogMaxDEK.Set(c.general(), 12)
	prm.CryptoCapLogMaxDEKs.Set(page, 12)
	c.allowObjects(prm.ObjectDEK)
	if m.config.WrappedKeys {
		prm.CryptoCapWrappedOperational.Set(page, true)
		prm.CryptoCapWrappedImportMethod.Set(page, prm.CryptoWrappedXTS)
		c.allowObjects(prm.ObjectCryptoLogin)
	}
	if m.profile.gcm {
		setFlags(page, prm.CryptoCapMMOQP, prm.CryptoCapGCM128Encrypt, prm.CryptoCapGCM128Decrypt,
			prm.CryptoCapGCM256Encrypt, prm.CryptoCapGCM256Decrypt, prm.CryptoCapGCMTag96, prm.CryptoCapGCMTag128)
		prm.CryptoCapLogMMOMaxSize.Set(page, 20)
	}
}

func advertiseRegex(m *Model, c Capabilities) {
	const blueField3 = 1
	if m.profile.regex {
		setFlags(c.general(), prm.CapRegexpParams, prm.CapRegexpMMOQP)
		setFields(c.general(), map[prm.Field]uint32{prm.CapRegexpNumOfEngines: 2, prm.CapRegexpVersion: blueField3, prm.CapLogRegexpScatterGatherSize: 7})
	}
}

func advertiseVirtio(m *Model, c Capabilities) {
	if !m.profile.vdpa {
		return
	}
	page := c.Page(prm.CapTypeVirtio)
	c.allowObjects(prm.ObjectVirtq, prm.ObjectVirtqCounters)
	prm.VirtioCapVersion1.Set(page, true)
	prm.VirtioCapDoorbellBarOffset.Set(page, endUAR*prm.UARSize)
	setFields(page, map[prm.Field]uint32{prm.VirtioCapMaxQueues: 64, prm.VirtioCapLogDoorbellBarSize: 4})
}
