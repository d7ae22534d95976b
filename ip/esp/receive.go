package esp

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/ip/internal/encap"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// Receive takes the ESP packets out of the local burst of host.Worker.Receive, and returns the
// others in the same slice. It calls deliver with bursts of authenticated inner packets, each from one
// tunnel. Deliver owns the packets, but not the slice, and must not call Receive.
//
// The packets are ready for host.Worker.Forward, whose ICMP errors then go back through the tunnel.
func (e *Endpoint) Receive(w *host.Worker, local []mbuf.Buf, deliver func(from *Tunnel, inner []mbuf.Buf)) (others []mbuf.Buf) {
	s := &e.workers[w.Index()]
	others = local[:0]
	for _, b := range local {
		b, ok := e.set.Gather(w, b)
		if !ok {
			continue
		}
		outer, _ := encap.ParseIP(b.Bytes())
		if outer.Protocol != protocolESP {
			others = append(others, b)
			continue
		}
		header := b.Bytes()[outer.Transport:]
		if len(header) < headerLen || b.Len()-outer.Transport < headerLen+trailerLen+tagLen {
			w.Drop(b, e.set.Malformed)
			continue
		}
		t := e.bySPI[binary.BigEndian.Uint32(header)]
		if t == nil || t.path.Remote != outer.Source || t.path.Local != outer.Destination {
			w.Drop(b, e.set.Unknown)
			continue
		}
		if s.in.tunnel != t || s.in.n == len(s.in.jobs) {
			e.open(w, s, deliver)
		}
		j := &s.in.jobs[s.in.n]
		j.packet, j.sequence = encap.Payload{Buf: b, TOS: outer.TOS}, uint64(binary.BigEndian.Uint32(header[4:]))
		b.SetChecksum(mbuf.ChecksumUnknown) // nothing unauthenticated may ask for work on the inner packet
		b.SetSegmentSize(0)
		b.TrimFront(outer.Transport)
		j.outerLen = outer.Transport
		s.in.tunnel = t
		s.in.n++
	}
	e.open(w, s, deliver)
	s.delivered.Flush(deliver)
	return others
}

// open decrypts the batch. It asks the window before, to spare the device, and again afterwards,
// when the packet is known to be the peer's and another worker may have had a copy.
func (e *Endpoint) open(w *host.Worker, s *worker, deliver func(*Tunnel, []mbuf.Buf)) {
	t, jobs := s.in.tunnel, s.in.jobs[:s.in.n]
	if s.in.n = 0; len(jobs) == 0 {
		return
	}
	var fresh [host.BurstSize]bool
	t.counters.Lock()
	for i := range jobs {
		if t.esn {
			jobs[i].sequence = t.counters.window.extend(uint32(jobs[i].sequence))
		}
		fresh[i] = t.counters.window.fresh(jobs[i].sequence)
	}
	t.counters.Unlock()

	ops := s.ops[:0]
	for i := range jobs {
		if j := &jobs[i]; fresh[i] {
			end := j.packet.Len() - tagLen
			j.describe(&t.in, t.esn, end-headerLen)
			j.packet.CopyTo(j.op.Tag[:], end)
			ops = append(ops, &j.op)
		}
	}
	s.run(w, e.device, ops)

	var drops [host.BurstSize]*eal.Counter
	t.counters.Lock()
	for i := range jobs {
		switch status := jobs[i].op.Status; {
		case fresh[i] && status == cryptodev.AuthFailed:
			drops[i] = e.forged
		case fresh[i] && status != cryptodev.OK:
			drops[i] = e.failed
		case !fresh[i] || !t.counters.window.accept(jobs[i].sequence):
			drops[i] = e.replayed
		}
	}
	t.counters.Unlock()

	for i := range jobs {
		p := &jobs[i].packet
		if drops[i] == nil {
			drops[i] = e.unpad(w.Cache(), p)
		}
		if drops[i] != nil {
			p.Prepend(jobs[i].outerLen) // they are still there, and a capture needs them
			w.Drop(p.Buf, drops[i])
		} else if t.path.Leave(w, *p, headerLen) {
			s.delivered.Add(t, p.Buf, deliver)
		}
	}
}

// unpad removes what follows the inner packet and sets its type, or returns why it is to be dropped.
func (e *Endpoint) unpad(c *mbuf.Cache, p *encap.Payload) *eal.Counter {
	const noNextHeader = 59
	var trailer [trailerLen]byte
	end := p.Len() - tagLen - trailerLen
	p.CopyTo(trailer[:], end)
	switch end -= int(trailer[0]); {
	case end < headerLen:
		return e.set.Malformed
	case trailer[1] == noNextHeader:
		return e.dummy
	case packet.Protocol(trailer[1]) == packet.ProtocolIPv4:
		p.Type = packet.EtherTypeIPv4
	case packet.Protocol(trailer[1]) == packet.ProtocolIPv6:
		p.Type = packet.EtherTypeIPv6
	default:
		return e.set.Malformed
	}
	c.Truncate(p.Buf, end)
	return nil
}
