package memif_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testpmd"
	"github.com/gopmd/gopmd/pmd/net/memif"
)

// runEcho starts a testpmd that sends back what it receives, on the same queue.
func runEcho(h host, ours memif.Options, keys string, queues int) *testpmd.Process {
	role, abstract := "server", "no"
	if ours.Server {
		role = "client"
	}
	socket, isAbstract := strings.CutPrefix(ours.Socket, "@")
	if isAbstract {
		abstract = "yes"
	}
	return testpmd.Run(h, testpmd.Options{
		CPU:  h.rt.Config().CPUs[h.rt.Workers()-1],
		Huge: strings.Contains(keys, "zero-copy"),
		EAL:  []string{"--vdev", fmt.Sprintf("net_memif0,role=%s,socket=%s,socket-abstract=%s%s", role, socket, abstract, keys)},
		Args: []string{"--forward-mode=io", "--port-topology=loop", fmt.Sprint("--rxq=", queues), fmt.Sprint("--txq=", queues)},
	})
}

func TestWithDPDK(t *testing.T) {
	if testing.Short() {
		t.Skip("starts testpmd several times")
	}
	t.Parallel()
	const secret = "twenty-four-bytes-sesame" // of which DPDK keeps 23
	for name, c := range map[string]struct {
		ours     memif.Options
		keys     string // DPDK's
		abstract bool
		queues   int
	}{
		"Server":                 {memif.Options{Server: true}, "", false, 1},
		"ServerWithOddSizes":     {memif.Options{Server: true, ID: 7, Secret: secret}, ",id=7,secret=" + secret + ",rsize=12,bsize=300", true, 2},
		"ServerOfZeroCopyClient": {memif.Options{Server: true}, ",zero-copy=yes", false, 2},
		"Client":                 {memif.Options{}, "", true, 1},
		"ClientWithOddSizes":     {memif.Options{ID: 7, Secret: secret, RingSize: 4096, BufferSize: 300}, ",id=7,secret=" + secret, false, 2},
		"ZeroCopyClient":         {memif.Options{ZeroCopy: true, SharePool: true}, "", false, 2},
	} {
		t.Run(name, func(t *testing.T) {
			if c.ours.Socket = testenv.SocketPath(t); c.abstract {
				c.ours.Socket = "@" + c.ours.Socket
			}
			h := newHost(t)
			e := h.openWith(c.ours, ethdev.Config{Queues: c.queues})
			peer := runEcho(h, c.ours, c.keys, c.queues)
			waitUp(e)
			for queue := range c.queues {
				e.receive(queue)
				// The windows fit the ring, as testpmd drops what it cannot send.
				stream(e, e, queue, 5000, 256, 60, 64, 65, 127, 1514)
				stream(e, e, queue, 300, 32, 9000, 2047, 2048, 2049, 4096, 14)
			}
			if s := e.Stats(); s.RxPackets != s.TxPackets || s.RxBytes != s.TxBytes || len(s.Drops) != 0 {
				t.Errorf("the counters are %+v", s)
			}
			peer.Kill()
			e.waitDown("")
		})
	}
}

func TestDPDKComesBack(t *testing.T) {
	if testing.Short() {
		t.Skip("starts testpmd several times")
	}
	t.Parallel()
	for _, server := range []bool{true, false} {
		h, ours := newHost(t), memif.Options{Server: server, Socket: "@" + testenv.SocketPath(t)}
		e := h.open(ours)
		for _, leave := range []func(*testpmd.Process){(*testpmd.Process).Kill, (*testpmd.Process).Stop} {
			peer := runEcho(h, ours, "", 1)
			waitUp(e)
			stream(e, e, 0, 500, 256, 64, 1514)
			leave(peer)
			e.waitDown("")
		}
	}
}

// TestDPDKWakesASleeper sends to testpmd through one port, and sleeps on another
// for the frame to come back.
func TestDPDKWakesASleeper(t *testing.T) {
	if testing.Short() {
		t.Skip("starts testpmd")
	}
	t.Parallel()
	h, toServer, toClient := newHost(t), testenv.SocketPath(t), testenv.SocketPath(t)
	server, client := h.open(memif.Options{Server: true, Socket: toServer}), h.open(memif.Options{Socket: toClient})
	testpmd.Run(t, testpmd.Options{CPU: h.rt.Config().CPUs[0], EAL: []string{
		"--vdev", "net_memif0,role=client,socket-abstract=no,socket=" + toServer,
		"--vdev", "net_memif1,role=server,socket-abstract=no,socket=" + toClient,
	}})
	waitUp(server, client)
	for from, to := range map[*end]*end{server: client, client: server} {
		to.wantWakeUps(100, func(round int) {
			pause(round)
			from.until("testpmd takes a frame", func() bool { return from.offer(0, frame(round, 64)) })
		})
	}
}
