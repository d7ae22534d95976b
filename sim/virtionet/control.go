package virtionet

import (
	"slices"

	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/packet"
)

// controlQueue returns nil if there is none.
func (m *Model) controlQueue() *queue {
	switch {
	case m.features&(virtio.NetMultiQueue|virtio.NetRSS) != 0:
		return &m.queues[virtio.NetControlRing(m.config.Pairs)]
	case m.features.Has(virtio.NetControlQueue):
		return &m.queues[virtio.NetControlRing(1)]
	}
	return nil
}

func (m *Model) serveCommand(q *queue) bool {
	c, ok := q.take()
	if !ok {
		return false
	}
	if len(c.readable) < 2 || c.capacity == 0 {
		m.refuse("a command has no header, or no room for the answer")
		return false
	}
	answer := []byte{virtio.NetError}
	if m.obey(virtio.NetCommand(be.Uint16(c.readable)), c.readable[2:]) {
		answer[0] = virtio.NetOK
	}
	q.fill(&c, answer)
	q.finish([]chain{c}, false)
	return true
}

func (m *Model) obey(command virtio.NetCommand, data []byte) bool {
	is := func(c virtio.NetCommand, needs virtio.Features, length int) bool {
		return command == c && m.features.Has(needs) && len(data) == length
	}
	switch {
	case is(virtio.NetSetPromiscuous, virtio.NetControlRx, 1):
		m.promiscuous = data[0] != 0
	case is(virtio.NetSetAllMulticast, virtio.NetControlRx, 1):
		m.allMulticast = data[0] != 0
	case is(virtio.NetSetMACTable, virtio.NetControlRx, len(data)):
		return m.setTables(data)
	case is(virtio.NetAddVLAN, virtio.NetControlVLAN, 2), is(virtio.NetDeleteVLAN, virtio.NetControlVLAN, 2):
		id := int(le.Uint16(data))
		if id >= len(m.vlans) {
			return false
		}
		m.vlans[id] = command == virtio.NetAddVLAN
	case is(virtio.NetSetMAC, virtio.NetControlMAC, len(m.mac)):
		m.mac = packet.MAC(data)
	case is(virtio.NetSetPairs, virtio.NetMultiQueue, 2):
		return m.usePairs(int(le.Uint16(data)), nil)
	case is(virtio.NetSetRSS, virtio.NetRSS, len(data)):
		return m.setRSS(data)
	default:
		return false
	}
	return true
}

// setTables takes a table of unicast addresses, and then one of multicast addresses.
func (m *Model) setTables(data []byte) bool {
	const countLen, macLen = 4, 6
	var listed []packet.MAC
	for _, multicast := range []bool{false, true} {
		if len(data) < countLen || uint64(le.Uint32(data))*macLen > uint64(len(data)-countLen) {
			return false
		}
		end := countLen + int(le.Uint32(data))*macLen
		for mac := range slices.Chunk(data[countLen:end], macLen) {
			if packet.MAC(mac).IsMulticast() == multicast {
				listed = append(listed, packet.MAC(mac))
			}
		}
		data = data[end:]
	}
	if len(data) == 0 {
		m.listed = listed
	}
	return len(data) == 0
}

func (m *Model) usePairs(pairs int, rss *steering) bool {
	if pairs < 1 || pairs > m.config.Pairs || slices.ContainsFunc(m.queues[:2*pairs], func(q queue) bool { return !q.enabled }) {
		return false
	}
	m.pairs, m.rss = pairs, rss
	return true
}

// steering is RSS as the driver has set it.
type steering struct {
	hasher       *packet.Hasher
	table        []uint16
	unclassified uint16
}

func (s *steering) queueOf(data []byte) int {
	if hash, ok := s.hasher.Frame(data); ok {
		return int(s.table[hash%uint32(len(s.table))])
	}
	return int(s.unclassified)
}

func (m *Model) setRSS(data []byte) bool {
	const tableAt = 8
	if len(data) < tableAt {
		return false
	}
	fields, entries := packet.HashFields(le.Uint32(data)), int(le.Uint16(data[4:]))+1
	restAt := tableAt + 2*entries // of the transmit queues, the key's length and the key
	if fields&^packet.HashAll != 0 || entries > rssMaxLen || entries&(entries-1) != 0 || len(data) != restAt+3+rssKeyLen || data[restAt+2] != rssKeyLen {
		return false
	}
	rss := &steering{unclassified: le.Uint16(data[6:])}
	for i := range entries {
		rss.table = append(rss.table, le.Uint16(data[tableAt+2*i:]))
	}
	var err error
	rss.hasher, err = packet.NewHasher(data[restAt+3:], fields)
	pairs := int(le.Uint16(data[restAt:]))
	return err == nil && int(max(slices.Max(rss.table), rss.unclassified)) < pairs && m.usePairs(pairs, rss)
}
