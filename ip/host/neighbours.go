package host

import (
	"encoding/binary"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

const (
	// Gateways are admitted past these two, so that a scan of a network cannot shut them out.
	maxNeighbours = 16384
	maxUnresolved = 1024

	// Buffers that may wait for neighbours, in all and for one.
	maxHeld, maxHeldEach = 4096, 256

	// The defaults of RFC 4861, section 10, serve ARP too.
	reachableTime = 30 * time.Second
	retryTime     = time.Second
	maxRequests   = 3

	ageingInterval = 100 * time.Millisecond
)

// neighbours is the cache that all workers share, as an answer may reach any of
// them. Only discovery and a worker's first packet to a neighbour take the lock.
type neighbours struct {
	sync.Mutex
	all              map[peer]*neighbour
	unresolved, held int
	nextSweep        time.Duration
	removals         atomic.Uint64
	asking           atomic.Bool // some request may have to be repeated soon
}

type neighbour struct {
	peer peer
	mac  atomic.Pointer[packet.MAC] // nil until it answers, and once it is removed
	used atomic.Bool                // since it last answered

	// The cache's lock guards these.
	due      time.Duration
	requests int // unanswered
	waiting  []mbuf.Buf
	held     int // buffers in waiting
}

// use returns the address of a neighbour, which may be nil, and keeps it from ageing out.
func (n *neighbour) use() (packet.MAC, bool) {
	if n == nil {
		return packet.MAC{}, false
	}
	mac := n.mac.Load()
	if mac == nil {
		return packet.MAC{}, false
	}
	if !n.used.Load() { // storing each time would move the cache line between workers
		n.used.Store(true)
	}
	return *mac, true
}

// add makes an unresolved entry, or returns nil if there is no room.
func (c *neighbours) add(h peer, gateway bool) *neighbour {
	if !gateway && len(c.all) >= maxNeighbours {
		return nil
	}
	if c.all == nil {
		c.all = map[peer]*neighbour{}
	}
	c.all[h] = &neighbour{peer: h}
	c.unresolved++
	return c.all[h]
}

// release hands over the packets that wait for n.
func (c *neighbours) release(n *neighbour) (waiting []mbuf.Buf) {
	c.unresolved, c.held = c.unresolved-1, c.held-n.held
	waiting, n.waiting, n.held = n.waiting, nil, 0
	return waiting
}

// close frees the packets that still wait once the workers are gone, and counts them.
func (c *neighbours) close() (packets int) {
	for _, n := range c.all {
		mbuf.Free(n.waiting...)
		packets += len(n.waiting)
	}
	c.all, c.unresolved, c.held = nil, 0, 0
	return packets
}

// find returns a neighbour that this worker has used, or nil. Most cost no map lookup.
func (w *Worker) find(h peer) *neighbour {
	address := h.addr.As16()
	place := &w.recent[binary.BigEndian.Uint16(address[14:])%uint16(len(w.recent))]
	if n := *place; n == nil || n.peer != h || n.mac.Load() == nil {
		*place = w.known[h]
	}
	return *place
}

// resolve takes a packet for a neighbour whose address this worker does not have.
func (w *Worker) resolve(b mbuf.Buf, h peer, gateway bool) {
	c := &w.host.neighbours
	c.Lock()
	defer c.Unlock()
	n := w.findOrAsk(h, gateway)
	buffers := 0
	for range b.Segments() {
		buffers++
	}
	switch mac, ok := n.use(); {
	case ok:
		w.transmitTo(b, h.port, mac)
	case n == nil:
		w.drop(b, dropNeighboursFull)
	case n.held+buffers > maxHeldEach || c.held+buffers > maxHeld:
		w.drop(b, dropHoldFull)
	default:
		n.waiting, n.held, c.held = append(n.waiting, b), n.held+buffers, c.held+buffers
	}
}

// findOrAsk needs the lock. It returns nil if there is no room for another neighbour.
func (w *Worker) findOrAsk(h peer, gateway bool) *neighbour {
	c := &w.host.neighbours
	n := c.all[h]
	if n == nil && (gateway || c.unresolved < maxUnresolved) {
		if n = c.add(h, gateway); n != nil {
			w.ask(h, n)
		}
	} else if n != nil && n.mac.Load() != nil {
		w.known[h] = n
	}
	return n
}

// ask sends a request. Only the first that checks a known neighbour is unicast,
// so that the next finds one whose address has changed.
func (w *Worker) ask(h peer, n *neighbour) {
	l := &w.links[h.port]
	request := packet.NeighbourMessage{SenderAddr: l.neighbourOf(h.addr), SenderMAC: l.mac, TargetAddr: h.addr}
	if mac := n.mac.Load(); mac != nil && n.requests == 0 {
		request.TargetMAC = *mac
	}
	w.transmitCopy(h.port, request.AppendFrame(w.scratch[:0]))
	w.host.neighbours.asking.Store(true)
	n.requests, n.due = n.requests+1, w.now+retryTime
}

// isDiscovery picks out neighbour solicitations and advertisements.
func isDiscovery(ip packet.IPv6) bool {
	kind := packet.ICMP(ip.Payload()).Type()
	return ip.NextHeader() == packet.ProtocolICMPv6 && (kind == packet.ICMPv6NeighbourSolicitation || kind == packet.ICMPv6NeighbourAdvertisement)
}

// discover takes an ARP or neighbour discovery message.
func (w *Worker) discover(port int, b mbuf.Buf) {
	packet.FinishChecksum(b)
	m, ok := packet.ParseNeighbourMessage(b.Bytes())
	if !ok {
		w.drop(b, dropBadDiscovery)
		return
	}
	w.cache.Free(b)
	l := &w.links[port]
	if l.owns(m.SenderAddr) {
		return
	}
	asked := !m.Reply && l.owns(m.TargetAddr)
	if asked {
		reply := m.Answer(l.mac)
		reply.Router = w.host.config.Router
		w.transmitCopy(port, reply.AppendFrame(w.scratch[:0]))
	}
	if l.neighbourOf(m.SenderAddr).IsValid() && (asked || m.Reply || m.SenderAddr.Is4()) {
		w.learn(peer{port, m.SenderAddr}, m, asked)
	}
}

// learn updates a neighbour, and adds one that asked for the host.
func (w *Worker) learn(h peer, m packet.NeighbourMessage, add bool) {
	c, mac := &w.host.neighbours, m.SenderMAC
	c.Lock()
	defer c.Unlock()
	n := c.all[h]
	if n == nil && add {
		n = c.add(h, false)
	}
	if n == nil {
		return
	}
	switch old := n.mac.Load(); {
	case old == nil:
		// These leave before other workers can see the address and overtake them.
		for _, b := range c.release(n) {
			w.transmitTo(b, h.port, mac)
		}
		w.tx[h.port].Flush()
		n.mac.Store(new(mac))
	case *old == mac:
	case m.NoOverride:
		return
	default:
		n.mac.Store(new(mac))
	}
	n.used.Store(false)
	n.requests, n.due = 0, w.now+reachableTime
}

// age forgets the neighbours that any worker has removed, after a sweep if one is due.
func (w *Worker) age() {
	c := &w.host.neighbours
	var undelivered []mbuf.Buf
	if c.TryLock() { // no packet waits for this
		if w.now >= c.nextSweep {
			c.nextSweep = w.nextAgeing
			undelivered = w.sweep()
		}
		c.Unlock()
	}
	for _, b := range undelivered { // without the lock, as an ErrorHook may send
		w.reject(b, dropNoNeighbour, packet.ICMPError{Problem: packet.HostUnreachable})
	}
	if removals := c.removals.Load(); removals != w.removalsSeen {
		w.removalsSeen = removals
		maps.DeleteFunc(w.known, func(_ peer, n *neighbour) bool { return n.mac.Load() == nil })
	}
}

// sweep removes idle and silent neighbours. Packets flow while one in use is asked again.
func (w *Worker) sweep() (undelivered []mbuf.Buf) {
	c := &w.host.neighbours
	asking := false
	defer func() { c.asking.Store(asking) }()
	for h, n := range c.all {
		switch {
		case w.now < n.due:
		case n.requests < maxRequests && (n.requests > 0 || n.used.Load()):
			w.ask(h, n)
		default:
			if n.mac.Swap(nil) == nil {
				undelivered = append(undelivered, c.release(n)...)
			}
			delete(c.all, h)
			c.removals.Add(1)
		}
		asking = asking || n.requests > 0
	}
	return undelivered
}
