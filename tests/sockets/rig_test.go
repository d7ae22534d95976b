//go:build amd64 || arm64

package sockets_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/ip/sockets"
	_ "github.com/gopmd/gopmd/pmd/net/afpacket"
	_ "github.com/gopmd/gopmd/pmd/net/memif"
)

func TestMain(m *testing.M) { testprog.Main(m) }

var (
	leftAddresses  = []netip.Prefix{netip.MustParsePrefix("192.0.2.1/24"), netip.MustParsePrefix("2001:db8::1/64")}
	rightAddresses = []netip.Prefix{netip.MustParsePrefix("192.0.2.2/24"), netip.MustParsePrefix("2001:db8::2/64"), netip.MustParsePrefix("192.0.2.3/24")}
	rightHosts     = map[string]string{"IPv4": "192.0.2.2", "IPv6": "[2001:db8::2]"}
)

// newRuntime's closing fails the test if a buffer, a cache or a queue has leaked.
func newRuntime(t *testing.T) *eal.Runtime {
	rt, err := eal.Init(eal.Config{Memory: hugepage.Config{Policy: hugepage.Never}})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, rt.Close()) })
	return rt
}

// cable returns the two ends of a memif link, which is up.
func cable(t *testing.T, a, b *eal.Runtime, name string, queues int, options string) (ends [2]*ethdev.Port) {
	options += ",socket-abstract=no,socket=" + testenv.SocketPath(t)
	config := ethdev.Config{Queues: queues, MTU: 1500, ExtraBuffers: host.ExtraBuffers}
	var errs [2]error
	ends[0], errs[0] = ethdev.Open(a, "net_memif_a"+name+",role=server"+options, config)
	ends[1], errs[1] = ethdev.Open(b, "net_memif_b"+name+options, config)
	testenv.Must(t, errs[:]...)
	testenv.Must(t, ends[0].WaitLink(patient(t)), ends[1].WaitLink(patient(t)))
	return ends
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	t.Cleanup(cancel)
	return ctx
}

func open(t *testing.T, rt *eal.Runtime, port *ethdev.Port, addresses []netip.Prefix, gateways ...netip.Addr) *sockets.Stack {
	s, err := sockets.Open(rt, sockets.Config{Port: port, Addresses: addresses, Gateways: gateways})
	testenv.Must(t, err)
	return s
}

// pair is two stacks on one link, with a queue for each CPU up to two.
type pair struct {
	rt          *eal.Runtime
	ports       [2]*ethdev.Port
	left, right *sockets.Stack
}

func newPair(t *testing.T, options string) pair {
	rt := newRuntime(t)
	ports := cable(t, rt, rt, "", min(2, rt.Workers()), options)
	return pair{rt, ports, open(t, rt, ports[0], leftAddresses), open(t, rt, ports[1], rightAddresses)}
}

func listen(t *testing.T, s *sockets.Stack, address string) net.Listener {
	l, err := s.Listen("tcp", address)
	testenv.Must(t, err)
	return l
}

func listenUDP(t *testing.T, s *sockets.Stack, address string) *sockets.UDPConn {
	c, err := s.ListenUDP("udp", address)
	testenv.Must(t, err)
	testenv.Must(t, c.SetDeadline(time.Now().Add(testenv.Patience)))
	return c
}

func dial(t *testing.T, s *sockets.Stack, network, address string) net.Conn {
	c, err := s.DialContext(patient(t), network, address)
	testenv.Must(t, err)
	testenv.Must(t, c.SetDeadline(time.Now().Add(testenv.Patience)))
	return c
}

func accept(t *testing.T, l net.Listener) net.Conn {
	c, err := l.Accept()
	testenv.Must(t, err)
	testenv.Must(t, c.SetDeadline(time.Now().Add(testenv.Patience)))
	return c
}

func noise(length int) []byte {
	data := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it cannot fail
	return data
}

// transfer writes to one end and shuts it, and requires the same bytes and an end at the other.
func transfer(t *testing.T, from, to net.Conn, length int) {
	t.Helper()
	data, written := noise(length), make(chan error, 1)
	go func() {
		_, err := from.Write(data)
		written <- errors.Join(err, from.(interface{ CloseWrite() error }).CloseWrite())
	}()
	hash := sha256.New()
	n, err := io.Copy(hash, to)
	testenv.Must(t, err, <-written)
	if want := sha256.Sum256(data); !bytes.Equal(hash.Sum(nil), want[:]) {
		t.Fatalf("%d bytes arrived for %d, and differ", n, length)
	}
}

func wantOpError(t *testing.T, err error, op string, cause error) {
	t.Helper()
	if e, ok := errors.AsType[*net.OpError](err); !ok || e.Op != op || !errors.Is(err, cause) {
		t.Errorf("got %v, want a *net.OpError of %s for %v", err, op, cause)
	}
}

func second[T any](_ T, err error) error { return err }
