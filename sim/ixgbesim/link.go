package ixgbesim

import "slices"

// Module is what is in the SFP+ cage.
type Module string

// The modules.
const (
	ShortReach    Module = "sr"      // 10GBASE-SR
	DualRate      Module = "dual"    // 10GBASE-SR and 1000BASE-SX
	DirectAttach  Module = "dac"     // a passive cable
	Gigabit       Module = "sx"      // 1000BASE-SX
	UnknownModule Module = "unknown" // it claims no kind of Ethernet
	NoModule      Module = "none"
)

// eeproms have the identifier, the compliance codes, the kind of cable, and Intel's OUI.
var eeproms = map[Module][256]byte{
	ShortReach:    {0: 3, 3: 0x10, 38: 0x1b, 39: 0x21},
	DualRate:      {0: 3, 3: 0x10, 6: 0x01, 38: 0x1b, 39: 0x21},
	DirectAttach:  {0: 3, 8: 0x04},
	Gigabit:       {0: 3, 6: 0x01},
	UnknownModule: {0: 3},
	NoModule:      {},
}

// The analog settings for a passive cable and for anything else. Their values are made up.
var passiveSettings, opticalSettings = []uint16{0x1101, 0x1202, 0x1303}, []uint16{0x2101, 0x2202, 0x2303, 0x2404}

var nvm = func() (words [4096]uint16) {
	const checksum, sum = 0x3f, 0xbaba
	words[0x0f], words[0x104], words[0x117] = 0x100, 0x110, 6 // firmware, its patches, and their version
	words[0x2b] = 0x200
	copy(words[0x201:], []uint16{3, 0x210, 4, 0x210, 5, 0x220, 6, 0x220, 0xffff})
	copy(words[0x211:], append(slices.Clone(passiveSettings), 0xffff))
	copy(words[0x221:], append(slices.Clone(opticalSettings), 0xffff))
	words[checksum] = sum
	for _, word := range words[:checksum] {
		words[checksum] -= word
	}
	return words
}()

const (
	sdp2Present, sdp3LaserOff, sdp5FastRate = 1 << 2, 1 << 3, 1 << 5
	sclIn, sclOut, sdaIn, sdaOut            = 1 << 0, 1 << 1, 1 << 2, 1 << 3
	lmsShift, lms1G, lms1GAN, lms10GSerial  = 13, 0, 2, 3
	anRestart                               = 1 << 12
	gssrPHY0, gssrMACCSR                    = 1 << 1, 1 << 3
)

type cage struct {
	module Module
	tuned  []uint16 // the latest words written to CORECTL
	mode   uint32   // of the link, as of its last restart
	wasUp  bool
	i2c
}

// Plug replaces the module.
func (m *Model) Plug(module Module) {
	m.bus.Do(func() {
		m.module, m.i2c = module, i2c{}
		m.raise(causeModule)
	})
}

// Mbps returns the speed of the link, or 0 if it is down.
func (m *Model) Mbps() (mbps int) {
	m.bus.Do(func() { mbps = m.mbps() })
	return mbps
}

func (m *Model) mbps() (mbps int) {
	settings, fast := opticalSettings, m.get(esdp)&sdp5FastRate != 0
	if m.module == DirectAttach {
		settings = passiveSettings
	}
	switch {
	case !m.end.Up():
	case m.config.Virtual:
		if !m.pf.down {
			mbps = 10000
		}
	case !slices.Equal(m.tuned[max(len(m.tuned)-len(settings), 0):], settings):
	case m.get(esdp)&sdp3LaserOff != 0 && m.module != DirectAttach:
	case m.mode == lms10GSerial && (m.module == ShortReach || m.module == DirectAttach || m.module == DualRate && fast):
		mbps = 10000
	case (m.mode == lms1G || m.mode == lms1GAN) && (m.module == Gigabit || m.module == DualRate && !fast):
		mbps = 1000
	}
	if m.config.PeerMbps != 0 && mbps != m.config.PeerMbps {
		return 0
	}
	return mbps
}

func (m *Model) links() uint32 {
	const up = 1 << 30
	switch m.mbps() {
	case 10000:
		return up | 3<<28
	case 1000:
		return up | 2<<28
	}
	return 0
}

func (m *Model) noticeLink() (up bool) {
	if up = m.mbps() != 0; up != m.wasUp && m.config.Virtual {
		m.ping()
	} else if up != m.wasUp {
		m.raise(causeLink)
	}
	m.wasUp = up
	return up
}

func (m *Model) tune(word uint16) {
	if m.get(gssr)&gssrMACCSR == 0 {
		m.object("CORECTL was written without the MAC's semaphore")
	}
	m.tuned = append(m.tuned[max(len(m.tuned)-len(opticalSettings), 0):], word)
}

// writeAutoc returns what the register then holds.
func (m *Model) writeAutoc(value uint32) uint32 {
	if value&anRestart != 0 {
		m.mode = value >> lmsShift & 7
		m.set(anlp1, 1<<16) // the state machine has left its first state
	}
	return value &^ anRestart
}

// i2c is the module's side of the two wires.
type i2c struct {
	listening, sending bool
	bit, bytes         int // clocks of this byte, and bytes since the start
	shift, address     byte
	pulling            bool // the data wire low
}

func (m *Model) readWires() uint32 {
	wires := m.get(i2cctl) &^ (sclIn | sdaIn)
	if wires&sclOut != 0 {
		wires |= sclIn
	}
	if wires&sdaOut != 0 && !m.pulling {
		wires |= sdaIn
	}
	return wires
}

func (m *Model) moveWires(now uint32) {
	before := m.get(i2cctl)
	changed, high := before^now, now&sdaOut != 0
	if changed&(sclOut|sdaOut) != 0 && m.get(gssr)&gssrPHY0 == 0 {
		m.object("the I2C wires were moved without the PHY's semaphore")
	}
	switch {
	case changed&sclOut == 0 && now&sclOut != 0 && changed&sdaOut != 0 && !m.pulling: // a start or a stop
		m.i2c = i2c{listening: !high && m.module != NoModule, address: m.address}
	case !m.listening || changed&sclOut == 0:
	case now&sclOut == 0:
		m.clockFell()
	case m.bit == 8: // the acknowledgement
		m.bit++
		m.listening = !m.sending || m.pulling || !high
	default:
		if m.bit++; !m.sending {
			if m.shift <<= 1; high {
				m.shift |= 1
			}
		}
	}
}

// clockFell is when the module may change the data wire.
func (m *Model) clockFell() {
	const eeprom = 0xa0
	switch m.pulling = false; {
	case m.bit == 8 && !m.sending:
		if m.bytes++; m.bytes == 1 {
			m.listening, m.sending = m.shift&^1 == eeprom, m.shift&1 != 0
		} else if m.bytes == 2 {
			m.address = m.shift
		}
		m.pulling = m.listening
		return
	case m.bit == 9:
		if m.bit = 0; m.sending {
			m.shift = eeproms[m.module][m.address]
			m.address++
		}
	}
	m.pulling = m.sending && m.bit < 8 && m.shift<<m.bit&0x80 == 0
}
