package ethdev

import (
	"errors"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/mirror"
	"github.com/gopmd/gopmd/mbuf"
)

// offerMirrors lets package capture attach to the runtime's ports.
func offerMirrors(rt *eal.Runtime) {
	attach := mirror.AttachFunc[*Port]((*Port).attachTap)
	eal.Shared[mirror.Hook[*Port]](rt).Attach.Store(&attach)
}

func (p *Port) attachTap(tap *mirror.Tap, closed func()) (detach func(), err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
		return nil, p.named(ErrClosed)
	case p.endCapture != nil:
		return nil, p.named(errors.New("it is already being captured, and a port serves one capture at a time; end the other first"))
	}
	p.endCapture = closed
	for i, ring := range tap.Rx {
		p.rx[i].setMirror(ring)
	}
	for i, ring := range tap.Tx {
		p.tx[i].setMirror(ring)
	}
	return p.detachTap, nil
}

func (p *Port) detachTap() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.endCapture = nil
	p.eachQueue(func(q *Queue) { q.setMirror(nil) })
}

// setMirror needs port.mu.
func (q *Queue) setMirror(ring *mirror.Ring) {
	q.mirror.Store(ring)
	limit := q.frameLimit.Load()
	q.setFrameLimit(int(max(limit, -limit)))
}

// receiveMirrored is Receive on a port that is being captured, or is closed.
func (q *Queue) receiveMirrored(bufs []mbuf.Buf) int {
	if !q.begin() {
		return 0
	}
	n, bytes := q.receiver.Receive(q, bufs)
	if n > 0 {
		if ring := q.mirror.Load(); ring != nil {
			ring.Stage(bufs[:n])
			ring.Commit(n)
		}
		q.moved(n, bytes)
	}
	return n
}

// transmitMirrored is transmit with a copy for the capture, if there is one. The
// copy is made first, as the driver may free what it takes, and is published once
// it is known what that was.
func (q *Queue) transmitMirrored(run []mbuf.Buf, bytes int) int {
	ring := q.mirror.Load()
	if ring == nil || len(run) == 0 {
		return q.transmit(run, bytes)
	}
	ring.Stage(run)
	q.staging = ring
	n := q.transmit(run, bytes)
	q.staging = nil
	ring.Commit(n)
	return n
}
