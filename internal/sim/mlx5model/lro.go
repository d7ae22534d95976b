package mlx5model

import (
	"bytes"
	"math"

	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// merger is a queue's LRO session. Hardware has many, which a timer ends. The model has
// one, which lasts until another frame comes or the Poll ends.
type merger struct {
	packet   []byte // the first frame as it came, and the others' payloads
	cqe      prm.CQE
	ip, tcp  int // where those headers start,
	payload  int // and where they end
	segments int
}

// mergeLimit returns the longest IP payload that a TIR merges a frame into, or 0.
func (t *tir) mergeLimit(f *frame) int {
	if mask := prm.TircLRO.Get(t.context); f.version == 4 && mask&prm.LROIPv4 != 0 || f.version == 6 && mask&prm.LROIPv6 != 0 {
		return int(prm.TircLROMaxSize.Get(t.context)) * prm.LROSizeUnit
	}
	return 0
}

// mergeable reports whether f is plain TCP data, with right checksums.
func (f *frame) mergeable() bool {
	tcp, header := packet.TCP(f.transport), len(f.network)-len(f.transport)
	return f.mergeLimit > 0 && f.protocol == protocolTCP && tcp.Valid() && len(tcp.Payload()) > 0 && tcp.Flags()&^packet.TCPPsh == packet.TCPAck &&
		(f.version == 4 && header == packet.IPv4Len || f.version == 6 && header == packet.IPv6Len) && f.networkOK() && f.transportOK()
}

// merge takes a frame into the queue's session, if it can. data is f without a stripped tag.
func (m *Model) merge(q *rq, f *frame, data []byte, cqe *prm.CQE) bool {
	if !f.mergeable() {
		m.endMerge(q)
		return false
	}
	g, tcp, ttl := &q.merger, packet.TCP(f.transport), packet.IPv4(f.network).TTL()
	if f.version == 6 {
		ttl = packet.IPv6(f.network).HopLimit()
	}
	ip := f.networkAt - (len(f.bytes) - len(data))
	if g.segments > 0 && g.continuedBy(f, data[:ip], cqe) {
		g.packet, g.cqe.LROMinTTL = append(g.packet, tcp.Payload()...), min(g.cqe.LROMinTTL, ttl)
	} else {
		m.endMerge(q)
		g.packet, g.cqe, g.ip = append(g.packet[:0], data[:ip+len(f.network)]...), *cqe, ip
		g.tcp, g.payload, g.cqe.LROMinTTL = len(g.packet)-len(tcp), len(g.packet)-len(tcp.Payload()), ttl
	}
	g.segments++
	g.cqe.LROAck.Set(tcp.Ack())
	g.cqe.LROWindow.Set(tcp.Window())
	if tcp.Flags()&packet.TCPPsh != 0 {
		g.cqe.LROFlags = prm.CQELROPush
		m.endMerge(q)
	}
	return true
}

func (g *merger) continuedBy(f *frame, link []byte, cqe *prm.CQE) bool {
	first, next := packet.TCP(g.packet[g.tcp:]), packet.TCP(f.transport)
	ip, addresses := g.packet[g.ip:g.tcp], 2*len(f.source)
	return bytes.Equal(link, g.packet[:g.ip]) && cqe.VLAN == g.cqe.VLAN && cqe.OpcodeQPN == g.cqe.OpcodeQPN &&
		bytes.Equal(ip[:2], f.network[:2]) && bytes.Equal(ip[len(ip)-addresses:], f.network[len(ip)-addresses:len(ip)]) &&
		bytes.Equal(first[:4], next[:4]) && bytes.Equal(first.Options(), next.Options()) &&
		next.Sequence() == first.Sequence()+uint32(len(g.packet)-g.payload) &&
		len(first)+len(next.Payload()) <= f.mergeLimit && g.segments < math.MaxUint8
}

// endMerge delivers the session. Its headers are still those of its first frame.
func (m *Model) endMerge(q *rq) (worked bool) {
	g := &q.merger
	if g.segments == 0 {
		return false
	}
	if g.segments > 1 {
		g.cqe.UserIndex[0] = uint8(g.segments)
		g.cqe.Checksum.Set(onesSum(0, g.packet[g.payload:]))
		m.usage.Merged += uint64(g.segments)
	} else {
		g.packet = pad(g.packet, 0)
	}
	m.store(q, g.packet, &g.cqe, g.segments)
	g.segments = 0
	return true
}
