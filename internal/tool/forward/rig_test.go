package forward

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/gopacket/gopacket"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/net/null"
	_ "github.com/gopmd/gopmd/pmd/net/pcap"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
)

func portMAC(port int) packet.MAC { return packet.MAC{2, 0xaa, 0, 0, 0, byte(port)} }

// rig is an engine on ring ports whose far ends the test holds.
type rig struct {
	*Engine
	t     *testing.T
	cache *mbuf.Cache
	far   []*ethdev.Port
}

func newRig(t *testing.T, ports int, portConfig ethdev.Config, config Config) *rig {
	rt := porttest.Runtime(t)
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{})
	testenv.Must(t, err)
	portConfig.Pool = pool
	r := &rig{t: t, cache: pooltest.Cache(t, pool)}
	var near []*ethdev.Port
	for i := range ports {
		a, b, err := ringnet.OpenPair(rt, ringnet.Options{Name: fmt.Sprint("near", i)}, ringnet.Options{}, portConfig)
		testenv.Must(t, err)
		testenv.Must(t, a.SetMAC(portMAC(i)))
		near, r.far = append(near, a), append(r.far, b)
	}
	r.Engine, err = New(rt, near, config)
	testenv.Must(t, err)
	return r
}

// start runs the engine until stop is called or the test ends.
func (r *rig) start() (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	done := make(chan error)
	go func() { done <- r.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		testenv.Must(r.t, <-done)
	})
	r.t.Cleanup(stop)
	return stop
}

// packet returns a packet with a segment for each piece.
func (r *rig) packet(pieces ...[]byte) mbuf.Buf {
	b := pooltest.Packet(r.t, r.cache, pieces[0])
	for _, piece := range pieces[1:] {
		b.Chain(pooltest.Packet(r.t, r.cache, piece))
	}
	return b
}

func (r *rig) inject(port, queue int, bufs ...mbuf.Buf) {
	tx, err := r.far[port].LeaseTx(queue, r.cache)
	testenv.Must(r.t, err)
	defer tx.Release()
	testenv.Eventually(r.t, "the port takes the packets", func() bool {
		bufs = bufs[tx.Send(bufs):]
		return len(bufs) == 0
	})
}

// collect waits for the next n frames that the engine sends from a port's first queue.
func (r *rig) collect(port, n int) (frames [][]byte) {
	rx, err := r.far[port].LeaseRx(0, r.cache)
	testenv.Must(r.t, err)
	defer rx.Release()
	burst := make([]mbuf.Buf, n)
	testenv.Eventually(r.t, fmt.Sprint(n, " frames come"), func() bool {
		for _, b := range burst[:rx.Receive(burst[:n-len(frames)])] {
			frames = append(frames, pooltest.Bytes(b))
			r.cache.Free(b)
		}
		return len(frames) == n
	})
	return frames
}

// serialize has gopacket build a frame, with its lengths and checksums.
func serialize(t testing.TB, parts ...gopacket.SerializableLayer) []byte {
	t.Helper()
	type pseudoHeaderUser interface {
		SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
	}
	var network gopacket.NetworkLayer
	for _, part := range parts {
		switch part := part.(type) {
		case gopacket.NetworkLayer:
			network = part
		case pseudoHeaderUser:
			testenv.Must(t, part.SetNetworkLayerForChecksum(network))
		}
	}
	buffer := gopacket.NewSerializeBuffer()
	testenv.Must(t, gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, parts...))
	return buffer.Bytes()
}
