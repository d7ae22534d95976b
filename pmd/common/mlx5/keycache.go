package mlx5

import (
	"errors"
	"sync"

	"github.com/gopmd/gopmd/mbuf"
)

// poolKeys has the memory key of each pool that is registered with a PCI function. It
// looks up the pool and not its address, which a new pool may inherit from a closed one.
type poolKeys struct {
	mu   sync.Mutex
	keys map[*mbuf.Pool]*Key
}

// PoolKey returns the key for a pool's buffers at their virtual addresses,
// registering the pool the first time. The key is good until the pool or the
// function closes.
func (d *Device) PoolKey(pool *mbuf.Pool) (uint32, error) {
	p := &d.pools
	p.mu.Lock()
	defer p.mu.Unlock()
	if key := p.keys[pool]; key != nil {
		return key.Value, nil
	}
	for other, key := range p.keys {
		if other.Block().Bytes() == nil {
			delete(p.keys, other)
			if err := key.Close(); err != nil {
				d.log.Warn().Err(err).Msg("cannot drop the key of a closed pool")
			}
		}
	}
	key, err := d.Register(pool.Block().Bytes(), LocalWrite, AfterCompletion)
	if err != nil {
		return 0, err
	}
	if p.keys == nil {
		p.keys = map[*mbuf.Pool]*Key{}
	}
	p.keys[pool] = key
	return key.Value, nil
}

func (p *poolKeys) close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var errs []error
	for _, key := range p.keys {
		errs = append(errs, key.Close())
	}
	p.keys = nil
	return errors.Join(errs...)
}

// KeyCache finds the key of a buffer from any pool, for one queue. Only the first
// buffer of a pool costs a lock, and perhaps a registration. It needs no closing.
type KeyCache struct {
	last   cachedKey
	recent [8]cachedKey
	victim uint8
	device *Device
}

type cachedKey struct {
	pool *mbuf.Pool
	key  uint32
}

// NewKeyCache returns an empty cache, to embed in a queue.
func (d *Device) NewKeyCache() KeyCache { return KeyCache{device: d} }

// Last returns the pool and key of the last successful Lookup. A loop that keeps
// them in registers need call Lookup only when a buffer's DataPool differs.
func (c *KeyCache) Last() (*mbuf.Pool, uint32) { return c.last.pool, c.last.key }

// Lookup returns the key for a segment's Addr, or the reason that its pool
// cannot be registered.
func (c *KeyCache) Lookup(b mbuf.Buf) (uint32, error) {
	pool := b.DataPool()
	if pool == c.last.pool {
		return c.last.key, nil
	}
	for _, c.last = range c.recent {
		if c.last.pool == pool {
			return c.last.key, nil
		}
	}
	key, err := c.device.PoolKey(pool)
	if err != nil {
		return 0, err
	}
	c.last = cachedKey{pool, key}
	c.recent[c.victim%uint8(len(c.recent))] = c.last
	c.victim++
	return key, nil
}
