// Package pooltest makes buffer pools and packets for tests.
package pooltest

import (
	"cmp"
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/mbuf"
)

// New returns a pool, of 1024 buffers by default, that uses no hugepages. The
// test fails if a buffer or cache is still out when it ends.
func New(t testing.TB, config mbuf.PoolConfig) *mbuf.Pool {
	t.Helper()
	mem, err := hugepage.New(hugepage.Config{Policy: hugepage.Never})
	if err != nil {
		t.Fatal(err)
	}
	config.Size = cmp.Or(config.Size, 1024)
	pool, err := mbuf.NewPool(mem, config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := cmp.Or(pool.Close(), mem.Close()); err != nil {
			t.Error(err)
		}
	})
	return pool
}

// Cache returns a cache that is closed when the test ends.
func Cache(t testing.TB, pool *mbuf.Pool) *mbuf.Cache {
	c := pool.NewCache()
	t.Cleanup(c.Close)
	return c
}

// Packet returns a packet that holds a copy of data.
func Packet(t testing.TB, c *mbuf.Cache, data []byte) mbuf.Buf {
	t.Helper()
	b, ok := c.Alloc()
	if !ok || !c.Write(b, data) {
		t.Fatalf("the pool has no room for a packet of %d bytes", len(data))
	}
	return b
}

// Bytes returns a copy of a whole packet.
func Bytes(b mbuf.Buf) []byte {
	data := make([]byte, b.Len())
	b.CopyTo(data, 0)
	return data
}

// Noise returns n bytes that depend on seed.
func Noise(seed, n int) []byte {
	var key [32]byte
	binary.BigEndian.PutUint64(key[:], uint64(seed))
	data := make([]byte, n)
	_, _ = rand.NewChaCha8(key).Read(data) // it cannot fail
	return data
}

// Frame is Noise under an Ethernet header with an experimental EtherType.
func Frame(seed, n int) []byte {
	data := Noise(seed, n)
	copy(data, "\x02\x00\x00\x00\x00\x02\x02\x00\x00\x00\x00\x01\x88\xb5")
	return data
}
