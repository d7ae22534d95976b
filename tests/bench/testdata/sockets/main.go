// Sockets is both ends of the benchmarks of package sockets. The same code runs on a device, or
// on Linux's stack.
package main

import (
	"context"
	"flag"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/signal"

	"golang.org/x/net/ipv4"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/ip/sockets"
	_ "github.com/gopmd/gopmd/pmd/net/afpacket"
	_ "github.com/gopmd/gopmd/pmd/net/memif"
)

const (
	echoPort, batchPort, httpPort, sourcePort, sinkPort = ":7", ":8", ":80", ":81", ":82"

	batch, datagramLen, chunkLen = 64, 64, 128 << 10
)

var listen, listenPacket, dial = net.Listen, net.ListenPacket, net.Dial

func main() {
	device := flag.String("vdev", "", "the device, in place of Linux's stack")
	window := flag.Duration("client", 0, "be the client, and count each load for this long")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if *device != "" {
		address := netlab.RightIPv4
		if *window > 0 {
			address = netlab.LeftIPv4
		}
		rt := must(eal.Init(eal.Config{}))
		port := must(ethdev.Open(rt, *device, ethdev.Config{MTU: 1500, ExtraBuffers: host.ExtraBuffers}))
		stack := must(sockets.Open(rt, sockets.Config{Port: port, Addresses: []netip.Prefix{netip.MustParsePrefix(address + "/24")}}))
		listen, listenPacket, dial = stack.Listen, stack.ListenPacket, stack.Dial
	}
	if *window > 0 {
		measure(*window)
		return
	}
	serve()
	<-ctx.Done()
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func serve() {
	plain, batched := must(listenPacket("udp4", echoPort)), newBatcher(must(listenPacket("udp4", batchPort)))
	go func() {
		for data := make([]byte, 2048); ; {
			n, from, err := plain.ReadFrom(data)
			must(plain.WriteTo(data[:must(n, err)], from))
		}
	}()
	go func() {
		for {
			must(batched.write(must(batched.read())))
		}
	}()
	go serveEach(must(listen("tcp4", sourcePort)), net.Conn.Write)
	go serveEach(must(listen("tcp4", sinkPort)), net.Conn.Read)
	go http.Serve(must(listen("tcp4", httpPort)), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		io.WriteString(w, greeting)
	}))
}

const greeting = "Hello, world!\n"

func serveEach(l net.Listener, move func(net.Conn, []byte) (int, error)) {
	for chunk := make([]byte, chunkLen); ; {
		c := must(l.Accept())
		for err := error(nil); err == nil; {
			_, err = move(c, chunk)
		}
		c.Close()
	}
}

// A batcher writes the first datagrams of the batch that it has read. On Linux, it uses recvmmsg and sendmmsg.
type batcher struct {
	read  func() (int, error)
	write func(n int) (int, error)
}

func newBatcher(c net.PacketConn) batcher {
	dialled := c.(net.Conn).RemoteAddr() != nil
	if ours, ok := c.(*sockets.UDPConn); ok {
		messages := make([]sockets.Message, batch)
		for i := range messages {
			messages[i].Data = make([]byte, datagramLen)
		}
		return batcher{func() (int, error) { return ours.ReadBatch(messages) }, func(n int) (int, error) {
			for i := 0; dialled && i < n; i++ {
				messages[i].Remote = netip.AddrPort{}
			}
			return ours.WriteBatch(messages[:n])
		}}
	}
	linux, messages := ipv4.NewPacketConn(c), make([]ipv4.Message, batch)
	for i := range messages {
		messages[i].Buffers = [][]byte{make([]byte, datagramLen)}
	}
	return batcher{func() (int, error) { return linux.ReadBatch(messages, 0) }, func(n int) (int, error) {
		for i := 0; dialled && i < n; i++ {
			messages[i].Addr = nil
		}
		return linux.WriteBatch(messages[:n], 0)
	}}
}
