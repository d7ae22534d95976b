package pcap_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// bench is a runtime, and a cache of a pool that must be full again at the end.
type bench struct {
	testing.TB
	rt    *eal.Runtime
	cache *mbuf.Cache
	dir   string
}

func newBench(t testing.TB, config mbuf.PoolConfig) *bench {
	cache := pooltest.Cache(t, pooltest.New(t, config))
	rt := porttest.RuntimeWith(t, eal.Config{})
	return &bench{t, rt, cache, t.TempDir()}
}

// try opens a device, in whose arguments @ stands for the test's directory.
func (b *bench) try(device string, config ethdev.Config) (*ethdev.Port, error) {
	config.Pool = b.cache.Pool()
	return ethdev.Open(b.rt, strings.ReplaceAll(device, "@", b.dir+"/"), config)
}

// port has its first queues leased.
type port struct {
	*ethdev.Port
	rx *ethdev.RxQueue
	tx *ethdev.TxQueue
}

func (b *bench) open(device string) port {
	b.Helper()
	p, err := b.try(device, ethdev.Config{})
	testenv.Must(b, err)
	return b.lease(p, 0)
}

func (b *bench) lease(p *ethdev.Port, queue int) port {
	rx, err := p.LeaseRx(queue, b.cache)
	testenv.Must(b, err)
	b.Cleanup(rx.Release)
	tx, err := p.LeaseTx(queue, b.cache)
	testenv.Must(b, err)
	b.Cleanup(tx.Release)
	return port{p, rx, tx}
}

// echo sends a port's input to its output, and returns how the input ended.
func (p port) echo() error {
	burst := make([]mbuf.Buf, 32)
	for p.rx.Err() == nil {
		p.tx.SendOrDrop(burst[:p.rx.Receive(burst)])
	}
	return p.rx.Err()
}

func (b *bench) path(name string) string { return filepath.Join(b.dir, name) }

func (b *bench) write(name string, data []byte) {
	testenv.Must(b, os.WriteFile(b.path(name), data, 0o600))
}

func (b *bench) fifo(name string) string {
	testenv.Must(b, unix.Mkfifo(b.path(name), 0o600))
	return b.path(name)
}

func (b *bench) wantFile(name string, want []byte) {
	b.Helper()
	got, err := os.ReadFile(b.path(name))
	if err != nil || !bytes.Equal(got, want) {
		b.Fatalf("%s has %d bytes, %.60x (%v); want %d, %.60x", name, len(got), got, err, len(want), want)
	}
}

func (b *bench) wantNoFile(name string) {
	b.Helper()
	if _, err := os.Stat(b.path(name)); !errors.Is(err, os.ErrNotExist) {
		b.Fatalf("%s is left behind (%v)", name, err)
	}
}

// capture returns a nanosecond pcap with packets of those sizes, every other
// one shorter than it was on the wire.
func capture(sizes ...int) []byte {
	file, _ := binary.Append(nil, binary.LittleEndian, []uint32{0xa1b23c4d, 4<<16 | 2, 0, 0, 262144, 1})
	for i, size := range sizes {
		file, _ = binary.Append(file, binary.LittleEndian, []uint32{uint32(1.7e9 + i), 123456789, uint32(size), uint32(size + i%2*100)})
		for j := range size {
			file = append(file, byte((i+j)%251))
		}
	}
	return file
}
