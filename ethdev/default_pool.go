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
	byPool map[*mbuf.Pool]*defaultPool
}

type defaultPool struct {
	purpose
	layout mbuf.PoolConfig
	queues int // that it was fitted to
	users  int // the openings under way and the ports that are not yet freed
}

// purpose is what a pool was made for. It serves no other devices later, as a peer
// that it was shared with may still map it, and old packets stay in it.
type purpose struct {
	devices            []string                    // as Open takes them; they name their peers
	driver, name, peer string                      // of a typed constructor
	together           bool                        // the ports that were opened on one pool move to one larger pool
	needs              func(config Config) []Needs // of each device
}

// take returns an idle pool of that purpose that fits config and that no buffer has left, or else a new one.
func (d *defaultPools) take(rt *eal.Runtime, want purpose, config Config) (pool *mbuf.Pool, isNew bool, err error) {
	layout := fit(rt, mbuf.PoolConfig{ForPeer: want.peer != ""}, config, want.needs(config)...)
	d.mu.Lock()
	defer d.mu.Unlock()
	for pool, made := range d.byPool {
		same := slices.Equal(made.devices, want.devices) && made.driver == want.driver && made.name == want.name && made.peer == want.peer
		fits := made.layout.Size == layout.Size && made.layout.WithinPage == layout.WithinPage
		if same && fits && (want.together && made.users > 0 || made.users == 0 && pool.Available() == pool.Size()) {
			made.users++
			return pool, false, nil
		}
	}
	if layout.Near = nodesOf(rt, want.devices...); want.devices == nil {
		layout.Near = nodesOf(rt, want.name)
	}
	if pool, err = mbuf.NewPool(rt.Memory(), layout); err != nil {
		return nil, false, fmt.Errorf("making the ports' pool (fewer queues need less, or set Config.Pool): %w", err)
	}
	if d.byPool == nil {
		d.byPool = map[*mbuf.Pool]*defaultPool{}
	}
	d.byPool[pool] = &defaultPool{purpose: want, layout: layout, queues: max(config.rxQueues(), config.txQueues()), users: 1}
	return pool, true, nil
}

// update changes the record of pool, if it is a default one.
func (d *defaultPools) update(pool *mbuf.Pool, change func(*defaultPool)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if made := d.byPool[pool]; made != nil {
		change(made)
	}
}

// give ends the use that take began. It closes a new pool that nothing has come to use.
func (d *defaultPools) give(pool *mbuf.Pool, isNew, failed bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	made := d.byPool[pool]
	if made.users--; !isNew || !failed || made.users > 0 {
		return nil
	}
	delete(d.byPool, pool)
	return pool.Close()
}

// withPool calls open with config, after giving that a pool for that purpose if it has none.
func withPool[T any](rt *eal.Runtime, want purpose, config Config, open func(Config) (T, error)) (opened T, err error) {
	if config.Pool != nil {
		return open(config)
	}
	if err := config.check(); err != nil {
		return opened, err
	}
	pools := eal.Shared[defaultPools](rt)
	pool, isNew, err := pools.take(rt, want, config)
	if err != nil {
		return opened, err
	}
	config.Pool = pool
	opened, err = open(config)
	if closing := pools.give(pool, isNew, err != nil); closing != nil {
		err = errors.Join(err, closing)
	}
	return opened, err
}

// withRoomFor calls start with config, on a larger pool if the port has a default one that is too small.
func (p *Port) withRoomFor(config Config, start func(Config) error) error {
	var made defaultPool
	eal.Shared[defaultPools](p.rt).update(p.pool, func(d *defaultPool) { made = *d })
	if made.needs != nil {
		larger := config
		if made.devices == nil && config.Queues > made.queues { // a typed constructor reserves its rings' buffers as extra ones
			larger.ExtraBuffers = int(min(int64(config.ExtraBuffers)*int64(config.Queues)/int64(made.queues), maxExtraBuffers))
		}
		if fit(p.rt, mbuf.PoolConfig{}, larger, made.needs(larger)...).Size > made.layout.Size {
			config.ExtraBuffers, config.Pool = larger.ExtraBuffers, nil
		}
	}
	made.together = len(made.devices) > 1
	_, err := withPool(p.rt, made.purpose, config, func(config Config) (*Port, error) { return p, start(config) })
	return err
}

// holdPool makes pool the port's, and keeps it mapped. Nil lets go of it.
func (p *Port) holdPool(pool *mbuf.Pool) {
	pools := eal.Shared[defaultPools](p.rt)
	if p.poolLease != nil {
		p.poolLease.Close()
		pools.update(p.pool, func(d *defaultPool) { d.users-- })
	}
	if p.poolLease = nil; pool != nil {
		p.pool, p.poolLease = pool, pool.NewCache()
		pools.update(pool, func(d *defaultPool) { d.users++ })
	}
}
