//go:build amd64 || arm64

package sockets

import (
	"math"
	"net/netip"
	"sync/atomic"

	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/mbuf"
)

// A lane joins the sockets to one worker. All but outbox and busy belong to that worker.
type lane struct {
	stack  *Stack
	outbox outbox
	busy   atomic.Bool // it has taken packets that have not left

	worker    *host.Worker
	adopted   netip.Addr // the latest
	run       run
	delivered int      // segments, by this input
	reader    *UDPConn // whose inbox is locked
	taken     taken
	nextID    uint16
	backlogs  []backlog // by link
	scratch   [1 << 16]byte
}

// Exchange gives the stack a burst of the local packets of host.Worker.Receive, which may be empty,
// and sends what sockets have written. It consumes the packets, skips zero handles, and refuses
// what no socket wants. On a stack from [New], every worker of host.Host.Run calls it on every turn.
func (s *Stack) Exchange(w *host.Worker, local []mbuf.Buf) {
	l := s.lanes[w.EAL().Index()]
	if l.worker == nil {
		l.attach(w)
		w.EAL().Defer(l.detach)
	}
	l.input(local, math.MaxInt)
	l.output()
}

// laneFor keeps a socket's packets in order.
func (s *Stack) laneFor(hash uint32) *lane { return s.lanes[hash%uint32(len(s.lanes))] }

func (l *lane) attach(w *host.Worker) {
	l.worker = w
	l.outbox.setWorker(w)
	l.stack.serving.Add(1)
}

func (l *lane) detach() {
	for i := range l.backlogs {
		l.backlogs[i].drop(l.worker, l.stack.drops.unsent)
	}
	l.stack.drops.unsent.Add(l.worker.EAL(), l.taken.len())
	for l.taken.next < len(l.taken.segments) {
		l.taken.popSegment().DecRef()
	}
	l.taken = taken{}
	l.worker = nil
	l.busy.Store(false)
	l.outbox.setWorker(nil)
	l.stack.serving.Add(-1)
}

func (l *lane) isSending() bool { return l.outbox.pending.Load() || l.busy.Load() }
