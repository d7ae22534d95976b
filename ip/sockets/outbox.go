//go:build amd64 || arm64

package sockets

import (
	"bytes"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"github.com/gopmd/gopmd/ip/host"
)

const (
	maxSegments = 1 << 14 // that wait for one worker
	sendBuffer  = 1 << 20 // bytes of datagrams, likewise
	// recentFlows is how many connections may have an acknowledgement merged at once.
	recentFlows = 1024
)

// An outbox holds what sockets have written, until its worker takes it.
type outbox struct {
	pending atomic.Bool // it is not empty

	mu        sync.Mutex
	worker    *host.Worker
	segments  []*stack.PacketBuffer
	latest    [recentFlows]uint16 // by hash, where in segments a connection's last may be
	datagrams datagrams
	waiting   []*gate // for room
	closed    bool
}

func (o *outbox) setWorker(w *host.Worker) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.worker = w
}

// filled needs mu.
func (o *outbox) filled() {
	if !o.pending.Load() {
		if o.pending.Store(true); o.worker != nil {
			o.worker.Wake()
		}
	}
}

// addSegment reports false if there is no room.
func (o *outbox) addSegment(p *stack.PacketBuffer) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	latest := &o.latest[p.Hash%recentFlows]
	switch {
	case int(*latest) < len(o.segments) && supersedes(p, o.segments[*latest]):
		o.segments[*latest].DecRef()
		o.segments[*latest] = p.IncRef()
	case o.closed || len(o.segments) == maxSegments:
		return false
	default:
		*latest = uint16(len(o.segments))
		o.segments = append(o.segments, p.IncRef())
		o.filled()
	}
	return true
}

// supersedes reports whether p has data and all that the bare acknowledgement before it says. gVisor
// acknowledges a request at once, and this spares the packet if the answer is quick.
func supersedes(p, before *stack.PacketBuffer) bool {
	if p.Hash != before.Hash || before.Data().Size() > 0 || p.Data().Size() == 0 {
		return false
	}
	const portsAndNumbers, timestamps = 12, 12
	now, then := header.TCP(p.TransportHeader().Slice()), header.TCP(before.TransportHeader().Slice())
	return then.Flags() == header.TCPFlagAck && len(then) <= header.TCPMinimumSize+timestamps && bytes.Equal(now[:portsAndNumbers], then[:portsAndNumbers])
}

// addDatagrams takes the first messages, as many as it returns. If it leaves any, it signals g once
// there is room.
func (o *outbox) addDatagrams(messages []Message, g *gate) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	defer o.filled()
	for i, m := range messages {
		if o.closed || o.datagrams.size() > sendBuffer {
			if !slices.Contains(o.waiting, g) {
				o.waiting = append(o.waiting, g)
			}
			return i
		}
		copy(o.datagrams.add(m.Local, m.Remote, len(m.Data)), m.Data)
	}
	return len(messages)
}

// take exchanges the contents for empty lists.
func (o *outbox) take(segments *[]*stack.PacketBuffer, d *datagrams) {
	o.mu.Lock()
	defer o.mu.Unlock()
	*segments, o.segments = o.segments, (*segments)[:0]
	d.swap(&o.datagrams)
	o.pending.Store(false)
	for _, g := range o.waiting {
		g.signal()
	}
	o.waiting = slices.Delete(o.waiting, 0, len(o.waiting))
}

// close returns how many packets it dropped.
func (o *outbox) close() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, p := range o.segments {
		p.DecRef()
	}
	dropped := len(o.segments) + o.datagrams.len()
	o.segments, o.datagrams, o.closed = nil, datagrams{}, true
	return dropped
}

// datagrams is a queue that is filled, and then swapped to whoever empties it. It holds copies, so
// that a slow socket keeps no packet buffers from the others.
type datagrams struct {
	list       []datagram
	data       []byte
	next, used int
}

type datagram struct {
	local, remote netip.AddrPort
	length        int
}

func (q *datagrams) len() int { return len(q.list) - q.next }

// size counts the list's memory too, which bounds a flood of empty datagrams.
func (q *datagrams) size() int {
	const overhead = 72
	return len(q.data) + overhead*len(q.list)
}

// add returns the room for the payload.
func (q *datagrams) add(local, remote netip.AddrPort, length int) []byte {
	q.list = append(q.list, datagram{local, remote, length})
	at := len(q.data)
	q.data = slices.Grow(q.data, length)[:at+length]
	return q.data[at:]
}

// pop's results are valid until swap.
func (q *datagrams) pop() (*datagram, []byte) {
	d := &q.list[q.next]
	q.next, q.used = q.next+1, q.used+d.length
	return d, q.data[q.used-d.length : q.used]
}

// swap takes the contents of filled, and gives it the memory of q, which is empty.
func (q *datagrams) swap(filled *datagrams) {
	*q, *filled = *filled, datagrams{list: q.list[:0], data: q.data[:0]}
}
