package ethdev

import (
	"cmp"
	"slices"
	"sync"

	"github.com/gopmd/gopmd/eal"
)

// portList is the ports of one runtime. Closed ones leave at its next use.
type portList struct {
	mu    sync.Mutex
	ports []*Port
}

// Ports returns the runtime's open ports, in the order of their numbers.
func Ports(rt *eal.Runtime) []*Port {
	l := eal.Shared[portList](rt)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ports = slices.DeleteFunc(l.ports, (*Port).isClosed)
	return slices.SortedFunc(slices.Values(l.ports), func(a, b *Port) int { return cmp.Compare(a.id, b.id) })
}

func (l *portList) add(p *Port) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ports = append(slices.DeleteFunc(l.ports, (*Port).isClosed), p)
}

func (p *Port) isClosed() bool { return p.closed.Load() }
