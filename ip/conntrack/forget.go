package conntrack

import (
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/table"
)

// Established reports whether either direction's key is that of a TCP connection that has finished
// opening, and has not closed.
func (t *Table[V]) Established(key table.FlowKey) bool {
	e, found := t.entries.Lookup(key)
	if !found || key.Protocol() != packet.ProtocolTCP {
		return false
	}
	s := state(t.states[e.id/2].Load())
	return s&assured != 0 && !s.closed()
}

// Forget has a connection time out now, so that its keys can be opened again.
func (t *Table[V]) Forget(key table.FlowKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e, found := t.entries.Lookup(key); found {
		t.states[e.id/2].Store(0)
	}
}
