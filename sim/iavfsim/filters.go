package iavfsim

import (
	"encoding/binary"
	"slices"

	"github.com/gopmd/gopmd/internal/sim/cable"
	"github.com/gopmd/gopmd/packet"
)

// This file has the PF's handlers that decide which frames arrive, and on which queue.

const (
	inner, outer = 0, 1

	// From enum virtchnl_vlan_support.
	type8100, anyType               = 1, 7
	inTag1, inTag2, inTag22         = 1 << 8, 1 << 9, 1 << 10
	allTypes, oneType, canBeToggled = 1 << 29, 1 << 30, 1 << 31
)

var broadcast = packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

func isGroup(mac packet.MAC) bool { return mac[0]&1 != 0 }

func (m *Model) addAddresses(body []byte) outcome {
	const legacy, primary = 0, 1
	entries := slices.Collect(slices.Chunk(body[4:len(body)-8], 8))
	count, fixed := len(m.addresses), m.config.Untrusted && m.config.MAC != packet.MAC{}
	for _, entry := range entries {
		mac := packet.MAC(entry)
		if m.i40e() && (mac == broadcast || mac == packet.MAC{}) {
			return invalid
		} else if fixed && !isGroup(mac) && mac != m.mac {
			return forbidden
		} else if !m.i40e() || !m.addresses[mac] { // ice counts those that it has already
			count++
		}
	}
	if m.config.Untrusted && count+1 > untrustedAddresses { // one is for broadcasts
		return forbidden
	}
	for _, entry := range entries {
		mac := packet.MAC(entry)
		if m.addresses[mac] = true; !isGroup(mac) && (entry[6] == primary || entry[6] == legacy && m.mac == packet.MAC{}) {
			m.note("primary address of type %d", entry[6])
			m.mac = mac
		}
	}
	return accepted
}

func (m *Model) deleteAddresses(body []byte) outcome {
	for entry := range slices.Chunk(body[4:len(body)-8], 8) {
		switch mac := packet.MAC(entry); {
		case mac == m.mac && m.config.MAC != packet.MAC{} && (m.i40e() || m.config.Untrusted):
		case m.i40e() && !m.addresses[mac]:
			return forbidden
		default:
			if delete(m.addresses, mac); mac == m.mac {
				m.mac = packet.MAC{}
			}
		}
	}
	return accepted
}

// setPromiscuous tells an untrusted function that it has succeeded, as both drivers do.
func (m *Model) setPromiscuous(body []byte) outcome {
	flags := le.Uint16(body[2:])
	if m.note("promiscuous mode %d", flags); flags > 3 {
		return invalid
	} else if !m.config.Untrusted {
		m.promiscuous = flags
	}
	return accepted
}

func (m *Model) maxVLANs() int {
	if m.config.Untrusted {
		return pick(m, 16, 8)
	}
	return 4096
}

func (m *Model) filterVLAN(id uint16, on bool) {
	if on && id != 0 && len(m.vlans) < m.maxVLANs() { // the PF says nothing of the limit
		m.vlans[id] = true
	} else if !on {
		delete(m.vlans, id)
	}
}

func (m *Model) filterVLANs(body []byte, on bool) outcome {
	for id := range slices.Chunk(body[4:len(body)-2], 2) {
		if le.Uint16(id) > 4095 {
			return invalid
		}
		m.filterVLAN(le.Uint16(id), on)
	}
	m.strip[inner] = m.strip[inner] || on && m.i40e()
	return accepted
}

// tag returns the tag that a frame with only one has.
func (m *Model) tag() int {
	if m.config.PF == Ice {
		return outer
	}
	return inner
}

func (m *Model) filterVLANs2(body []byte, on bool) outcome {
	if on && len(m.vlans)+int(le.Uint16(body[2:])) > m.maxVLANs() {
		return invalid
	}
	for filter := range slices.Chunk(body[8:], 32) {
		tag, other := filter[8*m.tag():], filter[8-8*m.tag():]
		if le.Uint16(other) != 0 || le.Uint16(tag) > 4095 || !slices.Contains([]uint16{0x8100, 0x88a8}, le.Uint16(tag[4:])) {
			return invalid
		}
		m.filterVLAN(le.Uint16(tag), on)
	}
	return accepted
}

func (m *Model) vlanCapabilities([]byte) (_ outcome, reply []byte) {
	const innerOffload = canBeToggled | type8100 | inTag1
	words := []uint32{0, type8100, type8100, uint32(m.maxVLANs()), 0, innerOffload, 0, innerOffload, type8100, 0}
	if m.tag() == outer {
		words[0], words[1], words[2] = anyType|allTypes, 0, anyType
		words[4], words[6] = canBeToggled|anyType|oneType|inTag22, canBeToggled|anyType|oneType|inTag2
	}
	for _, word := range words {
		reply = le.AppendUint32(reply, word)
	}
	return accepted, reply
}

func (m *Model) setStripping(_ []byte, on bool) outcome {
	m.strip[inner] = on
	return accepted
}

// setting checks a virtchnl_vlan_setting, and reports whether it is about a frame's only tag.
func (m *Model) setting(body []byte) (_ outcome, applies bool) {
	types := [2]uint32{outer: le.Uint32(body), inner: le.Uint32(body[4:])}
	if le.Uint16(body[8:]) != m.vsi() || types == [2]uint32{} || m.tag() == inner && types[outer] != 0 {
		return invalid, false
	}
	return accepted, types[m.tag()]&type8100 != 0
}

func (m *Model) setStripping2(body []byte, on bool) outcome {
	result, applies := m.setting(body)
	if applies {
		m.strip[m.tag()] = on
	}
	return result
}

func (m *Model) setInsertion2(body []byte, on bool) outcome {
	result, applies := m.setting(body)
	if applies && m.tag() == outer {
		m.insertOuter = on
	}
	return result
}

func vlanOf(frame []byte) (tci uint16, tagged bool) {
	return binary.BigEndian.Uint16(frame[14:]), binary.BigEndian.Uint16(frame[12:]) == 0x8100
}

func (m *Model) admits(frame []byte) bool {
	to := packet.MAC(frame)
	if tci, tagged := vlanOf(frame); tagged && tci&0xfff != 0 && len(m.vlans) > 0 && !m.vlans[tci&0xfff] {
		return false
	} else if isGroup(to) {
		return to == broadcast || m.addresses[to] || m.promiscuous&2 != 0
	}
	return m.addresses[to] || m.promiscuous&1 != 0
}

// Bits of the hash enable mask: see enum iavf_filter_pctype. Those of IPv6 are 10 higher.
const hashUDP, hashTCP, hashSCTP, hashOther, hashFragment = 31, 33, 34, 35, 36

func (m *Model) hashable([]byte) (outcome, []byte) {
	mask := uint64(1<<hashUDP | 1<<hashTCP | 1<<hashSCTP | 1<<hashOther | 1<<hashFragment)
	mask |= pick[uint64](m, 0, 1<<29|1<<30|1<<32)
	return accepted, le.AppendUint64(nil, mask|mask<<10|1<<63)
}

func (m *Model) setHashed(body []byte) outcome {
	m.hashed, m.hasher = le.Uint64(body), nil
	m.note("hash mask %#x", m.hashed)
	return accepted
}

func (m *Model) setKey(body []byte) outcome {
	if m.key, m.hasher = body[4:len(body)-1], nil; len(m.key) != keyLen {
		m.key = nil
		return invalid
	}
	return accepted
}

func (m *Model) setTable(body []byte) outcome {
	table := body[4 : len(body)-1]
	if len(table) != tableLen || int(slices.Max(table)) >= m.pairs {
		return invalid
	}
	m.table = table
	return accepted
}

// hash returns a frame's hash, if it gets one. An X710 does not hash a kind of packet
// whose bit is clear, and an E810 then falls back on the addresses.
func (m *Model) hash(frame []byte, h cable.Headers) (uint32, bool) {
	if m.key == nil || m.table == nil || h.IP == 0 {
		return 0, false
	}
	if m.hasher == nil {
		var fields packet.HashFields
		for i, bit := range []int{hashOther, hashTCP, hashUDP, hashOther + 10, hashTCP + 10, hashUDP + 10} {
			fields |= packet.HashFields(m.hashed>>bit&1) << i
		}
		m.hasher, _ = packet.NewHasher(m.key, fields) // both are valid
	}
	bit := map[packet.Protocol]int{packet.ProtocolTCP: hashTCP, packet.ProtocolUDP: hashUDP}[h.Protocol]
	if !h.V4 {
		bit += 10
	}
	if m.i40e() && h.Transport != 0 && m.hashed>>bit&1 == 0 {
		return 0, false
	}
	return m.hasher.Frame(frame)
}
