package virtionet

import (
	"slices"

	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/proto/vnet"
	"github.com/gopmd/gopmd/packet"
)

const (
	headerLen = vnet.MergeableLen
	// burst bounds the work of a poll on one ring.
	burst = 64
	// shuffle is how many receive buffers are taken at once, to be used last first.
	shuffle = 3
)

func (m *Model) running() bool {
	return m.status&(virtio.StatusDriverOK|virtio.StatusNeedsReset|virtio.StatusFailed) == virtio.StatusDriverOK
}

// Poll implements [sim.Poller].
func (m *Model) Poll() (worked bool) {
	if !m.running() {
		return false
	}
	var down bool
	if m.locked(func() { down = m.unplugged }); down != m.announcedDown {
		m.announcedDown = down
		m.generation++
		m.interrupt(m.configVector)
	}
	if q := m.controlQueue(); q != nil && q.open() {
		worked = m.serveCommand(q)
	}
	for pair := range m.pairs {
		if q := &m.queues[virtio.NetTxRing(pair)]; q.open() && m.send(q, pair) {
			worked = true
		}
	}
	for range burst {
		var next []frame
		if m.locked(func() { next = m.arriving }); len(next) == 0 || !m.running() || !down && !m.receive(next[0]) {
			break
		}
		m.locked(func() { m.arriving[0], m.arriving = frame{}, m.arriving[1:] })
		worked = true
	}
	return worked
}

func (m *Model) send(q *queue, pair int) bool {
	var chains []chain
	var frames []frame
	for room := min(burst, m.cableRoom()); len(frames) < room; {
		c, ok := q.take()
		if !ok {
			break
		}
		if c.capacity > 0 || len(c.readable) < headerLen+packet.EthernetLen {
			m.refuse("a packet of ring %d has %d bytes to read and %d to write", q.index, len(c.readable), c.capacity)
			break
		}
		finished, summed := m.offload(c.readable[:headerLen], c.readable[headerLen:])
		for _, data := range finished {
			frames = append(frames, frame{data, pair, summed})
		}
		chains = append(chains, c)
	}
	if !q.inOrder() {
		slices.Reverse(chains)
	}
	m.emit(frames)
	q.finish(chains, q.inOrder())
	return len(chains) > 0
}

// wants applies the filters and the MTU.
func (m *Model) wants(data []byte) bool {
	if len(data) < packet.EthernetLen || m.features.Has(virtio.NetMTU) && len(data) > m.config.MTU+packet.EthernetLen+2*packet.VLANLen {
		return false
	}
	tagged := len(data) >= packet.EthernetLen+2 && packet.EtherType(be.Uint16(data[12:])) == packet.EtherTypeVLAN
	if tagged && !m.promiscuous && m.features.Has(virtio.NetControlVLAN) && !m.vlans[be.Uint16(data[packet.EthernetLen:])&0xfff] {
		return false
	}
	to := packet.MAC(data)
	return m.promiscuous || slices.Contains(m.listed, to) || to == m.mac || to == packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff} || m.allMulticast && to[0]&1 != 0
}

// receive delivers or drops a frame, or reports false if it must wait for buffers.
func (m *Model) receive(f frame) bool {
	pair := f.pair % m.pairs
	if m.rss != nil {
		pair = m.rss.queueOf(f.data)
	}
	q := &m.queues[virtio.NetRxRing(pair)]
	if !m.wants(f.data) || !q.open() {
		return true
	}
	data := append(make([]byte, headerLen, headerLen+len(f.data)), f.data...)
	count, room := 0, 0
	for ; room < len(data); count++ {
		if count == q.size || count == 1 && !m.features.Has(virtio.NetMergeable) {
			return true // it can never fit
		}
		if count == len(q.stash) && !m.restock(q) {
			return false
		}
		room += q.stash[count].capacity
	}
	if vnet.SetNumBuffers(data, uint16(count)); f.summed && m.features.Has(virtio.NetGuestChecksum) {
		data[0] = flagDataValid
	}
	for i := range count {
		data = q.fill(&q.stash[i], data)
	}
	q.finish(q.stash[:count], false)
	q.stash = q.stash[count:]
	return true
}

// restock adds to a receive ring's stash, and reports whether it could.
func (m *Model) restock(q *queue) bool {
	before := len(q.stash)
	for range shuffle {
		c, ok := q.take()
		if !ok {
			break
		}
		if len(c.readable) > 0 || c.capacity < headerLen {
			m.refuse("a receive buffer of ring %d has %d bytes to read and %d to write", q.index, len(c.readable), c.capacity)
			return false
		}
		q.stash = append(q.stash, c)
	}
	if !q.inOrder() {
		slices.Reverse(q.stash[before:])
	}
	return len(q.stash) > before
}
