//go:build amd64 || arm64

package sockets_test

import (
	"bytes"
	"cmp"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/ip/sockets"
)

// echoOnce has a server answer a client's datagram, from the address that was asked.
func echoOnce(t *testing.T, client net.Conn, server *sockets.UDPConn, length int) {
	t.Helper()
	data, answer, m := noise(length), make([]byte, 1<<16), []sockets.Message{{Data: make([]byte, 1<<16)}}
	testenv.Must(t, second(client.Write(data)))
	testenv.Must(t, second(server.ReadBatch(m)))
	testenv.Must(t, second(server.WriteBatch(m)))
	if n, err := client.Read(answer); err != nil || !bytes.Equal(answer[:n], data) {
		t.Fatalf("%d bytes came back for %d: %v", n, length, err)
	}
}

func TestUDP(t *testing.T) {
	p := newPair(t, "")
	server := listenUDP(t, p.right, ":7")
	for address, longest := range map[string]int{"192.0.2.2:7": 65507, "192.0.2.3:7": 65507, "[2001:db8::2]:7": 65527} {
		client := dial(t, p.left, "udp", address)
		for _, length := range []int{0, 1, 1452, 1472, 1473, 4001, longest} {
			echoOnce(t, client, server, length)
		}
		wantOpError(t, second(client.Write(make([]byte, longest+1))), "write", syscall.EMSGSIZE)
	}

	client, short := listenUDP(t, p.left, "192.0.2.1:0"), make([]byte, 2)
	testenv.Must(t, second(client.WriteTo([]byte("abc"), &net.UDPAddr{IP: net.IPv4(192, 0, 2, 2), Port: 7})))
	if n, from, err := server.ReadFrom(short); err != nil || string(short[:n]) != "ab" || from.(*net.UDPAddr).String() != client.LocalAddr().String() {
		t.Errorf("got %q from %v: %v", short[:n], from, err)
	}
	wantOpError(t, second(client.WriteToUDPAddrPort(nil, netip.MustParseAddrPort("198.51.100.1:7"))), "write", syscall.ENETUNREACH)
	wantOpError(t, second(client.WriteToUDPAddrPort(nil, netip.MustParseAddrPort("[2001:db8::2]:7"))), "write", syscall.EAFNOSUPPORT)
	wantOpError(t, second(p.right.ListenPacket("udp4", "192.0.2.2:7")), "listen", syscall.EADDRINUSE)
	for _, address := range rightHosts {
		refused := dial(t, p.left, "udp", address+":9")
		testenv.Must(t, second(refused.Write(nil)))
		wantOpError(t, second(refused.Read(short)), "read", syscall.ECONNREFUSED)
	}
	testenv.Must(t, server.SetReadDeadline(time.Now().Add(time.Millisecond)))
	wantOpError(t, second(server.Read(short)), "read", os.ErrDeadlineExceeded)
	testenv.Must(t, server.SetReadDeadline(time.Time{}))
	time.AfterFunc(20*time.Millisecond, func() { _ = server.Close() })
	wantOpError(t, second(server.Read(short)), "read", net.ErrClosed)
	testenv.Eventually(t, "the port to be free", func() bool { return second(p.right.ListenPacket("udp4", ":7")) == nil })
	testenv.Must(t, second(p.right.ListenPacket("udp6", ":7")))
}

func TestASlowReaderLosesOnlyItsOwn(t *testing.T) {
	const sent = 20_000 // more than the pool has buffers
	p := newPair(t, "")
	slow, other, flood := listenUDP(t, p.right, ":1"), listenUDP(t, p.right, ":2"), dial(t, p.left, "udp", "192.0.2.2:1")
	client := dial(t, p.left, "udp", "192.0.2.2:2")
	echoOnce(t, client, other, 1)
	batch := make([]sockets.Message, sent)
	for i := range batch {
		batch[i].Data = make([]byte, 200)
	}
	testenv.Must(t, second(flood.(*sockets.UDPConn).WriteBatch(batch)))
	echoOnce(t, client, other, 1)
	read := 0
	testenv.Eventually(t, "every datagram to be read or counted", func() bool {
		testenv.Must(t, slow.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
		n, _ := slow.ReadBatch(batch)
		read += n
		return read+int(slow.Dropped()) == sent
	})
	if counted := p.rt.DropReason("udp_reader_behind").Total(); slow.Dropped() == 0 || counted != slow.Dropped() || other.Dropped() != 0 {
		t.Errorf("the sockets lost %d and %d, and %d were counted", slow.Dropped(), other.Dropped(), counted)
	}
}

func TestAPausedPeerLosesNothing(t *testing.T) {
	p := newPair(t, ",rsize=5")
	client := dial(t, p.left, "udp", "192.0.2.2:7")
	echoOnce(t, client, listenUDP(t, p.right, ":7"), 1)
	testenv.Must(t, p.right.Close())
	const sent = 100 // more than the ring holds
	before := p.ports[0].Stats().TxPackets
	testenv.Must(t, second(client.(*sockets.UDPConn).WriteBatch(make([]sockets.Message, sent))))
	time.Sleep(500 * time.Millisecond)
	open(t, p.rt, p.ports[1], rightAddresses)
	lost := p.rt.DropReason("send_queue_full")
	testenv.Eventually(t, "every datagram to leave", func() bool { return p.ports[0].Stats().TxPackets+lost.Total() >= before+sent })
	if lost.Total() != 0 {
		t.Errorf("%d datagrams were dropped", lost.Total())
	}
}

func TestAnEchoAllocatesNothing(t *testing.T) {
	p := newPair(t, "")
	client, server := dial(t, p.left, "udp", "192.0.2.3:7"), listenUDP(t, p.right, ":7")
	data, m := make([]byte, 64), []sockets.Message{{Data: make([]byte, 64)}}
	if n := testing.AllocsPerRun(200, func() {
		if err := cmp.Or(second(client.Write(data)), second(server.ReadBatch(m)), second(server.WriteBatch(m)), second(client.Read(data))); err != nil {
			t.Fatal(err)
		}
	}); n > 0 {
		t.Errorf("an echo allocates %v times", n)
	}
}
