package mbuf

import (
	"fmt"
	"sync"

	"github.com/gopmd/gopmd/hugepage"
)

// Pools returns the open pools that were made in mem, oldest first.
func Pools(mem *hugepage.Memory) (pools []*Pool) {
	for _, owner := range mem.Owners() {
		if p, ok := owner.(*Pool); ok {
			pools = append(pools, p)
		}
	}
	return pools
}

// naming keeps two new pools from taking the same name.
var naming sync.Mutex

// join makes p one of mem's pools, under that name or, if it is empty, a free one.
func (p *Pool) join(mem *hugepage.Memory, name string) error {
	naming.Lock()
	defer naming.Unlock()
	taken := map[string]bool{}
	for _, other := range Pools(mem) {
		taken[other.name] = true
	}
	if taken[name] {
		return fmt.Errorf("mbuf: a pool called %q is already open: give each its own Name", name)
	}
	for n := 0; name == "" || taken[name]; n++ {
		name = fmt.Sprint("pool", n)
	}
	p.mu.Lock() // mem may close p as soon as it has it
	defer p.mu.Unlock()
	p.name = name
	p.forget = mem.AddOwner(p)
	return nil
}
