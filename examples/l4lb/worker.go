package main

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/table"
)

const (
	burstSize = 32
	inboxSize = 1024

	askEvery   = time.Second            // how often each back end is asked for its MAC
	askGap     = 100 * time.Microsecond // between two questions, or the answers would overflow a queue
	answerTime = 3 * askEvery           // how long a back end has for its first answer
)

type counts struct{ connections, foreign, noBackend, tableFull, inboxFull, atExit uint64 }

func (c counts) String() string {
	return fmt.Sprintf("%d connections; packets dropped: %d not ours, %d no back end, %d table full, %d inbox full, %d at exit",
		c.connections, c.foreign, c.noBackend, c.tableFull, c.inboxFull, c.atExit)
}

// worker owns the connections whose clients hash to it. A port may deliver their
// packets, and above all the replies, to any queue, so workers pass them on.
type worker struct {
	*balancer
	index    int
	counts   counts
	current  *config
	now      time.Duration // since the worker started
	cache    *mbuf.Cache
	rx       [2]*ethdev.RxQueue
	tx       [2]*ethdev.TxQueue
	flows    *table.Flows[table.FlowKey, connection]
	outboxes [][]mbuf.Buf // one for each inbox
	burst    [4 * burstSize]mbuf.Buf

	// The first worker asks the back ends in rounds.
	unasked            []*backend
	nextAsk, nextRound time.Duration
}

func (lb *balancer) newWorker(index int, cache *mbuf.Cache) (*worker, error) {
	flows, err := table.NewFlows[table.FlowKey, connection](table.FlowConfig{Capacity: lb.connections, Timeout: udpTimeout})
	if err != nil {
		return nil, fmt.Errorf("%w: --connections: %w", eal.ErrUsage, err)
	}
	return &worker{balancer: lb, index: index, cache: cache, flows: flows, outboxes: make([][]mbuf.Buf, len(lb.inboxes))}, nil
}

func (lb *balancer) work(core *eal.Worker) (counts, error) {
	w, err := lb.newWorker(core.Index(), core.Cache(lb.ports[front].Pool()))
	if err != nil {
		return counts{}, err
	}
	for side, port := range w.ports {
		if w.rx[side], w.tx[side], err = port.Queues(core); err != nil {
			return counts{}, err
		}
	}
	var clock table.Clock
	for start, turns := clock.Now(), uint8(0); core.Running() && err == nil; turns++ {
		if w.turn(clock.Now()-start) > 0 {
			core.MarkBusy()
		}
		if turns == 0 {
			err = w.failure()
		}
	}
	return w.counts, err
}

// failure returns what has ended a queue for good. A balancer needs all of them.
func (w *worker) failure() error {
	for _, err := range [...]error{w.rx[front].Err(), w.rx[back].Err(), w.tx[front].Err(), w.tx[back].Err()} {
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
	}
	return nil
}

// turn returns how many packets it took from the inbox.
func (w *worker) turn(now time.Duration) int {
	if latest := w.config.Load(); latest != w.current {
		w.current, w.nextRound, w.unasked = latest, now, nil
	}
	if w.now = now; w.index == 0 {
		w.askBackends()
	}
	for side, rx := range w.rx {
		for _, b := range w.burst[:rx.Receive(w.burst[:burstSize])] {
			w.sort(b, side)
		}
	}
	w.handOver()
	n := w.inboxes[w.index].DequeueBurst(w.burst[:])
	for _, b := range w.burst[:n] {
		w.forward(b)
	}
	w.tx[front].Flush()
	w.tx[back].Flush()
	w.flows.Expire(now, 16, nil)
	return n
}

// sort puts a received packet in the outbox of its connection's worker.
func (w *worker) sort(b mbuf.Buf, side int) {
	frame := packet.Ethernet(b.Bytes())
	key, _ := table.FlowKeyOf(frame)
	client := key.Source()
	if side == back {
		client = key.Destination()
	}
	switch _, tagged := b.VLAN(); {
	case tagged || frame.Type().IsVLAN():
		w.drop(b, &w.counts.foreign)
	case key.Protocol() != packet.ProtocolTCP && key.Protocol() != packet.ProtocolUDP:
		w.hearNeighbour(b, side)
	case frame.Destination() != w.macs[side] || frame.Source().IsMulticast() || side == front && key.Destination() != w.current.service:
		w.drop(b, &w.counts.foreign)
	default:
		outbox := &w.outboxes[hash(client)%uint64(len(w.outboxes))]
		*outbox = append(*outbox, b)
	}
}

func (w *worker) handOver() {
	for i, outbox := range w.outboxes {
		if len(outbox) > 0 {
			for _, b := range outbox[w.inboxes[i].EnqueueBurst(outbox):] {
				w.drop(b, &w.counts.inboxFull)
			}
			w.outboxes[i] = outbox[:0]
		}
	}
}

// forward translates a packet of one of this worker's connections, and sends it
// out of the other port.
func (w *worker) forward(b mbuf.Buf) {
	frame, service := packet.Ethernet(b.Bytes()), w.current.service
	seen, _ := table.FlowKeyOf(frame)
	from, to, key := front, back, seen
	if b.Port() == w.ports[back].ID() {
		from, to, key = back, front, table.FlowKeyFrom(seen.Protocol(), seen.Destination(), service)
	}
	headers, whole := packet.ParseHeaders(b)
	if !whole {
		w.drop(b, &w.counts.foreign)
		return
	}
	var flags packet.TCPFlags
	isTCP := key.Protocol() == packet.ProtocolTCP
	if isTCP {
		flags = packet.TCP(frame[headers.L2+headers.L3:]).Flags()
	}

	c := w.flows.Lookup(key, w.now)
	if from == front && (c == nil || c.reopenedBy(flags)) {
		if c = w.connect(b, key); c == nil {
			return
		}
	}
	if w.fixChecksums {
		packet.RepairChecksum(b)
	}
	var ok bool
	if from == front {
		server := c.replies.Source()
		ok = packet.RewriteDestination(b, server.Addr()) && packet.RewriteDestinationPort(b, server.Port())
	} else if c != nil && c.replies == seen {
		ok = packet.RewriteSource(b, service.Addr()) && packet.RewriteSourcePort(b, service.Port())
	}
	if !ok {
		w.drop(b, &w.counts.foreign)
		return
	}
	if isTCP {
		if timeout := c.track(from, flags); timeout != c.timeout {
			c.timeout = timeout
			w.flows.SetTimeout(key, timeout)
		}
	}
	c.macs[from] = frame.Source()
	frame.SetSource(w.macs[to])
	frame.SetDestination(c.macs[to])
	w.tx[to].Buffer(b)
}

// connect places a new connection, or drops its packet and returns nil. Any
// packet may be the first, so connections outlive a restart of the balancer.
func (w *worker) connect(b mbuf.Buf, key table.FlowKey) *connection {
	// For the same reason, a back end keeps its clients while its first answer may be on the way.
	server := choose(w.current.backends, key.Source(), w.now < answerTime)
	if server == nil || server.mac.Load() == nil {
		w.drop(b, &w.counts.noBackend)
		return nil
	}
	c, err := w.flows.Insert(key, connection{replies: table.FlowKeyFrom(key.Protocol(), server.addr, key.Source())}, w.now)
	if err != nil {
		w.drop(b, &w.counts.tableFull)
		return nil
	}
	c.macs[back] = *server.mac.Load()
	w.counts.connections++
	return c
}

// hearNeighbour answers for our address on that side, and learns the back ends' MACs.
func (w *worker) hearNeighbour(b mbuf.Buf, side int) {
	m, ok := packet.ParseNeighbourMessage(b.Bytes())
	if !ok {
		w.drop(b, &w.counts.foreign)
		return
	}
	w.cache.Free(b)
	if own := [2]netip.Addr{front: w.current.service.Addr(), back: w.current.gateway}; !m.Reply && m.TargetAddr == own[side] {
		answer := m.Answer(w.macs[side])
		answer.Router = side == back // or the back ends would drop their route
		w.tell(side, answer)
	}
	for _, server := range w.current.backends {
		if side == back && server.addr.Addr() == m.SenderAddr {
			if known := server.mac.Load(); known == nil || *known != m.SenderMAC {
				server.mac.Store(new(m.SenderMAC))
			}
		}
	}
}

func (w *worker) askBackends() {
	if len(w.unasked) == 0 && w.now >= w.nextRound {
		w.unasked, w.nextRound = w.current.backends, w.now+askEvery
	}
	if len(w.unasked) > 0 && w.now >= w.nextAsk {
		w.tell(back, packet.NeighbourMessage{SenderAddr: w.current.gateway, SenderMAC: w.macs[back], TargetAddr: w.unasked[0].addr.Addr()})
		w.unasked, w.nextAsk = w.unasked[1:], w.now+askGap
	}
}

// tell sends nothing if the pool is empty; questions are asked again.
func (w *worker) tell(side int, m packet.NeighbourMessage) {
	if b, ok := w.cache.Alloc(); ok {
		b.SetLen(len(m.AppendFrame(b.SetLen(b.Tailroom())[:0])))
		w.tx[side].Buffer(b)
	}
}

func (w *worker) drop(b mbuf.Buf, reason *uint64) {
	*reason++
	w.cache.Free(b)
}
