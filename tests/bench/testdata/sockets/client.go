package main

import (
	"bytes"
	"encoding/json"
	"log"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gopmd/gopmd/internal/testing/netlab"
)

const connections, warmUp = 64, 100 * time.Millisecond

// measure prints thousands of requests a second for the first three loads, and then Gbit/s.
func measure(window time.Duration) {
	for attempt := 0; ; attempt++ { // the server may be starting
		c, err := dial("tcp4", netlab.RightIPv4+httpPort)
		if err == nil || attempt == 100 {
			must(c, err).Close()
			break
		}
		time.Sleep(warmUp)
	}
	must(0, json.NewEncoder(os.Stdout).Encode([]float64{
		rate(window, "udp4", echoPort, 1, ask) / 1e3,
		rate(window, "udp4", batchPort, 1, ask) / 1e3,
		rate(window, "tcp4", httpPort, connections, get) / 1e3,
		rate(window, "tcp4", sourcePort, 1, stream(net.Conn.Read)) * 8 / 1e9,
		rate(window, "tcp4", sinkPort, 1, stream(net.Conn.Write)) * 8 / 1e9,
	}))
}

// A load counts what it does until a call fails.
type load func(c net.Conn, count *atomic.Int64) error

func rate(window time.Duration, network, port string, clients int, work load) float64 {
	var count atomic.Int64
	var ending atomic.Bool
	var running sync.WaitGroup
	defer running.Wait()
	for range clients {
		c := must(dial(network, netlab.RightIPv4+port))
		defer c.Close()
		running.Go(func() {
			if err := work(c, &count); !ending.Load() {
				log.Fatal(err)
			}
		})
	}
	defer ending.Store(true)
	time.Sleep(warmUp)
	began, before := time.Now(), count.Load()
	time.Sleep(window)
	return float64(count.Load()-before) / time.Since(began).Seconds()
}

// ask keeps two batches of datagrams under way.
func ask(c net.Conn, count *atomic.Int64) error {
	b := newBatcher(c.(net.PacketConn))
	must(b.write(batch))
	for n := batch; ; count.Add(int64(n)) {
		_, err := b.write(n)
		if err == nil {
			n, err = b.read()
		}
		if err != nil {
			return err
		}
	}
}

// get is lighter than net/http's client, so that the server sets the rate.
func get(c net.Conn, count *atomic.Int64) error {
	request, answer := []byte("GET / HTTP/1.1\r\nHost: example.com\r\n\r\n"), make([]byte, 1024)
	for ; ; count.Add(1) {
		_, err := c.Write(request)
		for have, n := 0, 0; err == nil && !bytes.HasSuffix(answer[:have], []byte(greeting)); have += n {
			n, err = c.Read(answer[have:])
		}
		if err != nil {
			return err
		}
	}
}

func stream(move func(net.Conn, []byte) (int, error)) load {
	return func(c net.Conn, count *atomic.Int64) error {
		for chunk := make([]byte, chunkLen); ; {
			n, err := move(c, chunk)
			if count.Add(int64(n)); err != nil {
				return err
			}
		}
	}
}
