// Package porttest makes runtimes, and moves frames through ports, for tests.
package porttest

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// Runtime is RuntimeWith for one that uses no hugepages.
func Runtime(t testing.TB, devices ...string) *eal.Runtime {
	t.Helper()
	return RuntimeWith(t, eal.Config{Devices: devices, Memory: hugepage.Config{Policy: hugepage.Never}})
}

// RuntimeWith returns a runtime that is closed when the test ends. The test
// fails if a buffer or a lease is still out by then.
func RuntimeWith(t testing.TB, config eal.Config) *eal.Runtime {
	t.Helper()
	rt, err := eal.Init(config)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, rt.Close()) })
	return rt
}

// Offer sends one frame, and reports whether the queue took it.
func Offer(t testing.TB, tx *ethdev.TxQueue, c *mbuf.Cache, frame []byte) bool {
	t.Helper()
	one := []mbuf.Buf{pooltest.Packet(t, c, frame)}
	n := tx.Send(one)
	c.Free(one[n:]...)
	return n == 1
}

// Receive polls a queue once, and returns copies of its frames.
func Receive(rx *ethdev.RxQueue, c *mbuf.Cache) (frames [][]byte) {
	var burst [32]mbuf.Buf
	for _, b := range burst[:rx.Receive(burst[:])] {
		frames = append(frames, pooltest.Bytes(b))
		c.Free(b)
	}
	return frames
}
