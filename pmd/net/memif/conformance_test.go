package memif_test

import (
	"fmt"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/memif"
)

func TestConformance(t *testing.T) {
	for name, client := range map[string]memif.Options{
		"Copy":         {RingSize: 256},
		"ZeroCopy":     {ZeroCopy: true, SharePool: true},
		"SmallBuffers": {BufferSize: 33},
		"SmallRing":    {RingSize: 16, ZeroCopy: true, SharePool: true}, // the least that the suite's bursts fit
	} {
		t.Run(name, func(t *testing.T) {
			client.Socket = testenv.SocketPath(t)
			ethdevtest.Run(t, ethdevtest.Harness{Queues: 3, Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
				a, err := memif.Open(rt, memif.Options{Server: true, Socket: client.Socket}, config)
				testenv.Must(t, err)
				b, err = memif.Open(rt, client, config)
				testenv.Must(t, err)
				return a, b
			}})
		})
	}
}

func openPair(h host, client memif.Options) (s, c *end) {
	client.Socket = "@" + testenv.SocketPath(h)
	s, c = h.open(memif.Options{Server: true, Socket: client.Socket}), h.open(client)
	waitUp(s, c)
	return s, c
}

func TestRingAndBufferSizes(t *testing.T) {
	for _, c := range []struct {
		client  memif.Options
		longest int
	}{
		{memif.Options{RingSize: 2}, 4096},
		{memif.Options{RingSize: 2, BufferSize: 65535}, 65535},
		{memif.Options{RingSize: 2, ZeroCopy: true, SharePool: true}, 512},
		{memif.Options{RingSize: 8, BufferSize: 65}, 520},
		{memif.Options{RingSize: 128, BufferSize: 1}, 128},
		{memif.Options{RingSize: 16384, BufferSize: 64}, 9000},
		{memif.Options{RingSize: 16384, ZeroCopy: true, SharePool: true}, 9000},
	} {
		t.Run(fmt.Sprintf("%d slots of %d, zero-copy %t", c.client.RingSize, c.client.BufferSize, c.client.ZeroCopy), func(t *testing.T) {
			server, client := openPair(newHostWith(t, mbuf.PoolConfig{Size: 4*c.client.RingSize + 1024, DataRoom: 256}), c.client)
			count := min(2000, 2<<20/c.longest)
			if c.client.RingSize == 16384 {
				count = 9000 // fills the ring, and wraps its index
			}
			for _, sizes := range [][]int{{14, c.longest, 64, c.longest / 2, c.longest/2 + 1}, {64}} {
				stream(server, client, 0, count, count, sizes...)
				stream(client, server, 0, count, count, sizes...)
			}
		})
	}
}

func TestFrameLargerThanRingIsDropped(t *testing.T) {
	for _, zeroCopy := range []bool{false, true} {
		server, client := openPair(newHost(t), memif.Options{RingSize: 2, ZeroCopy: zeroCopy, SharePool: zeroCopy})
		client.receive(0)
		for _, e := range []*end{server, client} {
			if !e.offer(0, frame(0, 4097)) || e.Stats().Drops[ethdev.TxTooLong] != 1 || e.Stats().TxPackets != 0 {
				t.Errorf("%s, zero-copy %t: %+v", e.Name(), zeroCopy, e.Stats())
			}
		}
		talk(server, client)
	}
}

func TestUnequalQueueCounts(t *testing.T) {
	for _, c := range []struct {
		server, client     ethdev.Config
		toServer, toClient int
	}{
		{ethdev.Config{Queues: 3}, ethdev.Config{Queues: 1}, 1, 1},
		{ethdev.Config{Queues: 2}, ethdev.Config{Queues: 3}, 3, 2},
		{ethdev.Config{RxQueues: 3, TxQueues: 1}, ethdev.Config{RxQueues: 1, TxQueues: 3}, 3, 1},
		{ethdev.Config{RxQueues: 1, TxQueues: 3}, ethdev.Config{RxQueues: 2, TxQueues: 2}, 2, 2},
	} {
		h, socket := newHost(t), testenv.SocketPath(t)
		server := h.openWith(memif.Options{Server: true, Socket: socket}, c.server)
		client := h.openWith(memif.Options{Socket: socket, RingSize: 64}, c.client)
		waitUp(server, client)
		direction := func(from, to *end, joined int) {
			for queue, tx := range from.tx {
				if queue < joined {
					stream(from, to, queue, 200, 200, 64, 3000)
					continue
				}
				b, _ := from.cache.Alloc()
				b.Append(64)
				if tx.SendOrDrop([]mbuf.Buf{b}); from.QueueStats(queue).Drops[ethdev.TxLinkDown] != 1 {
					t.Errorf("%+v: queue %d has no peer, and counts %+v", c, queue, from.QueueStats(queue))
				}
			}
		}
		direction(client, server, c.toServer)
		direction(server, client, c.toClient)
	}
}
