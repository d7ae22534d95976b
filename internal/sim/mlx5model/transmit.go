package mlx5model

import (
	"slices"

	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const (
	logMaxTSO = 18
	// inlineAt is where inline bytes start in a prm.EthSeg.
	inlineAt = 14
	// insertServiceVLAN, beside prm.EthInsertVLAN, selects an 802.1ad tag.
	insertServiceVLAN = 1
)

func init() {
	addRequest(SQ, prm.WQESend, 0, (*Model).sendOne)
	addRequest(SQ, prm.WQETSO, 0, (*Model).sendOne)
	addRequest(SQ, prm.WQEEnhancedMPSW, 0, (*Model).sendMany)
}

func ethernetSegment(r *request) (*prm.EthSeg, error) {
	if len(r.body) < prm.SegmentSize {
		return nil, fail(prm.SyndromeLocalOperation, "the Ethernet segment is missing")
	}
	if prm.SqcTISCount.Get(r.queue.owner.context) == 0 {
		return nil, fail(prm.SyndromeLocalOperation, "the SQ has no TIS")
	}
	eth := prm.View[prm.EthSeg](r.body)
	if eth.Offsets != (prm.HeaderOffsets{}) && !prm.SqcAllowOffsets.Get(r.queue.owner.context) {
		return nil, fail(prm.SyndromeLocalOperation, "the SQ does not allow header offsets")
	}
	return eth, nil
}

// sendOne sends the inline header and all the segments as one frame, or by TSO.
func (m *Model) sendOne(r *request) error {
	eth, err := ethernetSegment(r)
	if err != nil {
		return err
	}
	inline := int(eth.InlineSize.Get())
	if inline&prm.EthInsertVLAN != 0 {
		inline = 0
	}
	if inlineAt+inline > len(r.body) {
		return fail(prm.SyndromeLocalOperation, "%d inline bytes run past the request", inline)
	}
	const demandsL2 = 0
	if prm.EthCapWQEInlineMode.Get(m.caps.Page(prm.CapTypeEthernet)) == demandsL2 && inline < ethernetSize+vlanSize {
		return fail(prm.SyndromeLocalOperation, "%d inline bytes lack the Ethernet header that this adapter demands", inline)
	}
	bytes := append(m.scratch.frame[:0], r.body[inlineAt:][:inline]...)
	bytes, err = m.gather(bytes, r.body[alignUp(inlineAt+inline, prm.SegmentSize):], r.queue.pd, inline+1<<logMaxTSO)
	m.scratch.frame = bytes
	switch {
	case err != nil:
		return err
	case r.ctrl.Opcode() == prm.WQETSO:
		return m.sendSegments(eth, bytes[:inline], bytes[inline:])
	}
	return m.send(eth, bytes)
}

// sendMany sends each segment as a frame.
func (m *Model) sendMany(r *request) error {
	eth, err := ethernetSegment(r)
	if err != nil {
		return err
	}
	if eth.InlineSize.Get() != 0 {
		return fail(prm.SyndromeLocalOperation, "a multi-packet request has an inline header or a tag")
	}
	for rest := r.body[prm.SegmentSize:]; len(rest) > 0 && err == nil; {
		if m.scratch.frame, rest, err = m.gatherOne(m.scratch.frame[:0], rest, r.queue.pd, 1<<logMaxTSO); err == nil {
			err = m.send(eth, m.scratch.frame)
		}
	}
	return err
}

// send applies the offloads to a copy of a frame, and puts that on the wire.
func (m *Model) send(eth *prm.EthSeg, bytes []byte) error {
	if len(bytes) < ethernetSize {
		return fail(prm.SyndromeLocalLength, "the frame has only %d bytes", len(bytes))
	}
	out := append(m.scratch.sent[:0], bytes[:etherTypeAt]...)
	switch insert := eth.InlineSize.Get(); {
	case insert == prm.EthInsertVLAN|insertServiceVLAN:
		out = append(be.AppendUint16(out, typeServiceVLAN), eth.InlineStart[:]...)
	case insert&prm.EthInsertVLAN != 0:
		out = append(be.AppendUint16(out, typeVLAN), eth.InlineStart[:]...)
	}
	out = pad(append(out, bytes[etherTypeAt:]...), 0)
	m.scratch.sent = out
	if eth.Checksums&innerChecksums != 0 {
		if err := m.fillInnerChecksums(eth, out); err != nil {
			return err
		}
	}
	if eth.Checksums != 0 {
		var f frame
		f.parse(out)
		f.fillChecksums(eth.Checksums&prm.EthL3Checksum != 0, eth.Checksums&prm.EthL4Checksum != 0)
	}
	m.transmit(out)
	return nil
}

// pad lengthens the frame that starts at an offset in b to Ethernet's least size.
func pad(b []byte, start int) []byte {
	var zeros [minFrame]byte
	return append(b, zeros[min(minFrame, len(b)-start):]...)
}

// sendSegments cuts a TCP payload into frames. The headers must all be inline.
func (m *Model) sendSegments(eth *prm.EthSeg, headers, payload []byte) error {
	const fin, push, cwr = 0x01, 0x08, 0x80
	mss := int(eth.MSS.Get())
	p, err := locate(eth, headers)
	if err != nil {
		return err
	}
	if mss == 0 || len(payload) == 0 || max(p.ip, p.inner)+40 > len(headers) {
		return fail(prm.SyndromeLocalOperation, "TSO needs an MSS, inline headers and a payload")
	}
	var sent, count int
	for piece := range slices.Chunk(payload, mss) {
		bytes := append(append(m.scratch.cut[:0], headers...), piece...)
		p.setLengths(bytes, count)
		m.scratch.cut = pad(bytes, 0)
		f := p.innermost(m.scratch.cut)
		tcp := packet.TCP(f.transport)
		if f.protocol != protocolTCP || tcp == nil || len(tcp)-tcp.HeaderLen() != len(piece) {
			return fail(prm.SyndromeLocalOperation, "the %d inline bytes are not exactly a TCP packet's headers", len(headers))
		}
		tcp.SetSequence(tcp.Sequence() + uint32(sent))
		if sent > 0 {
			tcp.SetFlags(tcp.Flags() &^ cwr)
		}
		if sent, count = sent+len(piece), count+1; sent < len(payload) {
			tcp.SetFlags(tcp.Flags() &^ (fin | push))
		}
		if err := m.send(eth, m.scratch.cut); err != nil {
			return err
		}
	}
	return nil
}
