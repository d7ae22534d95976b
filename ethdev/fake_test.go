package ethdev_test

import (
	"math"
	"sync/atomic"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// fake is a device with none of the optional abilities. All its queues are one.
type fake struct {
	info          ethdev.Info
	up            atomic.Bool
	stops, closes atomic.Int32
	receiver      ethdev.Receiver
	room          int // how many more packets Send takes
	sent          [][]byte
	offloads      mbuf.Offload // all that the sent packets still needed
}

func newFake() *fake {
	return &fake{info: ethdev.Info{MTU: 1500, MaxMTU: 9000}, receiver: receiverFunc(generate), room: math.MaxInt}
}

func (f *fake) Info() ethdev.Info            { return f.info }
func (f *fake) Link() ethdev.Link            { return ethdev.Link{Up: f.up.Load(), Reason: "no cable"} }
func (f *fake) Receiver(int) ethdev.Receiver { return f.receiver }
func (f *fake) Sender(int) ethdev.Sender     { return f }
func (f *fake) Stop() error                  { f.stops.Add(1); return nil }
func (f *fake) Close() error                 { f.closes.Add(1); return nil }

// unsendable is the length of the frames that a fake discards.
const unsendable = 17

func (f *fake) Send(q *ethdev.Queue, bufs []mbuf.Buf) int {
	bufs = bufs[:min(len(bufs), f.room)]
	f.room -= len(bufs)
	for _, b := range bufs {
		if b.Len() == unsendable {
			q.Discard(ethdev.TxError, b)
			continue
		}
		f.sent, f.offloads = append(f.sent, pooltest.Bytes(b)), f.offloads|b.Offloads()
		q.Cache().Free(b)
	}
	return len(bufs)
}

type receiverFunc func(*ethdev.Queue, []mbuf.Buf) (int, int)

func (f receiverFunc) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (int, int) { return f(q, bufs) }

func generate(q *ethdev.Queue, bufs []mbuf.Buf) (n, bytes int) {
	n = q.Cache().AllocPackets(bufs, 0, 64)
	return n, 64 * n
}

// host is a runtime with a pool and a cache. The test fails if a buffer is out when it ends.
type host struct {
	*testing.T
	rt    *eal.Runtime
	pool  *mbuf.Pool
	cache *mbuf.Cache
}

func newHost(t *testing.T, devices ...string) host {
	rt := porttest.Runtime(t, devices...)
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 1024, CacheSize: 2})
	testenv.Must(t, err)
	return host{t, rt, pool, pooltest.Cache(t, pool)}
}

func (h host) tryOpen(device ethdev.Backend, config ethdev.Config) (*ethdev.Port, error) {
	config.Pool = h.pool
	return ethdev.NewPort(h.rt, "net_fake", "", config, func(ethdev.Setup) (ethdev.Backend, error) { return device, nil })
}

func (h host) open(device ethdev.Backend, config ethdev.Config) *ethdev.Port {
	h.Helper()
	port, err := h.tryOpen(device, config)
	testenv.Must(h, err)
	return port
}

func (h host) lease(port *ethdev.Port, index int) (*ethdev.RxQueue, *ethdev.TxQueue) {
	h.Helper()
	rx, err := port.LeaseRx(index, h.cache)
	testenv.Must(h, err)
	h.Cleanup(rx.Release)
	tx, err := port.LeaseTx(index, h.cache)
	testenv.Must(h, err)
	h.Cleanup(tx.Release)
	return rx, tx
}

// packets returns packets of those lengths.
func (h host) packets(lengths ...int) (bufs []mbuf.Buf) {
	for _, n := range lengths {
		bufs = append(bufs, pooltest.Packet(h, h.cache, make([]byte, n)))
	}
	return bufs
}

// drain receives and frees up to n packets.
func (h host) drain(rx *ethdev.RxQueue, n int) int {
	bufs := make([]mbuf.Buf, n)
	n = rx.Receive(bufs)
	h.cache.Free(bufs[:n]...)
	return n
}
