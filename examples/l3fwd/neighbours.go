package main

import (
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
	all              map[host]*neighbour
	unresolved, held int
	nextSweep        time.Time
	removals         atomic.Uint64
}

type neighbour struct {
	host host
	mac  atomic.Pointer[packet.MAC] // nil until it answers, and once it is removed
	used atomic.Bool                // since it last answered

	// The cache's lock guards these.
	due      time.Time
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
func (c *neighbours) add(h host, gateway bool) *neighbour {
	if !gateway && len(c.all) >= maxNeighbours {
		return nil
	}
	if c.all == nil {
		c.all = map[host]*neighbour{}
	}
	c.all[h] = &neighbour{host: h}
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
func (c *neighbours) close() (packets uint64) {
	for _, n := range c.all {
		mbuf.Free(n.waiting...)
		packets += uint64(len(n.waiting))
	}
	return packets
}

// find returns a neighbour that this worker has used, or nil. A run of packets
// to one neighbour costs one map lookup.
func (w *worker) find(h host) *neighbour {
	if n := w.latest; n == nil || n.host != h || n.mac.Load() == nil {
		w.latest = w.known[h]
	}
	return w.latest
}

// resolve takes a packet for a neighbour whose address this worker does not have.
func (w *worker) resolve(b mbuf.Buf, h host, gateway bool) {
	c := &w.neighbours
	c.Lock()
	defer c.Unlock()
	n := c.all[h]
	if n == nil && (gateway || c.unresolved < maxUnresolved) {
		if n = c.add(h, gateway); n != nil {
			w.ask(h, n)
		}
	}
	buffers := 0
	for range b.Segments() {
		buffers++
	}
	switch mac, ok := n.use(); {
	case ok:
		w.known[h] = n
		w.forward(b, h.port, mac)
	case n == nil:
		w.drop(b, dropNeighboursFull)
	case n.held+buffers > maxHeldEach || c.held+buffers > maxHeld:
		w.drop(b, dropHoldFull)
	default:
		n.waiting, n.held, c.held = append(n.waiting, b), n.held+buffers, c.held+buffers
	}
}

// ask sends a request. Only the first that checks a known neighbour is unicast,
// so that the next finds one whose address has changed.
func (w *worker) ask(h host, n *neighbour) {
	l := &w.links[h.port]
	request := packet.NeighbourMessage{SenderAddr: l.neighbourOf(h.addr), SenderMAC: l.mac, TargetAddr: h.addr}
	if mac := n.mac.Load(); mac != nil && n.requests == 0 {
		request.TargetMAC = *mac
	}
	w.send(h.port, request.AppendFrame(w.scratch[:0]))
	n.requests, n.due = n.requests+1, w.now.Add(retryTime)
}

// isDiscovery picks out neighbour solicitations and advertisements.
func isDiscovery(ip packet.IPv6) bool {
	kind := packet.ICMP(ip.Payload()).Type()
	return ip.NextHeader() == packet.ProtocolICMPv6 && (kind == packet.ICMPv6NeighbourSolicitation || kind == packet.ICMPv6NeighbourAdvertisement)
}

// discover takes an ARP or neighbour discovery message.
func (w *worker) discover(port int, b mbuf.Buf) {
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
		reply.Router = true
		w.send(port, reply.AppendFrame(w.scratch[:0]))
	}
	if l.neighbourOf(m.SenderAddr).IsValid() && (asked || m.Reply || m.SenderAddr.Is4()) {
		w.learn(host{port, m.SenderAddr}, m, asked)
	}
}

// learn updates a neighbour, and adds one that asked for the router.
func (w *worker) learn(h host, m packet.NeighbourMessage, add bool) {
	c, mac := &w.neighbours, m.SenderMAC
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
			w.forward(b, h.port, mac)
		}
		w.tx[h.port].Flush()
	case *old != mac && m.NoOverride:
		return
	}
	n.mac.Store(new(mac))
	n.used.Store(false)
	n.requests, n.due = 0, w.now.Add(reachableTime)
}

// age forgets the neighbours that any worker has removed, after a sweep if one is due.
func (w *worker) age() {
	w.nextAgeing = w.now.Add(ageingInterval)
	c := &w.neighbours
	if c.TryLock() { // no packet waits for this
		if !w.now.Before(c.nextSweep) {
			c.nextSweep = w.nextAgeing
			w.sweep()
		}
		c.Unlock()
	}
	if removals := c.removals.Load(); removals != w.removalsSeen {
		w.removalsSeen = removals
		maps.DeleteFunc(w.known, func(_ host, n *neighbour) bool { return n.mac.Load() == nil })
	}
}

// sweep removes idle and silent neighbours. Packets flow while one in use is asked again.
func (w *worker) sweep() {
	c := &w.neighbours
	for h, n := range c.all {
		switch {
		case w.now.Before(n.due):
		case n.requests < maxRequests && (n.requests > 0 || n.used.Load()):
			w.ask(h, n)
		default:
			if n.mac.Swap(nil) == nil {
				for _, b := range c.release(n) {
					w.reject(b, dropNoNeighbour, packet.ICMPError{Problem: packet.HostUnreachable})
				}
			}
			delete(c.all, h)
			c.removals.Add(1)
		}
	}
}
