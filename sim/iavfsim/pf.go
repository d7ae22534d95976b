package iavfsim

import (
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/packet"
)

// This file plays the PF's driver. Layouts are those of Linux's virtchnl.h, and the rules
// are those of the handlers in i40e_virtchnl_pf.c and ice_virtchnl.c.

const (
	defaultPairs, maxPairs = 4, 16
	longestFrame           = 9728 // with its FCS
	keyLen, tableLen       = 52, 64
	untrustedAddresses     = 18

	opEvent                        = 17
	eventLink, eventResetImpending = 1, 2

	capL2, capWriteBackOnITR, capRequestQueues, capLinkMbps = 1, 1 << 5, 1 << 6, 1 << 7
	capVLAN2, capVLAN, capPolling, capRSS, capUSO           = 1 << 15, 1 << 16, 1 << 17, 1 << 19, 1 << 25
)

// An outcome is what a handler makes of a message.
type outcome int

const (
	accepted  outcome = iota
	invalid           // the driver's mistake
	forbidden         // by the administrator
	noReply
)

// An operation has a message of size bytes, plus each for every element that is counted at countAt.
type operation struct {
	name                string
	size, countAt, each int
	needs               uint32 // a capability, without which ice refuses it
	vsiFirst            bool
	handle              func(m *Model, body []byte) (outcome, []byte)
}

func plain(handle func(*Model, []byte) outcome) func(*Model, []byte) (outcome, []byte) {
	return func(m *Model, body []byte) (outcome, []byte) { return handle(m, body), nil }
}

func onOrOff(handle func(*Model, []byte, bool) outcome, on bool) func(*Model, []byte) (outcome, []byte) {
	return plain(func(m *Model, body []byte) outcome { return handle(m, body, on) })
}

var operations = map[uint32]operation{
	1:  {"VERSION", 8, 0, 0, 0, false, (*Model).version},
	2:  {"RESET_VF", 0, 0, 0, 0, false, plain(func(m *Model, _ []byte) outcome { m.Reset(); return noReply })},
	3:  {"GET_VF_RESOURCES", 4, 0, 0, 0, false, (*Model).resources},
	6:  {"CONFIG_VSI_QUEUES", 72, 2, 64, capL2, true, plain((*Model).configureQueues)},
	7:  {"CONFIG_IRQ_MAP", 14, 0, 12, capL2, false, plain((*Model).mapVectors)},
	8:  {"ENABLE_QUEUES", 12, 0, 0, capL2, true, onOrOff((*Model).switchQueues, true)},
	9:  {"DISABLE_QUEUES", 12, 0, 0, capL2, true, onOrOff((*Model).switchQueues, false)},
	10: {"ADD_ETH_ADDR", 12, 2, 8, capL2, true, plain((*Model).addAddresses)},
	11: {"DEL_ETH_ADDR", 12, 2, 8, capL2, true, plain((*Model).deleteAddresses)},
	12: {"ADD_VLAN", 6, 2, 2, capVLAN, true, onOrOff((*Model).filterVLANs, true)},
	13: {"DEL_VLAN", 6, 2, 2, capVLAN, true, onOrOff((*Model).filterVLANs, false)},
	14: {"CONFIG_PROMISCUOUS_MODE", 4, 0, 0, capL2, true, plain((*Model).setPromiscuous)},
	15: {"GET_STATS", 12, 0, 0, capL2, true, (*Model).statistics},
	23: {"CONFIG_RSS_KEY", 5, 2, 1, capRSS, true, plain((*Model).setKey)},
	24: {"CONFIG_RSS_LUT", 5, 2, 1, capRSS, true, plain((*Model).setTable)},
	25: {"GET_RSS_HENA_CAPS", 0, 0, 0, capRSS, false, (*Model).hashable},
	26: {"SET_RSS_HENA", 8, 0, 0, capRSS, false, plain((*Model).setHashed)},
	27: {"ENABLE_VLAN_STRIPPING", 0, 0, 0, capVLAN, false, onOrOff((*Model).setStripping, true)},
	28: {"DISABLE_VLAN_STRIPPING", 0, 0, 0, capVLAN, false, onOrOff((*Model).setStripping, false)},
	29: {"REQUEST_QUEUES", 2, 0, 0, capRequestQueues, false, (*Model).requestQueues},
	51: {"GET_OFFLOAD_VLAN_V2_CAPS", 0, 0, 0, capVLAN2, false, (*Model).vlanCapabilities},
	52: {"ADD_VLAN_V2", 8, 2, 32, capVLAN2, true, onOrOff((*Model).filterVLANs2, true)},
	53: {"DEL_VLAN_V2", 8, 2, 32, capVLAN2, true, onOrOff((*Model).filterVLANs2, false)},
	54: {"ENABLE_VLAN_STRIPPING_V2", 16, 0, 0, capVLAN2, false, onOrOff((*Model).setStripping2, true)},
	55: {"DISABLE_VLAN_STRIPPING_V2", 16, 0, 0, capVLAN2, false, onOrOff((*Model).setStripping2, false)},
	56: {"ENABLE_VLAN_INSERTION_V2", 16, 0, 0, capVLAN2, false, onOrOff((*Model).setInsertion2, true)},
	57: {"DISABLE_VLAN_INSERTION_V2", 16, 0, 0, capVLAN2, false, onOrOff((*Model).setInsertion2, false)},
}

// fits is virtchnl_vc_validate_vf_msg.
func (o operation) fits(body []byte) bool {
	if o.each == 0 || len(body) < o.size {
		return len(body) == o.size
	}
	n := int(le.Uint16(body[o.countAt:]))
	return n > 0 && len(body) == o.size+n*o.each
}

// pick returns the value of the driver that is being played.
func pick[T any](m *Model, i40e, ice T) T {
	if m.i40e() {
		return i40e
	}
	return ice
}

// vsi is the function's interface on the adapter's switch. i40e tells its true number.
func (m *Model) vsi() uint16 { return pick[uint16](m, 14, 1) }

func (m *Model) answer(op uint32, body []byte) {
	o, known := operations[op]
	result, reply := invalid, []byte(nil)
	switch {
	case !known || m.granted&o.needs != o.needs && (!m.i40e() || o.needs == capVLAN2):
		m.note("unsupported operation %d", op)
		m.unread = append(m.unread, message{op: op, status: pick[int32](m, -95, -64)})
		return
	case o.fits(body) && (!o.vsiFirst || le.Uint16(body) == m.vsi()):
		m.note("%s", o.name)
		result, reply = o.handle(m, body)
	}
	status := map[outcome]int32{invalid: pick[int32](m, -22, -5), forbidden: pick[int32](m, -1, -53)}[result]
	if result == invalid {
		m.object("the PF refused %s %x", o.name, body)
	}
	if result != noReply {
		m.unread = append(m.unread, message{op, status, reply})
	}
	if o.name == "GET_VF_RESOURCES" || o.name == "ENABLE_QUEUES" {
		m.reportLink()
	}
}

func (m *Model) note(format string, args ...any) { m.commands[fmt.Sprintf(format, args...)] = true }

func (m *Model) event(kind, speed uint32, up bool) {
	body := le.AppendUint32(le.AppendUint32(make([]byte, 0, 16), kind), speed)[:16]
	if up {
		body[8] = 1
	}
	m.unread = append(m.unread, message{op: opEvent, body: body})
}

func (m *Model) reportLink() {
	speed := pick[uint32](m, 1<<3, 1<<4) // 10 and 40 Gbit/s
	if m.asked&capLinkMbps != 0 {
		speed = pick[uint32](m, 10000, 100000)
	}
	if m.linkUp = m.cable.Up(); !m.linkUp {
		speed = 0
	}
	m.event(eventLink, speed, m.linkUp)
}

func (m *Model) version(body []byte) (outcome, []byte) {
	m.note("version %d.%d", le.Uint32(body), le.Uint32(body[4:]))
	return accepted, []byte{1, 0, 0, 0, 1, 0, 0, 0}
}

func (m *Model) resources(body []byte) (outcome, []byte) {
	if m.i40e() && m.granted != 0 {
		return forbidden, nil // i40e answers once for each reset
	}
	m.asked = le.Uint32(body)
	m.granted = capL2 | m.asked&(capRequestQueues|capPolling|capRSS)
	switch ice := m.asked & (capWriteBackOnITR | capLinkMbps); {
	case m.i40e():
		m.granted |= capLinkMbps | capVLAN
		if m.asked&capUSO == 0 && m.config.MAC == (packet.MAC{}) {
			delete(m.addresses, m.mac)
			m.mac = packet.MAC{}
		}
	case m.asked&capVLAN2 != 0:
		m.granted |= ice | capVLAN2
	case m.config.PF == IceSingleVLAN:
		m.granted |= ice | m.asked&capVLAN
	default:
		m.granted |= ice
	}
	m.strip[inner] = m.granted&capVLAN != 0
	for bit := range 32 {
		if m.granted&m.asked>>bit&1 != 0 {
			m.note("capability %d", bit)
		}
	}
	var reply []byte
	for _, n := range []int{1, m.pairs, m.vectorCount(), longestFrame, int(m.granted & 0xffff), int(m.granted >> 16), keyLen, 0, tableLen, 0, int(m.vsi()), m.pairs, 6, 0, 0} {
		reply = le.AppendUint16(reply, uint16(n))
	}
	return accepted, append(reply, m.mac[:]...)
}

// requestQueues answers only if it cannot comply. Otherwise it resets the function.
func (m *Model) requestQueues(body []byte) (outcome, []byte) {
	switch n := int(le.Uint16(body)); {
	case n == 0:
		return invalid, body
	case n > m.config.MaxQueues:
		return accepted, le.AppendUint16(nil, uint16(m.config.MaxQueues))
	default:
		m.pairs = n
	}
	m.resetByPF(true)
	return noReply, nil
}

func (m *Model) configureQueues(body []byte) outcome {
	for pair := range slices.Chunk(body[8:len(body)-64], 64) {
		tx, rx, id := pair[:24], pair[24:], int(le.Uint16(pair[2:]))
		sending := queue{size: uint32(le.Uint16(tx[4:])), base: le.Uint64(tx[8:])}
		receiving := queue{size: le.Uint32(rx[4:]), base: le.Uint64(rx[24:]), buffer: int(le.Uint32(rx[12:])), longest: int(le.Uint32(rx[16:]))}
		if le.Uint16(tx) != m.vsi() || le.Uint32(rx) != le.Uint32(tx) || id >= m.pairs || le.Uint16(tx[6:]) != 0 || rx[20] != 0 ||
			sending.size%pick[uint32](m, 8, 32) != 0 || receiving.size%32 != 0 || max(sending.size, receiving.size) > 8160 ||
			(sending.base|receiving.base)%128 != 0 || receiving.buffer > 16<<10-128 {
			return invalid
		}
		// ice skips a receive ring of no length, and i40e does not.
		if (m.i40e() || receiving.size > 0) && (receiving.longest < 64 || receiving.longest > pick(m, 16<<10-1, longestFrame) || receiving.buffer < 128) {
			return invalid
		}
		m.note("buffers of %d bytes", receiving.buffer)
		m.note("frames of %d bytes", receiving.longest)
		receiving.buffer &^= 127
		sending.vector, receiving.vector = m.tx[id].vector, m.rx[id].vector
		sending.enabled = !m.i40e() && sending.size > 0 // ice's firmware starts it at once
		m.tx[id], m.rx[id] = sending, receiving
		m.tails.Write32(qtxTail1+4*id, 0)
	}
	return accepted
}

func (m *Model) mapVectors(body []byte) outcome {
	for entry := range slices.Chunk(body[2:len(body)-12], 12) {
		n, rx, tx := int(le.Uint16(entry[2:])), le.Uint16(entry[4:]), le.Uint16(entry[6:])
		if le.Uint16(entry) != m.vsi() || n >= m.vectorCount() || uint32(rx|tx)>>m.pairs != 0 || n == 0 && rx|tx != 0 && !m.i40e() {
			return invalid
		}
		for i := range m.pairs {
			if rx>>i&1 != 0 {
				m.rx[i].vector = &n
			}
			if tx>>i&1 != 0 {
				m.tx[i].vector = &n
			}
		}
	}
	return accepted
}

func (m *Model) switchQueues(body []byte, on bool) outcome {
	rx, tx := le.Uint32(body[4:]), le.Uint32(body[8:])
	if rx|tx == 0 || (rx|tx)>>m.pairs != 0 {
		return invalid
	}
	for i := range m.pairs {
		for q, named := range map[*queue]bool{&m.rx[i]: rx>>i&1 != 0, &m.tx[i]: tx>>i&1 != 0} {
			if named && on && q.size == 0 {
				return invalid
			} else if named {
				q.enabled = on
			}
		}
	}
	return accepted
}

func (m *Model) statistics([]byte) (_ outcome, reply []byte) {
	for _, n := range m.stats {
		reply = le.AppendUint64(reply, n)
	}
	return accepted, reply
}
