package ringnet_test

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
	"github.com/gopmd/gopmd/ring"
)

func openPair(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
	a, b, err := ringnet.OpenPair(rt, ringnet.Options{}, ringnet.Options{}, config)
	testenv.Must(t, err)
	return a, b
}

// newRings returns rings that are emptied when the test ends.
func newRings(t testing.TB, n int) (rings []*ring.Ring[mbuf.Buf]) {
	for range n {
		r, err := ring.New[mbuf.Buf](ring.Config{Size: 100})
		testenv.Must(t, err)
		rings = append(rings, r)
		t.Cleanup(func() {
			left := make([]mbuf.Buf, r.Cap())
			mbuf.Free(left[:r.DequeueBurst(left)]...)
		})
	}
	return rings
}

func TestConformance(t *testing.T) {
	for name, open := range map[string]func(testing.TB, *eal.Runtime, ethdev.Config) (a, b *ethdev.Port){
		"Pair": openPair,
		"LoopbackWithRSS": func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
			config.RSS = &ethdev.RSS{}
			a, err := ethdev.Open(rt, "net_ring0", config)
			testenv.Must(t, err)
			return a, a
		},
		"OwnRings": func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
			there, back := newRings(t, config.Queues), newRings(t, config.Queues)
			a, err := ringnet.OpenRings(rt, ringnet.Options{}, back, there, config)
			testenv.Must(t, err)
			b, err = ringnet.OpenRings(rt, ringnet.Options{}, there, back, config)
			testenv.Must(t, err)
			return a, b
		},
	} {
		t.Run(name, func(t *testing.T) { ethdevtest.Run(t, ethdevtest.Harness{Open: open, Queues: 3, Cable: true}) })
	}
}
