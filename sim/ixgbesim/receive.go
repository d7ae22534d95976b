package ixgbesim

import (
	"slices"

	"github.com/gopmd/gopmd/internal/sim/cable"
	"github.com/gopmd/gopmd/packet"
)

// status_error of a receive descriptor.
const (
	statDD, statEOP, statVP       = 1 << 0, 1 << 1, 1 << 3
	statUDPCS, statL4CS, statIPCS = 1 << 4, 1 << 5, 1 << 6
	errL4, errIP                  = 1 << 30, 1 << 31
)

// arrival is a frame, and what the adapter's parser makes of it. That knows one 802.1Q tag.
type arrival struct {
	cable.Headers
	frame  []byte
	tagged bool
	tci    uint16
}

func parse(frame []byte) arrival {
	a := arrival{Headers: cable.Parse(frame), frame: frame, tagged: be.Uint16(frame[tagAt:]) == dot1Q}
	network := packet.EthernetLen
	if a.tagged {
		a.tci, network = be.Uint16(frame[tagAt+2:]), network+packet.VLANLen
	}
	if a.IP != network {
		a.Headers = cable.Headers{}
	}
	return a
}

func (a arrival) to() packet.MAC { return packet.MAC(a.frame) }

func (a arrival) broadcast() bool { return a.to() == packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff} }

// groupHash is bits 47 to 36 of the destination.
func (a arrival) groupHash() int { return int(le.Uint16(a.frame[4:]) >> 4) }

func (m *Model) listed(table, n int) bool { return m.get(table+n/32*4)>>(n%32)&1 != 0 }

// passes is the physical function's filter.
func (m *Model) passes(a arrival) bool {
	const mpe, upe, bam, vfe, mfe = 1 << 8, 1 << 9, 1 << 10, 1 << 30, 1 << 2
	switch f := m.get(fctrl); {
	case m.get(rxctrl)&1 == 0, a.tagged && m.get(vlnctrl)&vfe != 0 && !m.listed(vfta, int(a.tci&0xfff)):
		return false
	case a.broadcast() && f&bam != 0, !a.to().IsMulticast() && f&upe != 0,
		a.to().IsMulticast() && (f&mpe != 0 || m.get(mcstctrl)&mfe != 0 && m.listed(mta, a.groupHash())):
		return true
	}
	for at := ral; at < ral+128*8; at += 8 {
		if m.get(at) == le.Uint32(a.frame) && m.get(at+4)&(1<<31|0xffff) == 1<<31|uint32(le.Uint16(a.frame[4:])) {
			return true
		}
	}
	return false
}

// hash returns the RSS hash and its type, which is 0 if there is none.
func (m *Model) hash(a arrival) (hash, kind uint32) {
	control, key := m.get(mrqc), []byte(nil)
	if m.config.Virtual {
		control = 1 | 0x33<<16 // as Linux sets it, without UDP
	}
	var fields packet.HashFields
	for i, field := range []packet.HashFields{packet.HashTCPv4, packet.HashIPv4, 0, 0, packet.HashIPv6, packet.HashTCPv6, packet.HashUDPv4, packet.HashUDPv6} {
		fields |= field * packet.HashFields(control>>(16+i)&1)
	}
	if control&0xf != 1 || a.IP == 0 || fields == 0 {
		return 0, 0
	}
	if m.hasher == nil {
		for at := rssrk; at < rssrk+40; at += 4 {
			key = le.AppendUint32(key, m.get(at))
		}
		if m.config.Virtual {
			key = packet.DefaultRSSKey()
		}
		m.hasher, _ = packet.NewHasher(key, fields) // both are valid
	}
	hash, ok := m.hasher.Frame(a.frame)
	kinds, own := [3]uint32{5, 3, 8}, fields/packet.HashIPv6 // for IP, TCP and UDP
	if a.V4 {
		kinds, own = [3]uint32{2, 1, 7}, fields
	}
	switch {
	case !ok:
		return 0, 0
	case a.Transport != 0 && a.Protocol == packet.ProtocolTCP && own&packet.HashTCPv4 != 0:
		return hash, kinds[1]
	case a.Transport != 0 && a.Protocol == packet.ProtocolUDP && own&packet.HashUDPv4 != 0:
		return hash, kinds[2]
	}
	return hash, kinds[0]
}

// steer returns the queue of the first 5-tuple filter that matches.
func (m *Model) steer(a arrival) (queue int, ok bool) {
	for i := 0; i < 128*4 && a.V4; i += 4 {
		control, ports := m.get(ftqf+i), m.get(sdpqf+i)
		if control>>31 == 0 {
			continue
		}
		differs := []bool{
			m.get(saqf+i) != le.Uint32(a.frame[a.IP+12:]), m.get(daqf+i) != le.Uint32(a.frame[a.IP+16:]),
			a.Transport == 0 || uint16(ports) != le.Uint16(a.frame[a.Transport:]),
			a.Transport == 0 || uint16(ports>>16) != le.Uint16(a.frame[a.Transport+2:]),
			a.Protocol != []packet.Protocol{packet.ProtocolTCP, packet.ProtocolUDP, packet.ProtocolSCTP, 0}[control&3],
		}
		for field := range differs {
			differs[field] = differs[field] && control>>(25+field)&1 == 0
		}
		if !slices.Contains(differs, true) {
			return int(m.get(l34timir+i) >> 21 % queues), true
		}
	}
	return 0, false
}

// receive reports false to keep a frame waiting.
func (m *Model) receive(frame []byte) bool {
	const jumboEnabled = 1 << 2
	a := parse(padded(frame))
	hash, kind := m.hash(a)
	longest, passes, n := 1518, false, 0
	if m.config.Virtual {
		longest, passes, n = m.pf.longest, m.passesVirtual(a), int(hash)&(1<<(m.get(vfpsrtype)>>29&3)-1)%m.config.Queues
	} else {
		if passes = m.passes(a); m.get(hlreg0)&jumboEnabled != 0 {
			longest = int(m.get(maxfrs) >> 16)
		}
		var steered bool
		if n, steered = m.steer(a); !steered && kind != 0 {
			n = int(m.get(reta+int(hash%128)&^3) >> (hash % 4 * 8) & 0xf)
		}
	}
	if a.tagged {
		longest += packet.VLANLen
	}
	switch {
	case !passes || m.get(rxQueue(n)+dctl)&enabled == 0:
	case len(a.frame)+fcs > longest:
		m.count(roc, 1)
	case m.store(n, a, hash, kind):
		m.signal(n, 0)
	case !m.config.Lossy:
		return false
	case m.get(rxQueue(n)+srrctl)&(1<<28) != 0:
		m.count(qprdc, 1)
	default:
		m.count(mpc, 1)
	}
	return true
}

func (a arrival) status() (status, types uint32) {
	if a.tagged {
		status = statVP
	}
	if a.IP == 0 {
		return status, 0
	}
	if types = 0x40; a.V4 {
		status, types = status|statIPCS, 0x10
	}
	if a.BadIP {
		status |= errIP
	}
	if a.Transport == 0 {
		return status, types
	}
	if status |= statL4CS; a.BadTransport {
		status |= errL4
	}
	if a.Protocol == packet.ProtocolTCP {
		return status, types | 0x100
	}
	if be.Uint16(a.frame[a.Transport+6:]) == 0 {
		status |= errL4 // an erratum
	}
	return status | statUDPCS, types | 0x200
}

// store puts a frame in a queue's buffers, if there are enough.
func (m *Model) store(n int, a arrival, hash, kind uint32) bool {
	const vme, pcsd, crcStrip, oneBuffer = 1 << 30, 1 << 13, 1 << 1, 1
	queue, data := rxQueue(n), a.frame
	room := int(m.get(queue+srrctl)&0x1f) << 10
	if room == 0 || m.get(queue+srrctl)>>25&7 != oneBuffer || !m.config.Virtual && m.get(hlreg0)&m.get(rdrxctl)&crcStrip == 0 {
		m.object("receive queue %d needs advanced descriptors of one buffer, a buffer size, and the FCS stripped", n)
		return false
	}
	status, types := a.status()
	if a.tagged && m.get(queue+dctl)&vme != 0 {
		data = slices.Concat(data[:tagAt], data[tagAt+packet.VLANLen:])
	}
	if !m.config.Virtual && m.get(rxcsum)&pcsd == 0 {
		hash = 0
	}
	count, size := m.available(queue)
	if int(count)*room < len(data) {
		return false
	}
	for left := data; len(left) > 0; left = left[min(room, len(left)):] {
		var d [descriptorSize]byte
		at, part, flags := m.descriptor(queue, m.get(queue+head)), left[:min(room, len(left))], uint32(statDD)
		if m.bus.Read(at, d[:]) != nil || m.bus.Write(le.Uint64(d[:]), part) != nil {
			m.object("receive queue %d cannot use the descriptor %x", n, d)
			return false
		}
		if clear(d[:]); len(part) == len(left) {
			flags |= statEOP | status
			le.PutUint64(d[:], uint64(hash)<<32|uint64(types|kind))
			le.PutUint16(d[14:], a.tci)
		}
		le.PutUint16(d[12:], uint16(len(part)))
		le.PutUint32(d[8:], flags&^statDD)
		if m.bus.Write(at, d[:]) != nil || m.bus.Write(at+8, []byte{byte(flags)}) != nil { // DD comes last
			return false
		}
		m.set(queue+head, (m.get(queue+head)+1)%size)
	}
	packets, bytes := gprc, gorc
	if m.config.Virtual {
		packets, bytes = vfgprc, vfgorc
	}
	m.count(packets, 1)
	m.count(bytes, len(a.frame)+fcs)
	return true
}
