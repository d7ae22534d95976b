//go:build amd64 || arm64

package sockets_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/ip/sockets"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

func TestNettest(t *testing.T) {
	p := newPair(t, "")
	l := listen(t, p.right, ":80")
	for version, server := range rightHosts {
		t.Run(version, func(t *testing.T) {
			nettest.TestConn(t, func() (a, b net.Conn, stop func(), err error) {
				if a, err = p.left.Dial("tcp", server+":80"); err == nil {
					b, err = l.Accept()
				}
				return a, b, func() { _, _ = a.Close(), b.Close() }, err
			})
		})
	}
}

func TestErrorsAreThoseOfNet(t *testing.T) {
	p := newPair(t, "")
	l := listen(t, p.right, ":80")
	for _, address := range []string{":80", "192.0.2.2:80", "[2001:db8::2]:80"} {
		wantOpError(t, second(p.right.Listen("tcp", address)), "listen", syscall.EADDRINUSE)
	}
	wantOpError(t, second(p.right.Listen("tcp", "192.0.2.9:81")), "listen", syscall.EADDRNOTAVAIL)
	wantOpError(t, second(p.right.Listen("udp", ":81")), "listen", net.UnknownNetworkError("udp"))
	wantOpError(t, second(p.left.Dial("tcp", "192.0.2.2:81")), "dial", syscall.ECONNREFUSED)
	wantOpError(t, second(p.left.Dial("tcp", "198.51.100.1:80")), "dial", syscall.ENETUNREACH)
	testenv.Must(t, second(p.right.Listen("tcp6", ":86")), second(p.right.Listen("tcp4", ":84")))
	wantOpError(t, second(p.left.Dial("tcp", "192.0.2.2:86")), "dial", syscall.ECONNREFUSED)
	wantOpError(t, second(p.left.Dial("tcp", "[2001:db8::2]:84")), "dial", syscall.ECONNREFUSED)

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := p.left.DialContext(ctx, "tcp", "192.0.2.99:80")
	if wantOpError(t, err, "dial", context.DeadlineExceeded); !os.IsTimeout(err) {
		t.Errorf("%v is no timeout", err)
	}
	ctx, cancel = context.WithCancel(t.Context())
	time.AfterFunc(20*time.Millisecond, cancel)
	wantOpError(t, second(p.left.DialContext(ctx, "tcp", "192.0.2.99:80")), "dial", context.Canceled)

	client, server := dial(t, p.left, "tcp", "192.0.2.3:80"), accept(t, l)
	if from := client.LocalAddr().(*net.TCPAddr); from.String() != server.RemoteAddr().String() || server.LocalAddr().String() != "192.0.2.3:80" || l.Addr().String() != "[::]:80" {
		t.Errorf("%v is seen as %v, by %v of %v", from, server.RemoteAddr(), server.LocalAddr(), l.Addr())
	}
	buffer := make([]byte, 1)
	testenv.Must(t, server.SetReadDeadline(time.Now().Add(time.Millisecond)))
	wantOpError(t, second(server.Read(buffer)), "read", os.ErrDeadlineExceeded)
	testenv.Must(t, server.SetReadDeadline(time.Time{}), second(client.Write([]byte("ab"))), second(server.Read(buffer)))
	testenv.Must(t, server.Close()) // with a byte unread
	wantOpError(t, second(client.Read(buffer)), "read", syscall.ECONNRESET)
	wantOpError(t, second(client.Write(buffer)), "write", syscall.EPIPE)
	wantOpError(t, second(server.Read(buffer)), "read", net.ErrClosed)
	wantOpError(t, server.Close(), "close", net.ErrClosed)

	client, server = dial(t, p.left, "tcp", fmt.Sprintf("[%v%%0]:80", p.ports[1].MAC().LinkLocal())), accept(t, l)
	time.AfterFunc(20*time.Millisecond, func() { _ = l.Close() })
	wantOpError(t, second(l.Accept()), "accept", net.ErrClosed)
	transfer(t, client, server, 1000)
	transfer(t, server, client, 1000)
	testenv.Eventually(t, "the port to be free", func() bool { return second(p.right.Listen("tcp", ":80")) == nil })
}

func TestClosingSendsWhatWasWrittenAndLeaksNothing(t *testing.T) {
	before := runtime.NumGoroutine()
	p := newPair(t, "")
	l, udp := listen(t, p.right, ":80"), listenUDP(t, p.right, ":53")
	client, server, data := dial(t, p.left, "tcp", "192.0.2.2:80"), accept(t, l), noise(400<<10)
	testenv.Must(t, second(server.Write(data)), p.right.Close())
	if got, err := io.ReadAll(client); err != nil || !bytes.Equal(got, data) {
		t.Errorf("%d bytes of %d arrived: %v", len(got), len(data), err)
	}
	wantOpError(t, second(l.Accept()), "accept", net.ErrClosed)
	wantOpError(t, second(udp.Read(data)), "read", net.ErrClosed)
	wantOpError(t, second(p.right.Listen("tcp", ":81")), "listen", net.ErrClosed)
	wantOpError(t, second(p.right.Dial("udp", "192.0.2.1:81")), "dial", net.ErrClosed)
	testenv.Must(t, p.rt.Close())
	testenv.Eventually(t, "the goroutines to end", func() bool { return runtime.NumGoroutine() <= before })
}

func TestAFullTransmitQueueLosesNothing(t *testing.T) {
	p := newPair(t, ",rsize=5")
	l := listen(t, p.right, ":80")
	transfer(t, dial(t, p.left, "tcp", "192.0.2.2:80"), accept(t, l), 4<<20)
	if stats := p.ports[0].Stats(); stats.TxDropped != 0 || p.rt.DropReason("send_queue_full").Total() != 0 {
		t.Errorf("packets were dropped: %+v", stats)
	}
}

// mangle forwards between two ports, and loses, reorders, repeats and damages some frames.
func mangle(w *eal.Worker, ports [2]*ethdev.Port) (err error) {
	var rx [2]*ethdev.RxQueue
	var tx [2]*ethdev.TxQueue
	for i, port := range ports {
		if rx[i], tx[i], err = port.Queues(w); err != nil {
			return err
		}
	}
	sleeper, err := ethdev.NewSleeper(w.Context(), rx[:]...)
	if err != nil {
		return err
	}
	defer sleeper.Close()
	cache, dice := w.Cache(ports[0].Pool()), rand.New(rand.NewPCG(1, 2))
	for room := make([]mbuf.Buf, 32); w.Running(); {
		moved := 0
		for i := range rx {
			burst := room[:rx[i].Receive(room)]
			for at, b := range burst {
				switch dice.IntN(100) {
				case 0:
					cache.Free(b)
					continue
				case 1:
					b.Bytes()[b.Len()-1] ^= 1
				case 2:
					if twin, ok := cache.Copy(b); ok {
						tx[1-i].Buffer(twin)
					}
				case 3, 4, 5:
					later := at + dice.IntN(len(burst)-at)
					b, burst[later] = burst[later], b
				}
				tx[1-i].Buffer(b)
			}
			tx[1-i].Flush()
			moved += len(burst)
		}
		sleeper.Polled(moved)
	}
	return nil
}

// background runs until the test ends.
func background(t *testing.T, run func(context.Context) error) {
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- run(ctx) }()
	t.Cleanup(func() {
		stop()
		testenv.Must(t, <-done)
	})
}

func TestTransferSurvivesLossReorderingAndDamage(t *testing.T) {
	rt := newRuntime(t)
	a, b := cable(t, rt, rt, "0", 1, ""), cable(t, rt, rt, "1", 1, "")
	background(t, func(ctx context.Context) error {
		return rt.Run(ctx, func(w *eal.Worker) error {
			if w.Index() > 0 {
				return nil
			}
			return mangle(w, [2]*ethdev.Port{a[1], b[1]})
		})
	})
	left, right := open(t, rt, a[0], leftAddresses), open(t, rt, b[0], rightAddresses)
	l := listen(t, right, ":80")
	for _, server := range rightHosts {
		transfer(t, dial(t, left, "tcp", server+":80"), accept(t, l), 1<<20)
	}
	testenv.Must(t, left.Close(), right.Close())
	if rt.DropReason("bad_checksum").Total() == 0 {
		t.Error("no damage was counted")
	}
}

func TestWorkersKeepSomeTraffic(t *testing.T) {
	rt := newRuntime(t)
	ports := cable(t, rt, rt, "", min(2, rt.Workers()), "")
	h, err := host.New(rt, ports[1:], host.Config{Addresses: []host.Address{{Prefix: rightAddresses[0]}}})
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, h.Close()) })
	right, err := sockets.New(rt, h)
	testenv.Must(t, err)
	kept := rt.DropReason("kept")
	background(t, func(ctx context.Context) error {
		return h.Run(ctx, func(w *host.Worker) error {
			for w.Running() {
				local, _ := w.Receive(0)
				for i, b := range local {
					if packet.IPv4(packet.Ethernet(b.Bytes()).Payload()).Protocol() == packet.ProtocolUDP {
						w.Drop(b, kept)
						local[i] = mbuf.Buf{}
					}
				}
				right.Exchange(w, local)
			}
			return nil
		})
	})
	left, l := open(t, rt, ports[0], leftAddresses), listen(t, right, ":80")
	testenv.Must(t, second(dial(t, left, "udp", "192.0.2.2:9").Write(nil)))
	testenv.Eventually(t, "the worker to keep the datagram", func() bool { return kept.Total() == 1 })
	testenv.Must(t, h.Configure([]host.Address{{Prefix: rightAddresses[2]}}, nil))
	for range 8 {
		client, server := dial(t, left, "tcp", "192.0.2.3:80"), accept(t, l)
		transfer(t, server, client, 200<<10)
	}
	testenv.Must(t, left.Close(), right.Close())
}
