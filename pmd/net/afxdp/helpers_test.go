package afxdp

import (
	"bytes"
	"strings"
	"sync"
	"testing"

	"github.com/rs/zerolog"
	"github.com/vishvananda/netlink"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// lab is a runtime and a namespace with the veth pair "a" and "b". Closing the
// runtime fails the test if a buffer is not back.
type lab struct {
	*testing.T
	net  *netlab.Namespace
	rt   *eal.Runtime
	pool *mbuf.Pool
	log  logBuffer
}

// logBuffer is written by the goroutines that follow interfaces too.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func (b *logBuffer) Reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.text.Reset()
}

func newLab(t *testing.T, o netlab.VethOptions) *lab {
	return labIn(t, netlab.SilentPair(t, o), hugepage.Never)
}

func labIn(t *testing.T, net *netlab.Namespace, policy hugepage.Policy) *lab {
	l := &lab{T: t, net: net}
	logger := zerolog.New(&l.log)
	rt := porttest.RuntimeWith(t, eal.Config{Logger: &logger, Memory: hugepage.Config{Policy: policy}})
	l.rt = rt
	l.pool = l.newPool(mbuf.PoolConfig{Size: 2048})
	return l
}

func (l *lab) must(errs ...error) {
	l.Helper()
	testenv.Must(l, errs...)
}

func (l *lab) newPool(config mbuf.PoolConfig) *mbuf.Pool {
	pool, err := mbuf.NewPool(l.rt.Memory(), config)
	l.must(err)
	return pool
}

func (l *lab) addPair(a, b string) {
	l.must(netlab.Veth(netlab.End{In: l.net, Name: a}, netlab.End{In: l.net, Name: b}, netlab.VethOptions{}))
}

func (l *lab) attrs(name string) *netlink.LinkAttrs {
	link, err := l.net.Netlink.LinkByName(name)
	l.must(err)
	return link.Attrs()
}

func (l *lab) withDefaults(config ethdev.Config) ethdev.Config {
	if config.Pool == nil {
		config.Pool = l.pool
		config.Depth = max(config.Depth, 256)
	}
	return config
}

// try opens a port from keys that start with the interface's name.
func (l *lab) try(keys string, config ethdev.Config) (port *ethdev.Port, err error) {
	name := strings.NewReplacer(",", "_", "=", "_", " ", "").Replace(keys)
	err = l.net.Do(func() error {
		port, err = ethdev.Open(l.rt, driverName+"_"+name+",iface="+keys, l.withDefaults(config))
		return err
	})
	return port, err
}

func (l *lab) tryTyped(o Options) (port *ethdev.Port, err error) {
	err = l.net.Do(func() error {
		port, err = Open(l.rt, o, l.withDefaults(ethdev.Config{}))
		return err
	})
	return port, err
}

// end is a port with all its queues leased.
type end struct {
	*ethdev.Port
	lab   *lab
	cache *mbuf.Cache
	rx    []*ethdev.RxQueue
	tx    []*ethdev.TxQueue
}

func (l *lab) open(keys string, config ethdev.Config) *end {
	l.Helper()
	return l.lease(l.try(keys, config))
}

func (l *lab) lease(port *ethdev.Port, err error) *end {
	l.Helper()
	l.must(err)
	e := &end{Port: port, lab: l, cache: pooltest.Cache(l, port.Pool())}
	l.Cleanup(e.close)
	receivers, senders := port.QueueCounts()
	for i := range receivers {
		rx, err := port.LeaseRx(i, e.cache)
		l.must(err)
		e.rx = append(e.rx, rx)
	}
	for i := range senders {
		tx, err := port.LeaseTx(i, e.cache)
		l.must(err)
		e.tx = append(e.tx, tx)
	}
	// Attaching a program to a veth takes the link down for a moment.
	links, err := l.net.Netlink.LinkList()
	l.must(err)
	for _, link := range links {
		if link.Type() == "veth" {
			l.must(l.net.WaitRunning(link.Attrs().Name))
		}
	}
	return e
}

// device finds the port's, even if none of its sockets uses the pool.
func (e *end) device() *device {
	shared := eal.Shared[commons](e.lab.rt)
	shared.Lock()
	defer shared.Unlock()
	for _, p := range shared.programs {
		for _, d := range p.users {
			if d.setup.Port == e.ID() {
				return d
			}
		}
	}
	panic("the port has no program")
}

func (e *end) close() {
	for _, rx := range e.rx {
		rx.Release()
	}
	for _, tx := range e.tx {
		tx.Release()
	}
	e.lab.must(e.Close())
}

func (e *end) send(queue int, frames ...[]byte) {
	e.lab.Helper()
	var bufs []mbuf.Buf
	for _, frame := range frames {
		bufs = append(bufs, pooltest.Packet(e.lab, e.cache, frame))
	}
	if n := e.tx[queue].SendOrDrop(bufs); n != len(bufs) {
		e.lab.Fatalf("sent %d of %d", n, len(bufs))
	}
}

func (e *end) receive(queue int) mbuf.Buf {
	e.lab.Helper()
	var one [1]mbuf.Buf
	testenv.Eventually(e.lab, "a frame arrives", func() bool { return e.rx[queue].Receive(one[:]) == 1 })
	return one[0]
}

func (e *end) expect(queue int, frames ...[]byte) {
	e.lab.Helper()
	for i, want := range frames {
		b := e.receive(queue)
		got := pooltest.Bytes(b)
		e.cache.Free(b)
		if !bytes.Equal(got, want) {
			e.lab.Fatalf("frame %d is %d bytes, %.64x; want %d, %.64x", i, len(got), got, len(want), want)
		}
	}
}

// frame returns a frame of an experimental EtherType whose contents depend on seed.
func frame(length, seed int) []byte {
	data := make([]byte, length)
	for i := range data {
		data[i] = byte(seed + i + i>>8)
	}
	copy(data, "\x02\x00\x00\x00\x00\x02\x02\x00\x00\x00\x00\x01\x88\xb5")
	return data
}
