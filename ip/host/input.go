package host

import (
	"net/netip"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/reassembly"
)

// Receive is [Worker.Input] of a link's next [Worker.Frames].
func (w *Worker) Receive(link int) (local, transit []mbuf.Buf) {
	if frames := w.Frames(link); len(frames) > 0 {
		return w.Input(link, frames)
	}
	return nil, nil
}

// Input takes up to BurstSize frames that came on a link, and deals with those that are the host's
// business or are unsound. Of the rest, local has the whole datagrams for the host's own addresses,
// and transit a router's packets for other hosts. The caller owns both, and the slices until the
// next call.
//
// The packets are writable and unpadded, with the IP header in the first segment. They may be
// chains, or still to be segmented, and nobody has checked their transport headers.
func (w *Worker) Input(link int, frames []mbuf.Buf) (local, transit []mbuf.Buf) {
	w.local.n, w.transit.n = 0, 0
	w.classifyBurst(link, frames)
	return w.local.bufs[:w.local.n], w.transit.bufs[:w.transit.n]
}

// classify checks a frame (RFC 1812, section 5.2.2), and sorts it.
func (w *Worker) classify(port int, b mbuf.Buf) {
	b, writable := w.cache.MakeWritable(b)
	b.SetPort(uint16(port))
	e := packet.Ethernet(b.Bytes())
	_, tagged := b.VLAN()
	var source, destination netip.Addr
	length, reason := 0, keep
	switch v4, v6 := packet.IPv4(e.Payload()), packet.IPv6(e.Payload()); {
	case !writable:
		reason = dropNoBuffer
	case len(e) < packet.EthernetLen:
		reason = dropBadHeader
	case e.Destination() != w.links[port].mac && !e.Destination().IsMulticast():
		reason = dropOtherHost
	case tagged:
		reason = dropVLAN
	case e.Type() == packet.EtherTypeIPv4 && v4.Valid() && v4.ChecksumValid():
		source, destination, length = v4.Source(), v4.Destination(), v4.TotalLen()
		if v4.LengthOmitted() {
			length, reason = omittedLength(b)
		}
	case e.Type() == packet.EtherTypeARP || e.Type() == packet.EtherTypeIPv6 && isDiscovery(v6):
		w.discover(port, b)
		return
	case e.Type() == packet.EtherTypeIPv6 && v6.Valid():
		source, destination, length = v6.Source(), v6.Destination(), packet.IPv6Len+v6.PayloadLen()
		if v6.LengthOmitted() {
			length, reason = omittedLength(b)
		}
	case e.Type() == packet.EtherTypeIPv4 || e.Type() == packet.EtherTypeIPv6:
		reason = dropBadHeader
	case e.Type().IsVLAN():
		reason = dropVLAN
	default:
		reason = dropNotIP
	}
	if length += packet.EthernetLen; reason == keep && length < b.Len() {
		w.cache.Truncate(b, length) // padding
	}
	switch reserved := w.reservedAs(destination); {
	case reason != keep:
		w.drop(b, reason)
	case length > b.Len():
		w.drop(b, dropTruncated)
	case martian(source) || w.reservedAs(source) != hopNone || e.Source().IsMulticast():
		w.drop(b, dropMartianSource)
	case destination.IsMulticast() || reserved == hopBroadcast || e.Destination().IsMulticast():
		w.deliverGroup(port, b, source, destination)
	case martian(destination):
		w.drop(b, dropMartianDestination)
	case source.IsLinkLocalUnicast() || destination.IsLinkLocalUnicast():
		w.deliverLinkLocal(port, b, destination)
	case reserved == hopSelf:
		w.deliver(b, destination)
	case !w.host.config.Router:
		w.drop(b, dropOtherHost)
	case w.host.config.Defragment && source.Is4():
		if b, ok := w.reassemble(b); ok {
			w.transit.add(b)
		}
	default:
		w.transit.add(b)
	}
}

// omittedLength returns the length of a packet whose header does not state it,
// which only a large segment (BIG TCP) may do.
func omittedLength(b mbuf.Buf) (int, reason) {
	if b.SegmentSize() == 0 {
		return 0, dropBadHeader
	}
	return b.Len() - packet.EthernetLen, keep
}

// reassemble reports false if b was a fragment, and its datagram is not whole.
func (w *Worker) reassemble(b mbuf.Buf) (mbuf.Buf, bool) {
	if !reassembly.IsFragment(b.Bytes()) {
		return b, true
	}
	w.host.fragments.Lock()
	defer w.host.fragments.Unlock()
	return w.host.fragments.Add(w.cache, b, w.now)
}
