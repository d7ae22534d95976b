package mlx5model

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// Flags and segmentation types of struct virtio_net_hdr.
const (
	netNeedsChecksum, netDataValid = 1, 2
	netTSOv4, netTSOv6             = 1, 4
)

// maxGuestFrame is the longest IP packet behind its headers.
const maxGuestFrame = 1<<16 + 128

// blame counts an error of the guest's.
func (q *virtq) blame(counter prm.Field, format string, args ...any) error {
	counter.Set(q.counters.context, counter.Get(q.counters.context)+1)
	return fmt.Errorf(format, args...)
}

// hasChain reports whether the guest has offered a buffer that is still unused.
func (m *Model) hasChain(q *virtq) (_ bool, err error) {
	if q.limit == q.next {
		if q.limit, err = m.loadGuest16(q, q.avail+2); err != nil {
			return false, err
		}
		if q.limit-q.next > q.size {
			return false, q.blame(prm.VirtqBadDescriptors, "the available index is %d ahead, in a ring of %d", q.limit-q.next, q.size)
		}
	}
	return q.limit != q.next, nil
}

// readDescriptors puts the next buffer's descriptors in q.chain. Each must have the
// given flags, beside virtio.DescNext.
func (m *Model) readDescriptors(q *virtq, flags uint16) (head uint16, total uint64, err error) {
	le, word := binary.LittleEndian, q.word[:]
	if err := m.readGuest(q, q.avail+4+2*uint64(q.next%q.size), word[:2]); err != nil {
		return 0, 0, err
	}
	head, q.chain = le.Uint16(word), q.chain[:0]
	for d := (virtio.SplitDesc{Flags: virtio.DescNext, Next: head}); d.Flags&virtio.DescNext != 0; {
		if d.Next >= q.size {
			return 0, 0, q.blame(prm.VirtqBadDescriptors, "descriptor %d lies outside the table", d.Next)
		}
		if len(q.chain) == int(q.size) {
			return 0, 0, q.blame(prm.VirtqLongChains, "a chain is longer than the ring")
		}
		if err := m.readGuest(q, q.desc+virtio.DescLen*uint64(d.Next), word); err != nil {
			return 0, 0, err
		}
		d = virtio.SplitDesc{Addr: le.Uint64(word), Len: le.Uint32(word[8:]), Flags: le.Uint16(word[12:]), Next: le.Uint16(word[14:])}
		if d.Flags&^virtio.DescNext != flags {
			return 0, 0, q.blame(prm.VirtqBadDescriptors, "a descriptor has flags %#x", d.Flags)
		}
		q.chain, total = append(q.chain, d), total+uint64(d.Len)
	}
	return head, total, nil
}

// useChain returns a buffer to the guest. The used ring stays out of the dirty
// log, as DPDK's driver takes it to.
func (m *Model) useChain(q *virtq, head uint16, written int) error {
	le := binary.LittleEndian
	element := le.AppendUint32(le.AppendUint32(q.word[:0], uint32(head)), uint32(written))
	if err := m.copyKey(q.key, q.used+4+8*uint64(q.next%q.size), element, localWrite(q.pd)); err != nil {
		return err
	}
	q.next++
	q.counters.completed++
	q.eventOwed = q.events != nil
	return m.storeGuest16(q, q.used+2, q.next)
}

func (m *Model) sendFromGuest(q *virtq) error {
	for range requestsPerPoll {
		if more, err := m.hasChain(q); !more {
			q.kicked = false
			return err
		}
		head, total, err := m.readDescriptors(q, 0)
		if err != nil {
			return err
		}
		q.counters.received++
		if total < uint64(q.headerLen+ethernetSize) || total > maxGuestFrame {
			return q.blame(prm.VirtqInvalidBuffers, "a buffer of %d bytes holds no frame", total)
		}
		bytes := slices.Grow(m.scratch.frame[:0], int(total))
		m.scratch.frame = bytes
		for _, d := range q.chain {
			at := len(bytes)
			bytes = bytes[:at+int(d.Len)]
			if err := m.readGuest(q, d.Addr, bytes[at:]); err != nil {
				return q.blame(prm.VirtqInvalidBuffers, "%w", err)
			}
		}
		if err := m.sendOffloaded(q, bytes[:q.headerLen], bytes[q.headerLen:]); err != nil {
			return q.blame(prm.VirtqErrorCQEs, "%w", err)
		}
		if err := m.useChain(q, head, 0); err != nil {
			return err
		}
	}
	return nil
}

// sendOffloaded does what a virtio-net header asks for, if the queue was made for that.
func (m *Model) sendOffloaded(q *virtq, header, bytes []byte) error {
	le, eth := binary.LittleEndian, prm.EthSeg{}
	checksum, segmentation, start := header[0]&netNeedsChecksum != 0, header[1], int(le.Uint16(header[6:]))
	switch {
	case checksum && !prm.NetQTxCsum.Get(q.context):
		return errors.New("tx_csum is off")
	case segmentation == 0:
		if checksum {
			eth.Checksums = prm.EthL4Checksum
		}
		return m.send(&eth, bytes)
	case (segmentation != netTSOv4 || !prm.NetQTSOIPv4.Get(q.context)) && (segmentation != netTSOv6 || !prm.NetQTSOIPv6.Get(q.context)):
		return fmt.Errorf("segmentation of type %d is off", segmentation)
	case !checksum || start+20 > len(bytes):
		return errors.New("TSO needs the place of the TCP header")
	}
	eth.Checksums = prm.EthL3Checksum | prm.EthL4Checksum
	eth.MSS.Set(le.Uint16(header[4:]))
	end := min(len(bytes), start+packet.TCP(bytes[start:]).HeaderLen())
	return m.sendSegments(&eth, bytes[:end], bytes[end:])
}

// deliver drops a frame for which the guest has no buffer, or too small a one.
func (q *virtq) deliver(m *Model, f *frame) {
	if !q.kicked {
		m.pollKick() // the doorbell may have rung before the frame came
	}
	if q.sends() {
		m.complain("virtq %d is for sending, and an RQT lists it", q.index)
	} else if q.kicked && q.state() == prm.VirtqReady {
		m.failVirtq(q, m.receiveForGuest(q, f))
	}
}

func (m *Model) receiveForGuest(q *virtq, f *frame) error {
	if more, err := m.hasChain(q); !more {
		return err
	}
	head, total, err := m.readDescriptors(q, virtio.DescWrite)
	if err != nil {
		return err
	}
	header := [12]byte{10: 1} // num_buffers
	if prm.NetQRxCsum.Get(q.context) && f.networkOK() && f.transportOK() {
		header[0] = netDataValid
	}
	bytes := append(append(m.scratch.bare[:0], header[:q.headerLen]...), f.bytes...)
	if m.scratch.bare = bytes; total < uint64(len(bytes)) {
		_ = q.blame(prm.VirtqErrorCQEs, "too long") // the queue goes on
		return nil
	}
	q.counters.received++
	rest := bytes
	for _, d := range q.chain {
		n := min(uint32(len(rest)), d.Len)
		if err := m.writeGuest(q, d.Addr, rest[:n]); err != nil {
			return q.blame(prm.VirtqInvalidBuffers, "%w", err)
		}
		rest = rest[n:]
	}
	return m.useChain(q, head, len(bytes))
}

// sendEvent sends an empty message to the driver's QP, unless the guest wants no
// interrupts. Without a posted receive it stays owed.
func (m *Model) sendEvent(q *virtq) error {
	barrier.Full() // either the guest sees the used index, or we see its wish
	if flags, err := m.loadGuest16(q, q.avail); err != nil || flags&virtio.SplitSuppress != 0 {
		q.eventOwed = false
		return err
	}
	peer := m.eventReceiver(q)
	if peer == nil {
		return errors.New("the event connection is down")
	}
	if !m.hasBuffer(peer.receive) {
		return nil
	}
	counter, err := m.fill(peer.receive, nil)
	if err != nil {
		return err
	}
	var cqe prm.CQE
	cqe.OpcodeQPN.Set(peer.id)
	cqe.WQECounter.Set(counter)
	m.complete(peer.receiveCQ, prm.CQEResponseSend, &cqe)
	q.eventOwed = false
	return nil
}
