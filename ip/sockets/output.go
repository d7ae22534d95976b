//go:build amd64 || arm64

package sockets

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

const (
	// bytesPerTurn bounds the buffers of a backlog, and the time between looks at the receive queue.
	bytesPerTurn = 256 << 10
	// A link that takes nothing for stalled loses packets, so that it holds up no other. One that is
	// alone has as long as Linux's transmit watchdog allows.
	stalled, stalledAlone = 250 * time.Millisecond, 5 * time.Second
	// No path is shorter than leastMTU4 or leastMTU6. The host has the same limits.
	leastMTU4, leastMTU6 = 552, 1280

	tcpChecksumAt, udpChecksumAt = 16, 6
)

// A backlog is the frames that a link has yet to take. While there are any, the rest wait in the
// outbox, so a full transmit queue slows the sockets down and loses nothing.
type backlog struct {
	frames []mbuf.Buf
	since  time.Duration // when the link stopped taking them, or zero
}

func (q *backlog) drop(w *host.Worker, why *eal.Counter) {
	for _, b := range q.frames {
		w.Drop(b, why)
	}
	q.frames = q.frames[:0]
}

// taken is what a worker has from its outbox.
type taken struct {
	segments  []*stack.PacketBuffer
	next      int
	datagrams datagrams
}

func (t *taken) len() int { return len(t.segments) - t.next + t.datagrams.len() }

// popSegment leaves the reference to the caller.
func (t *taken) popSegment() (p *stack.PacketBuffer) {
	p, t.segments[t.next] = t.segments[t.next], nil
	t.next++
	return p
}

// output reports whether there was anything to send.
func (l *lane) output() bool {
	if !l.isSending() {
		return false
	}
	l.busy.Store(true)
	t := &l.taken
	if l.offer() {
		if t.len() == 0 {
			l.outbox.take(&t.segments, &t.datagrams)
			t.next = 0
		}
		bytes := 0
		for n := 0; n < 4*host.BurstSize && bytes < bytesPerTurn && t.len() > 0; n++ {
			if t.datagrams.len() > 0 {
				bytes += l.sendDatagram(t.datagrams.pop())
			} else {
				bytes += l.sendSegment(t.popSegment())
			}
		}
		l.busy.Store(!l.offer() || t.len() > 0)
	}
	l.worker.MarkBusy()
	return true
}

// offer reports whether the backlogs are empty now.
func (l *lane) offer() (empty bool) {
	empty = true
	patience := stalled
	if len(l.backlogs) == 1 {
		patience = stalledAlone
	}
	for link := range l.backlogs {
		q := &l.backlogs[link]
		if len(q.frames) == 0 {
			continue
		}
		switch n := l.worker.Offer(link, q.frames); {
		case n > 0:
			q.frames, q.since = slices.Delete(q.frames, 0, n), 0
		case q.since == 0:
			q.since = l.worker.Now()
		case l.worker.Now()-q.since > patience:
			q.drop(l.worker, l.stack.drops.sendQueue)
		}
		empty = empty && len(q.frames) == 0
	}
	return empty
}

// sendSegment returns the packet's length.
func (l *lane) sendSegment(p *stack.PacketBuffer) int {
	defer p.DecRef()
	ip, cache := p.NetworkHeader().Slice(), l.worker.Cache()
	b, ok := l.newFrame(packet.EtherType(p.NetworkProtocolNumber), 0)
	views, skip := p.AsViewList()
	for v := views.Front(); v != nil && ok; v = v.Next() {
		unused := min(skip, v.Size())
		ok, skip = cache.Write(b, v.AsSlice()[unused:]), skip-unused
	}
	if !ok {
		l.worker.Drop(b, l.stack.drops.noBuffer)
		return 0
	}
	source, destination := addressesOf(b.Bytes())
	at, payload := packet.EthernetLen+len(ip), p.Data().Size()
	packet.TCP(b.Bytes()[at:]).SetChecksum(packet.PseudoHeaderSum(source, destination, packet.ProtocolTCP, b.Len()-at))
	b.SetUnfinishedChecksum(at, tcpChecksumAt)
	headers, size := p.Size()-payload, int(p.GSOOptions.MSS)
	if size == 0 {
		size = payload
	}
	if p.Size() > leastMTU4 { // TCP knows only of the reports that its own packets have caused
		size = min(size, max(l.worker.PathMTU(source, destination)-headers, header.TCPMinimumMSS))
	}
	if payload > size {
		b.SetSegmentSize(uint16(size))
	}
	l.send(b, source, destination)
	return p.Size()
}

// sendDatagram returns the payload's length.
func (l *lane) sendDatagram(d *datagram, payload []byte) int {
	source, destination := d.local.Addr(), d.remote.Addr()
	kind, ipLen := packet.EtherTypeIPv6, packet.IPv6Len
	if destination.Is4() {
		kind, ipLen = packet.EtherTypeIPv4, packet.IPv4Len
	}
	b, ok := l.newFrame(kind, ipLen+packet.UDPLen)
	if !ok || !l.worker.Cache().Write(b, payload) {
		l.worker.Drop(b, l.stack.drops.noBuffer)
		return 0
	}
	at, length := packet.EthernetLen+ipLen, packet.UDPLen+len(payload)
	udp := packet.UDP(b.Bytes()[at:])
	udp.Encode(packet.UDPFields{SourcePort: d.local.Port(), DestinationPort: d.remote.Port()})
	udp.SetTotalLen(uint16(length))
	udp.SetChecksum(packet.PseudoHeaderSum(source, destination, packet.ProtocolUDP, length))
	b.SetUnfinishedChecksum(at, udpChecksumAt)
	if ipLen+length > leastMTU4 && ipLen+length > l.worker.PathMTU(source, destination) {
		l.offer()
		b.TrimFront(at)
		l.worker.SendPayload(b, host.Header{Source: source, Destination: destination, Protocol: packet.ProtocolUDP})
		return len(payload)
	}
	l.nextID++
	encodeIP(b.Bytes()[packet.EthernetLen:at], source, destination, packet.ProtocolUDP, length, l.nextID)
	l.send(b, source, destination)
	return len(payload)
}

// newFrame returns an Ethernet header without addresses, and n more bytes.
func (l *lane) newFrame(kind packet.EtherType, n int) (mbuf.Buf, bool) {
	b, ok := l.worker.Cache().Alloc()
	if ok {
		binary.BigEndian.PutUint16(b.SetLen(packet.EthernetLen + n)[packet.EthernetLen-2:], uint16(kind))
	}
	return b, ok
}

// send takes a packet that fits its path.
func (l *lane) send(b mbuf.Buf, source, destination netip.Addr) {
	link, mac, resolved := l.worker.Resolve(source, destination)
	if !resolved {
		l.worker.Send(b)
		return
	}
	e := packet.Ethernet(b.Bytes())
	e.SetDestination(mac)
	e.SetSource(l.worker.MAC(link))
	l.backlogs[link].frames = append(l.backlogs[link].frames, b)
}

// encodeIP fills ip, which is as long as a header without options, for a payload of some length.
func encodeIP(ip []byte, source, destination netip.Addr, protocol packet.Protocol, length int, id uint16) {
	const hops = 64
	if v4 := packet.IPv4(ip); source.Is4() {
		v4.Encode(packet.IPv4Fields{Source: source, Destination: destination, Protocol: protocol, TTL: hops, ID: id})
		v4.SetTotalLen(uint16(packet.IPv4Len + length))
		v4.FillChecksum()
	} else {
		packet.IPv6(ip).Encode(packet.IPv6Fields{Source: source, Destination: destination, NextHeader: protocol, HopLimit: hops})
		packet.IPv6(ip).SetPayloadLen(uint16(length))
	}
}

func addressesOf(frame packet.Ethernet) (source, destination netip.Addr) {
	if v4 := packet.IPv4(frame.Payload()); frame.Type() == packet.EtherTypeIPv4 {
		return v4.Source(), v4.Destination()
	}
	v6 := packet.IPv6(frame.Payload())
	return v6.Source(), v6.Destination()
}
