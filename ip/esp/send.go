package esp

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/ip/internal/encap"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// Send consumes a burst of IP packets, which have plain Ethernet headers, and skips zero handles.
// Each takes a router's hop: if it is too long, it is fragmented or its sender is told.
func (t *Tunnel) Send(w *host.Worker, bufs []mbuf.Buf) {
	if len(bufs) == 0 {
		return
	}
	e := t.endpoint
	s := &e.workers[w.Index()]
	mtu := (t.path.Room(w)-headerLen-tagLen)&^(alignment-1) - trailerLen
	for _, b := range bufs {
		if b, ok := e.set.Gather(w, b); ok {
			t.path.Enter(w, b, mtu, func(p encap.Payload) { t.pad(w, s, p) })
		}
	}
	e.seal(w, s)
}

// pad gives a packet its trailer and room for its header, and adds it to the batch.
func (t *Tunnel) pad(w *host.Worker, s *worker, p encap.Payload) {
	if s.out.tunnel != t || s.out.n == len(s.out.jobs) {
		t.endpoint.seal(w, s)
	}
	next, padding := packet.ProtocolIPv4, -(p.Len()+trailerLen)&(alignment-1)
	if p.Type == packet.EtherTypeIPv6 {
		next = packet.ProtocolIPv6
	}
	trailer := [alignment - 1 + trailerLen]byte{1, 2, 3}
	trailer[padding], trailer[padding+1] = byte(padding), byte(next)
	if !w.Cache().Write(p.Buf, trailer[:padding+trailerLen]) {
		w.DropPayload(p.Buf, t.endpoint.set.NoBuffer)
	} else if p.Buf, _ = w.Prepend(p.Buf, headerLen); !p.IsZero() {
		s.out.tunnel, s.out.jobs[s.out.n].packet = t, p
		s.out.n++
	}
}

// seal numbers, encrypts and sends the batch.
func (e *Endpoint) seal(w *host.Worker, s *worker) {
	t, jobs := s.out.tunnel, s.out.jobs[:s.out.n]
	if s.out.n = 0; len(jobs) == 0 {
		return
	}
	first, granted := t.counters.take(len(jobs))
	for i := granted; i < len(jobs); i++ {
		if first+uint64(granted) > t.counters.last {
			w.DropPayload(jobs[i].packet.Buf, e.exhausted)
		} else {
			w.DropPayload(jobs[i].packet.Buf, e.unsaved)
		}
	}
	for i := range granted {
		j := &jobs[i]
		j.sequence = first + uint64(i)
		header := j.packet.Bytes()
		binary.BigEndian.PutUint32(header, t.out.spi)
		binary.BigEndian.PutUint32(header[4:], uint32(j.sequence))
		binary.BigEndian.PutUint64(header[ivAt:], t.counters.ivBase+j.sequence)
		j.describe(&t.out, t.esn, j.packet.Len()-headerLen)
		s.ops[i] = &j.op
	}
	s.run(w, e.device, s.ops[:granted])
	for i := range granted {
		switch j := &jobs[i]; {
		case j.op.Status != cryptodev.OK:
			w.DropPayload(j.packet.Buf, e.failed)
		case !w.Cache().Write(j.packet.Buf, j.op.Tag[:]):
			w.DropPayload(j.packet.Buf, e.set.NoBuffer)
		default:
			w.SendPayload(j.packet.Buf, t.path.Header(j.packet, protocolESP))
		}
	}
}
