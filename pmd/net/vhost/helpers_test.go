package vhost_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/vhost"
)

func newRuntime(t testing.TB) (*eal.Runtime, *mbuf.Pool) {
	rt := porttest.Runtime(t)
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 512})
	testenv.Must(t, err)
	return rt, pool
}

// host is a port with its queues leased.
type host struct {
	testing.TB
	port  *ethdev.Port
	path  string
	cache *mbuf.Cache
	rx    *ethdev.RxQueue
	tx    *ethdev.TxQueue
}

func newHost(t testing.TB, tso bool) *host { return newHostWith(t, vhost.Options{TSO: tso}) }

func newHostWith(t testing.TB, o vhost.Options) *host {
	rt, pool := newRuntime(t)
	h := &host{TB: t, path: testenv.SocketPath(t), cache: pooltest.Cache(t, pool)}
	var err error
	o.Socket = h.path
	h.port, err = vhost.Open(rt, o, ethdev.Config{Pool: pool, MTU: 9000})
	testenv.Must(t, err)
	h.rx, err = h.port.LeaseRx(0, h.cache)
	testenv.Must(t, err)
	h.tx, err = h.port.LeaseTx(0, h.cache)
	testenv.Must(t, err)
	t.Cleanup(func() { h.rx.Release(); h.tx.Release() })
	return h
}

func connected(t testing.TB, features virtio.Features, ringSize int) (*host, *guest) {
	h, g := newHost(t, features.Has(virtio.NetHostTSO4)), newGuest(t, features, ringSize)
	g.connect(h.path)
	if link := h.port.Link(); !link.Up {
		t.Fatal(link.Reason)
	}
	return h, g
}

func (h *host) receive() (frames [][]byte) {
	burst := make([]mbuf.Buf, 100)
	for _, b := range burst[:h.rx.Receive(burst)] {
		frames = append(frames, pooltest.Bytes(b))
		h.cache.Free(b)
	}
	return frames
}

func (h *host) send(frames ...[]byte) int {
	var burst []mbuf.Buf
	for _, f := range frames {
		burst = append(burst, pooltest.Packet(h, h.cache, f))
	}
	return h.tx.SendOrDrop(burst)
}

func (h *host) waitDown(reason string) {
	h.Helper()
	testenv.Eventually(h, "the link to go down", func() bool { return !h.port.Link().Up })
	if got := h.port.Link().Reason; !strings.Contains(got, reason) {
		h.Fatalf("the link is down with %q, want %q", got, reason)
	}
}

var frame = pooltest.Noise

func wantFrames(t testing.TB, got [][]byte, want ...[]byte) {
	t.Helper()
	if !slices.EqualFunc(got, want, bytes.Equal) {
		t.Fatalf("got %d frames, want %d:\n%.40x\n%.40x", len(got), len(want), got, want)
	}
}

// talk passes a frame each way.
func talk(h *host, g *guest) {
	h.Helper()
	g.send(frame(1, 60), shape{})
	wantFrames(h, h.receive(), frame(1, 60))
	g.tx.collect()
	g.post(100, shape{})
	h.send(frame(2, 61))
	got, _ := g.receive()
	wantFrames(h, got, frame(2, 61))
}

var layouts = map[string]virtio.Features{
	"split":          baseFeatures,
	"packed":         baseFeatures | virtio.RingPacked,
	"packed-inorder": baseFeatures | virtio.RingPacked | virtio.InOrder,
}

func eachLayout(t *testing.T, test func(*testing.T, virtio.Features)) {
	for name, features := range layouts {
		t.Run(name, func(t *testing.T) { test(t, features) })
	}
}
