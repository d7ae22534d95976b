package virtio_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	wire "github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/proto/vhostuser"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/unixsock"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testpmd"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/vhost"
	"github.com/gopmd/gopmd/pmd/net/virtio"
)

func openDevice(t testing.TB, args string, queues int) *end {
	rt := porttest.Runtime(t)
	port, err := ethdev.Open(rt, args, ethdev.Config{Pool: newPool(t, rt, mbuf.PoolConfig{}), Queues: queues})
	testenv.Must(t, err)
	return lease(t, port)
}

// flood fills a queue with frames that stream skips.
func (e *end) flood(queue int) {
	for range 300 {
		e.offer(queue, frame(stranger, 0, 64))
	}
}

func TestBackEndRestarts(t *testing.T) {
	for _, server := range []bool{false, true} {
		path, rt := testenv.SocketPath(t), porttest.Runtime(t)
		port, err := virtio.OpenUser(rt, virtio.UserOptions{Socket: path, Server: server, Rings: virtio.Rings{Packed: server}},
			ethdev.Config{Pool: newPool(t, rt, mbuf.PoolConfig{}), Queues: 2})
		testenv.Must(t, err)
		front := lease(t, port)
		front.awaitDown("waiting for a back end")
		for round := range 3 {
			t.Run(fmt.Sprint("server=", server), func(t *testing.T) {
				port, err := vhost.Open(rt, vhost.Options{Socket: path, Client: server}, ethdev.Config{Pool: newPool(t, rt, mbuf.PoolConfig{}), Queues: 2})
				testenv.Must(t, err)
				back := lease(t, port)
				front.awaitUp()
				back.awaitUp()
				for queue := range 2 {
					stream(front, back, queue, 1+100*round, 100)
					stream(back, front, queue, 1+100*round, 100)
					front.flood(queue)
					back.flood(queue)
				}
			})
			testenv.Eventually(t, "the link goes down", func() bool { return !front.Link().Up })
		}
	}
}

func TestFewerReceiveQueuesThanTheBackEndUses(t *testing.T) {
	path, rt := testenv.SocketPath(t), porttest.Runtime(t)
	back := openDevice(t, "net_vhost0,iface="+path, 3)
	port, err := virtio.OpenUser(rt, virtio.UserOptions{Socket: path, Rings: virtio.Rings{Size: 16}}, ethdev.Config{RxQueues: 1, TxQueues: 3})
	testenv.Must(t, err)
	front := lease(t, port)
	front.awaitUp()
	back.awaitUp()
	front.expectEveryPair(back)

	// A Sleeper that is not woken looks again after a second, so no round would be prompt.
	sleeper, err := ethdev.NewSleeper(t.Context(), front.rx[0])
	testenv.Must(t, err)
	defer sleeper.Close()
	testenv.Eventually(t, "the last ring wakes the queue", func() bool {
		start, sent := time.Now(), make(chan bool)
		time.AfterFunc(50*time.Millisecond, func() { sent <- back.offer(2, frame(broadcast, 0, 60)) })
		for len(front.receive(0)) == 0 && time.Since(start) < time.Second {
			sleeper.Polled(0)
		}
		return <-sent && time.Since(start) < time.Second/2
	})
}

func TestFramesOfABackEndNeverPolledAreCounted(t *testing.T) {
	for _, keys := range []string{"", ",packed_vq=1", ",share-pool=1"} {
		path := testenv.SocketPath(t)
		front := openDevice(t, "net_virtio_user0,path="+path+keys, 1)
		first := openDevice(t, "net_vhost0,iface="+path, 1)
		front.awaitUp()
		for _, size := range []int{64, 5000, 64} {
			testenv.Eventually(t, "a frame is taken", func() bool { return first.offer(0, frame(stranger, 0, size)) })
		}
		testenv.Must(t, first.Close())
		front.awaitDown("back end")
		second := openDevice(t, "net_vhost0,iface="+path, 1)
		front.awaitUp()
		second.awaitUp()
		stream(second, front, 0, 1, 10)
		if s := front.Stats(); s.RxMissed != 3 || s.RxPackets != 10 {
			t.Errorf("the counters are %+v", s)
		}
	}
}

// fakeBackEnd answers one front end, without protocol features, and passes on
// the files that it is sent as memory.
func fakeBackEnd(t *testing.T, path string, features wire.Features) (files chan *os.File, hangUp func()) {
	files = make(chan *os.File, vhostuser.MaxRegions)
	listener, err := unixsock.Listen("unix", path)
	testenv.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		conn, err := listener.AcceptUnix()
		if err == nil {
			context.AfterFunc(ctx, func() { conn.Close() })
		}
		for err == nil {
			var m vhostuser.Message
			m, err = vhostuser.Read(conn)
			for _, fd := range m.FDs {
				if file := os.NewFile(uintptr(fd), ""); m.Request == vhostuser.SetMemTable {
					files <- file
				} else {
					file.Close()
				}
			}
			if m.Request == vhostuser.GetFeatures || m.Request == vhostuser.GetVringBase {
				reply := vhostuser.U64(m.Request, uint64(features))
				reply.Flags = vhostuser.FlagReply
				err = vhostuser.Write(conn, reply)
			}
		}
	}()
	hangUp = func() { listener.Close(); cancel() }
	t.Cleanup(hangUp)
	return files, hangUp
}

// idleBackEnd serves no ring, and passes on each that starts.
type idleBackEnd chan vhostuser.Ring

func (b idleBackEnd) Start(r vhostuser.Ring) error {
	// The server closes its own descriptor when it drops the front end.
	kick, err := unix.Dup(int(r.Kick))
	r.Kick = eventfd.FD(kick)
	b <- r
	return err
}
func (idleBackEnd) Stop(int) uint16 { return 0 }
func (idleBackEnd) Link(error)      {}

func TestFullEventFDHoldsNoWorker(t *testing.T) {
	for name, call := range map[string]func(*end, eventfd.FD){
		"send": func(e *end, _ eventfd.FD) { e.offer(0, frame(stranger, 0, 64)) },
		// This stands for a queue that looked just before the counter was filled.
		"race": func(_ *end, kick eventfd.FD) { kick.Signal() },
	} {
		t.Run(name, func(t *testing.T) {
			path, rings := testenv.SocketPath(t), make(idleBackEnd, 2)
			server, err := vhostuser.Serve(vhostuser.Config{Path: path, Client: true, Features: wire.Version1, Pairs: 1}, rings)
			testenv.Must(t, err)
			defer server.Close()
			e := openDevice(t, "net_virtio_user0,server=1,path="+path, 1)
			e.awaitUp()
			testenv.Must(t, os.Remove(path)) // so that the link stays down
			for _, r := range [2]vhostuser.Ring{<-rings, <-rings} {
				defer r.Kick.Close()
				if r.Index == wire.NetTxRing(0) {
					porttest.WhileJammed(t, r.Kick, func() { call(e, r.Kick) })
				}
			}
			e.awaitDown("filled the counter")
		})
	}
}

func TestLegacyBackEndIsRefused(t *testing.T) {
	path := testenv.SocketPath(t)
	fakeBackEnd(t, path, wire.NetMergeable)
	openDevice(t, "net_virtio_user0,path="+path, 1).awaitDown("only legacy virtio")
}

// startDPDK runs a back end that sends every frame back.
func startDPDK(t *testing.T, keys string) *testpmd.Process {
	return testpmd.Run(t, testpmd.Options{
		EAL:  []string{"--vdev", "net_vhost0,queues=2," + keys},
		Args: []string{"--forward-mode=io", "--port-topology=loop", "--rxq=2", "--txq=2"},
	})
}

// echoes waits until DPDK has started its queues, which drop frames before that, and then streams.
func (e *end) echoes(first int) {
	e.awaitUp()
	for queue := range e.rx {
		testenv.Eventually(e.t, "DPDK forwards", func() bool {
			e.offer(queue, frame(stranger, 0, 64))
			return len(e.receive(queue)) > 0
		})
		stream(e, e, queue, first, 700)
	}
}

// echoesUncut requires that DPDK reads a packet's offloads, and writes them back.
func (e *end) echoesUncut() {
	const tcpAt, checksumAt, size = packet.EthernetLen + packet.IPv4Len, 16, 1000
	data := frame(stranger, 0, 9000)
	packet.Ethernet(data).Encode(packet.EthernetFields{Destination: stranger, Type: packet.EtherTypeIPv4})
	packet.IPv4(data[packet.EthernetLen:]).Encode(packet.IPv4Fields{Source: source, Destination: destination, Protocol: packet.ProtocolTCP, TTL: 64})
	packet.TCP(data[tcpAt:]).Encode(packet.TCPFields{SourcePort: 9, DestinationPort: 9, Flags: packet.TCPAck})
	burst := []mbuf.Buf{pooltest.Packet(e.t, e.cache, data)}
	burst[0].SetUnfinishedChecksum(tcpAt, checksumAt)
	burst[0].SetSegmentSize(size)
	testenv.Eventually(e.t, "the packet leaves", func() bool { return e.tx[0].Send(burst) == 1 })
	testenv.Eventually(e.t, "the packet returns", func() bool { return e.rx[0].Receive(burst) == 1 })
	defer e.cache.Free(burst...)
	copy(data[tcpAt+checksumAt:][:2], burst[0].Bytes()[tcpAt+checksumAt:]) // DPDK's port fills that field in
	start, offset, _ := burst[0].UnfinishedChecksum()
	if got := burst[0].SegmentSize(); start != tcpAt || offset != checksumAt || got != size || !bytes.Equal(pooltest.Bytes(burst[0]), data) {
		e.t.Fatalf("%d bytes came back, with the checksum at %d+%d and segments of %d", burst[0].Len(), start, offset, got)
	}
}

// victimSocket, in the environment, makes the test a front end that is to be killed.
const victimSocket = "GOPMD_VIRTIO_VICTIM"

func killFrontEnd(t *testing.T, path string) {
	victim := exec.Command(os.Args[0], "-test.run=^TestAgainstDPDK$")
	victim.Env = append(os.Environ(), victimSocket+"="+path)
	output, err := victim.StdoutPipe()
	testenv.Must(t, err)
	testenv.Must(t, victim.Start())
	line, _ := bufio.NewReader(output).ReadString('\n')
	testenv.Must(t, victim.Process.Kill())
	if err := victim.Wait(); line != "echoed\n" {
		t.Fatalf("the first front end said %q: %v", line, err)
	}
}

// Each front end leaves under traffic, and the next finds the same back end.
func TestAgainstDPDK(t *testing.T) {
	if path := os.Getenv(victimSocket); path != "" {
		e := openDevice(t, "net_virtio_user0,path="+path, 2)
		e.echoes(1)
		fmt.Println("echoed")
		testenv.Eventually(t, "it is killed", func() bool { e.flood(0); e.receive(0); return false })
		return
	}
	path := testenv.SocketPath(t)
	startDPDK(t, "tso=1,legacy-ol-flags=1,iface="+path) // those flags pass offloads from receiving to sending
	killFrontEnd(t, path)
	for _, keys := range []string{"cq=1", "share-pool=1", "packed_vq=1", "in_order=0,offloads=0", "packed_vq=1,in_order=0,queue_size=512"} {
		t.Run(keys, func(t *testing.T) {
			e := openDevice(t, "net_virtio_user0,queues=2,path="+path+","+keys, 2)
			if e.echoes(1); !strings.Contains(keys, "offloads=0") {
				e.echoesUncut()
			}
			e.flood(0)
		})
	}
}

func TestDPDKIsKilled(t *testing.T) {
	path := testenv.SocketPath(t)
	e := openDevice(t, "net_virtio_user0,server=1,path="+path, 2)
	for round := range 2 {
		dpdk := startDPDK(t, "client=1,iface="+path)
		e.echoes(1 + 1000*round)
		e.flood(0)
		dpdk.Kill()
		e.awaitDown("went away")
	}
}
