package mbuf

import (
	"fmt"
	"slices"
	"sync"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/annex"
)

// poolList is the open pools of one memory.
type poolList struct {
	mu    sync.Mutex
	pools []*Pool
}

// Pools returns the open pools that were made in mem, oldest first.
func Pools(mem *hugepage.Memory) []*Pool {
	l := annex.Of[poolList](mem)
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.pools)
}

// add gives p the name, or a free one if that is empty.
func (l *poolList) add(p *Pool, name string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := map[string]bool{}
	for _, other := range l.pools {
		taken[other.name] = true
	}
	if taken[name] {
		return fmt.Errorf("mbuf: a pool called %q is already open: give each its own Name", name)
	}
	for n := 0; name == "" || taken[name]; n++ {
		name = fmt.Sprint("pool", n)
	}
	p.name, l.pools = name, append(l.pools, p)
	return nil
}

func (l *poolList) remove(p *Pool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pools = slices.DeleteFunc(l.pools, func(other *Pool) bool { return other == p })
}
