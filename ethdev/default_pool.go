package ethdev

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/mbuf"
)

// defaultPools are the pools that opening has made in one runtime. They last as long
// as it does, so a port that is opened again takes an idle one, lest memory grow.
type defaultPools struct {
	mu     sync.Mutex
	byPool map[*mbuf.Pool]purpose // but those that a port is being opened on
}

// purpose is what a pool was made for. It serves no other devices later, as a peer
// that it was shared with may still map it, and old packets stay in it.
type purpose struct {
	devices []string
	layout  mbuf.PoolConfig
}

// takeIdle returns a pool for that purpose that no open port has and no buffer has left, or nil.
func (d *defaultPools) takeIdle(rt *eal.Runtime, want purpose) *mbuf.Pool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for pool, made := range d.byPool {
		fits := slices.Equal(made.devices, want.devices) && made.layout.Size == want.layout.Size && made.layout.WithinPage == want.layout.WithinPage
		if fits && pool.Available() == pool.Size() && !slices.ContainsFunc(Ports(rt), func(p *Port) bool { return p.pool == pool }) {
			delete(d.byPool, pool)
			return pool
		}
	}
	return nil
}

func (d *defaultPools) add(pool *mbuf.Pool, made purpose) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byPool == nil {
		d.byPool = map[*mbuf.Pool]purpose{}
	}
	d.byPool[pool] = made
}

// withPool calls open with config, after giving that a pool for that purpose if it
// has none. If open fails, a pool that was made for it is closed again.
func withPool[T any](rt *eal.Runtime, want purpose, config Config, open func(Config) (T, error)) (opened T, err error) {
	if config.Pool != nil {
		return open(config)
	}
	if err := config.check(); err != nil {
		return opened, err
	}
	pools := eal.Shared[defaultPools](rt)
	idle := pools.takeIdle(rt, want)
	if config.Pool = idle; idle == nil {
		if config.Pool, err = mbuf.NewPool(rt.Memory(), want.layout); err != nil {
			return opened, fmt.Errorf("making the ports' pool (fewer queues need less, or set Config.Pool): %w", err)
		}
	}
	if opened, err = open(config); err != nil && idle == nil {
		return opened, errors.Join(err, config.Pool.Close())
	}
	pools.add(config.Pool, want)
	return opened, err
}
