package e1000

import (
	"encoding/binary"
	"errors"

	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/intel"
)

// permanentAddress returns what a reset has loaded from the NVM. The NVM of an 82576 may also have
// an address that the machine's maker has assigned; see Linux's igb_check_alt_mac_addr.
func (p *physical) permanentAddress() (mac packet.MAC, err error) {
	const alternatePointer = 0x37
	if mac = intel.ReadAddress(p.Registers, regRA); p.family != family82576 {
		return mac, nil
	}
	at, err := p.readNVM(alternatePointer)
	if err != nil || at == 0 || at == 0xffff {
		return mac, err
	}
	var alternate packet.MAC
	for i := range 3 {
		word, err := p.readNVM(int(at) + 3*p.lan() + i)
		if err != nil {
			return mac, err
		}
		binary.LittleEndian.PutUint16(alternate[2*i:], word)
	}
	if isUnicast(alternate) {
		return alternate, nil
	}
	return mac, nil
}

func isUnicast(mac packet.MAC) bool { return mac[0]&1 == 0 && mac != packet.MAC{} }

func (p *physical) readNVM(word int) (uint16, error) {
	const start, done = 1, 2
	p.Write32(regEERD, uint32(word)<<2|start)
	if !p.await(regEERD, done, done) {
		return 0, errors.New("the adapter's NVM does not answer")
	}
	return uint16(p.Read32(regEERD) >> 16), nil
}

// oneTimeWord looks among the records of an I210's one-time memory, as igb_read_invm_word_i210 does.
func (p *physical) oneTimeWord(word, otherwise uint32) uint32 {
	const size, end, wordRecord, registerRecord, keyRecord = 64, 0, 1, 2, 4
	for i := 0; i < size; i++ {
		switch record := p.Read32(regINVM + 4*i); record & 7 {
		case end:
			return otherwise
		case wordRecord:
			if record>>9&0x7f == word {
				return record >> 16
			}
		case registerRecord:
			i++
		case keyRecord:
			i += 8
		}
	}
	return otherwise
}
