package mlx5model

import "github.com/gopmd/gopmd/pmd/common/mlx5/prm"

// The command queue has 32 slots of 64 bytes.
const logCommandSlots, logCommandStride = 5, 6

// health is firmware's condition.
type health struct {
	failed   bool
	syndrome uint8
}

// ReadRegister implements sim.Model.
func (m *Model) ReadRegister(bar, offset int, p []byte) {
	if m, offset = m.decode(bar, offset); m == nil {
		return
	}
	var word [4]byte
	for i := range p {
		if at := offset + i; i == 0 || at%4 == 0 {
			be.PutUint32(word[:], m.readWord(at&^3))
		}
		p[i] = word[(offset+i)%4]
	}
}

func (m *Model) readWord(offset int) uint32 {
	version := m.profile.firmware
	switch offset {
	case prm.InitFWRevMajor.Offset():
		return prm.InitFWRevMajor.With(prm.InitFWRevMinor.With(0, version[1]), version[0])
	case prm.InitInterfaceRev.Offset():
		return prm.InitInterfaceRev.With(prm.InitFWRevSubminor.With(0, version[2]), prm.InterfaceRev)
	case prm.InitEmbeddedCPU.Field().Offset():
		if m.config.EmbeddedCPU {
			return prm.InitEmbeddedCPU.Field().With(0, 1)
		}
	case prm.InitQueueHigh.Offset():
		return uint32(m.queueAddress >> 32)
	case prm.InitQueueLow.Offset():
		word := prm.InitNICState.With(uint32(m.queueAddress), m.nicInterface)
		return prm.InitLogQueueStride.With(prm.InitLogQueueSize.With(word, logCommandSlots), logCommandStride)
	case prm.InitHealth.Offset + prm.HealthSyndrome.Offset():
		return prm.HealthSyndrome.With(0, uint32(m.health.syndrome))
	case prm.InitHealthCounter.Offset():
		if !m.health.failed {
			m.heartbeat++
		}
		return prm.InitHealthCounter.With(0, m.heartbeat)
	case prm.ClockPage + prm.FreeRunningAt:
		return uint32(m.clock() >> 32)
	case prm.ClockPage + prm.FreeRunningAt + 4:
		return uint32(m.clock())
	case prm.ClockPage + prm.RealTimeAt:
		return uint32(m.realTime() >> 32)
	case prm.ClockPage + prm.RealTimeAt + 4:
		return uint32(m.realTime())
	}
	return 0
}

// WriteRegister implements sim.Model. A command has run when it returns.
func (m *Model) WriteRegister(bar, offset int, p []byte) {
	if m, offset = m.decode(bar, offset); m == nil {
		return
	}
	if offset >= endUAR*prm.UARSize {
		for _, e := range engines {
			if e.doorbell != nil {
				e.doorbell(m, offset, p)
			}
		}
		return
	}
	for ; len(p) >= 4; offset, p = offset+4, p[4:] {
		m.writeWord(offset, be.Uint32(p))
	}
}

func (m *Model) writeWord(offset int, word uint32) {
	switch offset {
	case prm.InitQueueHigh.Offset():
		m.queueAddress = uint64(word)<<32 | m.queueAddress&0xffffffff
	case prm.InitQueueLow.Offset():
		m.queueAddress = m.queueAddress&^0xffffffff | uint64(prm.InitQueueLow.Of(word))<<prm.PageShift
		if m.nicInterface = prm.InitNICInterface.Of(word); m.nicInterface == prm.NICDisabled {
			m.disable() // the second half of a fast teardown
		}
	case prm.InitDoorbell.Offset():
		m.runCommands(word)
	default:
		if offset >= firstUAR*prm.UARSize {
			m.writeUAR(uint32(offset/prm.UARSize), offset%prm.UARSize, word)
		}
	}
}
