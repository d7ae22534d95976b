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
	byPool map[*mbuf.Pool]mbuf.PoolConfig // but those that a port is being opened on
}

// takeIdle returns a pool of that layout that no open port has and no buffer has left, or nil.
func (d *defaultPools) takeIdle(rt *eal.Runtime, layout mbuf.PoolConfig) *mbuf.Pool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for pool, made := range d.byPool {
		fits := made.Size == layout.Size && made.WithinPage == layout.WithinPage
		if fits && pool.Available() == pool.Size() && !slices.ContainsFunc(Ports(rt), func(p *Port) bool { return p.pool == pool }) {
			delete(d.byPool, pool)
			return pool
		}
	}
	return nil
}

func (d *defaultPools) add(pool *mbuf.Pool, layout mbuf.PoolConfig) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byPool == nil {
		d.byPool = map[*mbuf.Pool]mbuf.PoolConfig{}
	}
	d.byPool[pool] = layout
}

// withPool calls open with config, after giving that a pool of that layout if it
// has none. If open fails, a pool that was made for it is closed again.
func withPool[T any](rt *eal.Runtime, layout mbuf.PoolConfig, config Config, open func(Config) (T, error)) (opened T, err error) {
	if config.Pool != nil {
		return open(config)
	}
	if err := config.check(); err != nil {
		return opened, err
	}
	pools := eal.Shared[defaultPools](rt)
	idle := pools.takeIdle(rt, layout)
	if config.Pool = idle; idle == nil {
		if config.Pool, err = mbuf.NewPool(rt.Memory(), layout); err != nil {
			return opened, fmt.Errorf("making the ports' pool (fewer queues need less, or set Config.Pool): %w", err)
		}
	}
	if opened, err = open(config); err != nil && idle == nil {
		return opened, errors.Join(err, config.Pool.Close())
	}
	pools.add(config.Pool, layout)
	return opened, err
}
