package table

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math"
	"math/bits"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gopmd/gopmd/internal/sys/memlimit"
)

// NextHop is where a route leads: a number up to [MaxNextHop] that the program
// chooses, usually an index into its own slice of neighbours.
type NextHop uint32

const (
	// MaxNextHop is the greatest next hop that a route can have.
	MaxNextHop NextHop = 1<<24 - 2
	// NoRoute is the answer for an address that no route covers.
	NoRoute NextHop = math.MaxUint32
)

// Readers are the goroutines that look routes up. An *eal.Runtime is one, and
// stands for its workers.
type Readers interface {
	// Synchronize returns once every lookup that began before it has ended.
	Synchronize()
}

// RouteConfig describes a route table. The zero value suits one goroutine.
type RouteConfig struct {
	// Routes is the capacity, at most 1<<24. Zero means 65,536.
	Routes int
	// Nodes caps the 1 KiB nodes that long prefixes need, which take memory only
	// once used. Zero means enough for any Routes prefixes, up to 1 GiB of them
	// (256 MiB on a 32-bit machine). The limit is 1<<23 (1<<19).
	Nodes int
	// Readers is waited for before the nodes of deleted routes are used again.
	// Nil promises that no lookup runs during an Add.
	Readers Readers
}

const (
	defaultRoutes = 1 << 16
	maxRoutes     = 1 << 24
	// A 24-bit root is as large as this many nodes, so fewer routes do without.
	smallRootRoutes = 1 << 16

	is64Bit      = bits.UintSize / 64
	defaultNodes = 1 << (18 + 2*is64Bit)
	maxNodes     = 1 << (19 + 4*is64Bit)
)

var errRoutesClosed = errors.New("table: the route table is closed")

// address is an IPv4 or IPv6 address in network order.
type address interface{ [4]byte | [16]byte }

// routes is the side of a table that updates it. The rules say what was added,
// and the trie says what follows from them for each address.
type routes[A address] struct {
	trie  trie
	count atomic.Int64

	mu       sync.Mutex
	rules    ruleSet[A]
	capacity int
	readers  Readers
}

func (r *routes[A]) init(cfg RouteConfig) error {
	if cfg.Routes < 0 || cfg.Routes > maxRoutes {
		return fmt.Errorf("table: RouteConfig.Routes is %d; want 1 to %d, or 0 for the default", cfg.Routes, maxRoutes)
	}
	if cfg.Nodes < 0 || cfg.Nodes > maxNodes {
		return fmt.Errorf("table: RouteConfig.Nodes is %d; want 1 to %d, or 0 for the default", cfg.Nodes, maxNodes)
	}
	r.capacity = cmp.Or(cfg.Routes, defaultRoutes)
	rootBytes := 3
	if r.capacity <= smallRootRoutes {
		rootBytes = 2
	}
	var addr A
	nodes := cmp.Or(cfg.Nodes, min(r.capacity*(len(addr)-rootBytes), defaultNodes))
	slots := r.capacity + r.capacity/2 + 1
	words := 0
	if readsDigest && len(addr) == 4 && rootBytes == 3 {
		words = digestWords
	}
	root := int64(entrySize)<<(8*rootBytes) + 8*int64(words)
	need := memlimit.Request{Heap: int64(slots) * int64(reflect.TypeFor[rule[A]]().Size()), Private: root, Untouched: int64(nodes) * nodeSize * entrySize}
	var err error
	refusal := memlimit.Take(need, func() {
		if err = r.trie.init(rootBytes, nodes, words); err == nil {
			r.rules, r.readers = newRuleSet[A](slots), cfg.Readers
		}
	})
	if refusal != nil {
		return fmt.Errorf("table: %d routes and %d nodes (RouteConfig): %w", r.capacity, nodes, refusal)
	}
	return err
}

// checkPrefix says why a prefix cannot be in a table of addresses of size bytes.
func checkPrefix(p netip.Prefix, size int) error {
	switch addr := p.Addr(); {
	case !p.IsValid():
		return errors.New("table: invalid prefix; it needs an address, and a length that fits the address")
	case addr.Is4In6() && (size == 4 || p.Bits() < 96):
		return fmt.Errorf("table: %v has an IPv4-mapped address; for an IPv4 route, Unmap it and give a length up to 32", p)
	case addr.Is4() && size != 4:
		return fmt.Errorf("table: %v is an IPv4 prefix; add it to an IPv4Routes", p)
	case addr.Is6() && size == 4:
		return fmt.Errorf("table: %v is an IPv6 prefix; add it to an IPv6Routes", p)
	}
	return nil
}

// network returns the first address of a prefix, as a rule's key and as a path
// through the trie.
func network[A address](addr netip.Addr, length int) (key A, path [16]byte) {
	masked := netip.PrefixFrom(addr, length).Masked().Addr().As16()
	for i := range len(key) {
		key[i] = masked[len(masked)-len(key)+i]
		path[i] = key[i]
	}
	return key, path
}

func (r *routes[A]) add(p netip.Prefix, hop NextHop) error {
	var key A
	if err := checkPrefix(p, len(key)); err != nil {
		return err
	}
	if hop > MaxNextHop {
		return fmt.Errorf("table: next hop %d of %v is above the limit of %d", hop, p, MaxNextHop)
	}
	key, path := network[A](p.Addr(), p.Bits())

	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		if r.trie.closed.Load() {
			return errRoutesClosed
		}
		slot, found := r.rules.find(key, p.Bits())
		route := leaf(hop, p.Bits())
		switch wanted := r.trie.missing(&path, p.Bits()); {
		case found == route:
			return nil
		case found == vacant && r.len() == r.capacity:
			return fmt.Errorf("table: add %v: %w at %d routes; raise RouteConfig.Routes", p, ErrFull, r.capacity)
		case wanted > r.trie.nodes.unused():
			return fmt.Errorf("table: add %v: %w at %d nodes; raise RouteConfig.Nodes", p, ErrFull, r.trie.nodes.capacity)
		case r.trie.nodes.shouldReclaim(wanted):
			r.reclaim()
			continue
		default:
			if err := r.trie.back(wanted); err != nil {
				return fmt.Errorf("table: add %v: %w", p, err)
			}
		}
		r.trie.insert(&path, route)
		if found == vacant {
			r.count.Add(1)
		}
		r.rules.put(slot, key, route)
		r.trie.judgeDigest(r.len())
		return nil
	}
}

// reclaim frees the nodes that are retired by now. It lets go of the lock for the
// grace period, which a worker that waited for the lock would never end.
func (r *routes[A]) reclaim() {
	upTo := r.trie.nodes.reclaimed + uint64(len(r.trie.nodes.retired))
	if r.readers != nil {
		func() {
			r.mu.Unlock()
			defer r.mu.Lock()
			r.readers.Synchronize()
		}()
	}
	r.trie.nodes.reclaim(upTo)
}

func (r *routes[A]) delete(p netip.Prefix) bool {
	var key A
	if checkPrefix(p, len(key)) != nil {
		return false
	}
	key, path := network[A](p.Addr(), p.Bits())

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.trie.closed.Load() {
		return false
	}
	slot, found := r.rules.find(key, p.Bits())
	if found == vacant {
		return false
	}
	r.rules.remove(slot)
	r.count.Add(-1)
	r.trie.remove(&path, p.Bits(), r.cover(p))
	r.trie.judgeDigest(r.len())
	return true
}

// cover returns the longest route that holds p and is shorter, or vacant.
func (r *routes[A]) cover(p netip.Prefix) entry {
	for length := p.Bits() - 1; length >= 0; length-- {
		if r.rules.byLength[length] == 0 {
			continue
		}
		key, _ := network[A](p.Addr(), length)
		if _, found := r.rules.find(key, length); found != vacant {
			return found
		}
	}
	return vacant
}

func (r *routes[A]) len() int { return int(r.count.Load()) }

// all yields from a copy, so that the loop's body may change the table.
func (r *routes[A]) all(addrFrom func(A) netip.Addr) iter.Seq2[netip.Prefix, NextHop] {
	return func(yield func(netip.Prefix, NextHop) bool) {
		r.mu.Lock()
		rules := r.rules.appendAll(make([]rule[A], 0, r.len()))
		r.mu.Unlock()
		slices.SortFunc(rules, compareRules)
		for _, rule := range rules {
			if !yield(netip.PrefixFrom(addrFrom(rule.key), rule.route.length()), rule.route.hop()) {
				return
			}
		}
	}
}

func (r *routes[A]) close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.rules = ruleSet[A]{}
	r.count.Store(0)
	return r.trie.close()
}
