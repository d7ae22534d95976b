//go:build amd64 || arm64

package sockets

import (
	"bytes"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

const (
	maxTCPHeader = 60
	maxCoalesced = 1<<16 - 1 - packet.IPv6Len - maxTCPHeader // fits an IP packet, and gVisor's largest pooled buffer
)

// A run is neighbours in a burst that continue one TCP stream. gVisor gets them as one segment, and
// so takes its locks, and acknowledges, once.
type run struct {
	first   arrival
	header  packet.TCP // in room
	room    [maxTCPHeader]byte
	bufs    []mbuf.Buf
	payload int
}

func (l *lane) inputTCP(a *arrival) {
	var room [maxTCPHeader]byte
	header := packet.TCP(room[:a.CopyTo(room[:], a.at)])
	switch {
	case !header.Valid():
		l.worker.Drop(a.Buf, l.stack.drops.header)
		return
	case !a.intact():
		l.worker.Drop(a.Buf, l.stack.drops.checksum)
		return
	}
	header = header[:header.HeaderLen()]
	r, payload := &l.run, a.Len()-a.at-len(header)
	if r.continuedBy(a, header, payload) {
		r.header.SetFlags(r.header.Flags() | header.Flags())
	} else {
		l.deliverRun()
		r.first, r.header = *a, append(r.room[:0], header...)
	}
	r.bufs, r.payload = append(r.bufs, a.Buf), r.payload+payload
}

// continuedBy is true only if the headers differ in nothing that TCP would miss.
func (r *run) continuedBy(a *arrival, next packet.TCP, payload int) bool {
	h := r.header
	return r.payload > 0 && payload > 0 && r.payload+payload <= maxCoalesced && next.Sequence() == h.Sequence()+uint32(r.payload) &&
		a.source == r.first.source && a.destination == r.first.destination && a.at == r.first.at &&
		next.SourcePort() == h.SourcePort() && next.DestinationPort() == h.DestinationPort() &&
		h.Flags()&^packet.TCPPsh == packet.TCPAck && next.Flags()&^packet.TCPPsh == packet.TCPAck &&
		next.Ack() == h.Ack() && next.Window() == h.Window() && bytes.Equal(next.Options(), h.Options())
}

func (l *lane) deliverRun() {
	r := &l.run
	if len(r.bufs) == 0 {
		return
	}
	flags, from := r.header.Flags(), r.first.at+len(r.header)
	for { // more than once only for a single packet of BIG TCP
		n := min(r.payload, maxCoalesced)
		if r.payload -= n; r.payload > 0 {
			r.header.SetFlags(flags &^ packet.TCPFin)
		} else {
			r.header.SetFlags(flags)
		}
		view, room := newPacket(&r.first, len(r.header)+n)
		room = room[copy(room, r.header):]
		for _, b := range r.bufs {
			room = room[b.CopyTo(room, from):]
		}
		if l.deliver(&r.first, view); r.payload == 0 {
			break
		}
		r.header.SetSequence(r.header.Sequence() + uint32(n))
		from += n
	}
	l.worker.Cache().Free(r.bufs...)
	r.bufs = r.bufs[:0]
}

// newPacket returns gVisor's memory for a packet like a, without IP options, and the room for its payload.
func newPacket(a *arrival, length int) (*buffer.View, []byte) {
	ipLen := packet.IPv6Len
	if a.source.Is4() {
		ipLen = packet.IPv4Len
	}
	view := buffer.NewViewSize(ipLen + length)
	encodeIP(view.AsSlice()[:ipLen], a.source, a.destination, a.protocol, length, 0)
	return view, view.AsSlice()[ipLen:]
}

func (l *lane) deliver(a *arrival, view *buffer.View) {
	if a.destination != l.adopted {
		l.stack.adopt(a.destination)
		l.adopted = a.destination
	}
	p := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithView(view)})
	l.stack.link.dispatcher.DeliverNetworkPacket(protocolOf(a.source), p)
	p.DecRef()
	l.delivered++
}
