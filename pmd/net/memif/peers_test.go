package memif_test

import (
	"bytes"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/net/memif"
	"github.com/gopmd/gopmd/pmd/net/memif/internal/wire"
)

func (f *fake) sees(data []byte) bool {
	return slices.ContainsFunc(f.mappings, func(m shm.Mapping) bool { return bytes.Contains(m.Bytes, data) })
}

func TestServerSeesOnlyWhatItIsSent(t *testing.T) {
	for keys, shared := range map[string]bool{"": false, ",zero-copy=yes": false, ",zero-copy=yes,share-pool=yes": true} {
		h, socket := newHostWith(t, mbuf.PoolConfig{Size: 256}), testenv.SocketPath(t)
		listener := listenFake(t, socket)
		e := h.lease(ethdev.Open(h.rt, "net_memif0,socket-abstract=no,socket="+socket+keys, ethdev.Config{Pool: h.pool}))
		others, sent := pooltest.Noise(1, 100), frame(2, 100)
		held := pooltest.Packet(t, e.cache, others)
		for round := range 2 {
			server := acceptFake(t, listener)
			server.serve()
			waitUp(e)
			if server.sees(others) != shared || server.sees(sent) != (shared && round > 0) {
				t.Errorf("%q: server %d sees another port's packet: %t; the last server's: %t", keys, round, server.sees(others), server.sees(sent))
			}
			if !e.offer(0, sent) || !server.sees(sent) {
				t.Errorf("%q: the server does not see its own packet", keys)
			}
			server.close()
			e.waitDown("")
		}
		e.cache.Free(held)
	}
}

func TestOtherUsersClient(t *testing.T) {
	for user, allowed := range map[string]bool{"": false, "4321": true} {
		h, socket := newHost(t), "@"+testenv.SocketPath(t)
		server := h.open(memif.Options{Server: true, Socket: socket, PeerUser: user})
		var conn *net.UnixConn
		var err error
		testenv.AsUser(t, 4321, func() { conn, err = net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: socket}) })
		if _, greeted := newFake(t, conn, err).receive().(*wire.Hello); greeted != allowed {
			t.Errorf("with peer-user=%s, it was greeted: %t", user, greeted)
		} else if !allowed {
			server.waitDown("peer-user=4321")
		}
		_, err = memif.Open(h.rt, memif.Options{Server: true, Socket: socket, ID: 1, PeerUser: "any"}, ethdev.Config{Pool: h.pool})
		testenv.WantError(t, err, "differ in peer-user")
	}
}

func TestOtherUsersServerGetsNoSecret(t *testing.T) {
	socket := "@" + testenv.SocketPath(t)
	var listener *net.UnixListener
	testenv.AsUser(t, 4321, func() { listener = listenFake(t, socket) })
	newHost(t).open(memif.Options{Socket: socket, Secret: "sesame"}).waitDown("peer-user=4321")
	if got, err := io.ReadAll(acceptFake(t, listener).conn); len(got) > 0 || err != nil {
		t.Errorf("the server read %q: %v", got, err)
	}
}

func TestErrorsShowNoSecret(t *testing.T) {
	h := newHost(t)
	for _, keys := range []string{
		"role=server secret=sesame", "socket=SOCKET;secret=sesame", "id=1 Secret = sesame", "id=1.secret=sesame", "mac=2 secret=sesame",
		"secret=sesame,secret=sesame", "secret=" + strings.Repeat("sesame", 5), "secert=sesame",
	} {
		if !strings.Contains(keys, "SOCKET") {
			keys = "socket=SOCKET," + keys
		}
		_, err := ethdev.Open(h.rt, "net_memif0,"+strings.ReplaceAll(keys, "SOCKET", testenv.SocketPath(t)), ethdev.Config{Pool: h.pool})
		if err == nil || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%s: %v", keys, err)
		}
	}
}

func TestClientTriesBothLengthsOfASecret(t *testing.T) {
	socket, secret := testenv.SocketPath(t), strings.Repeat("s", 24)
	listener := listenFake(t, socket)
	newHost(t).open(memif.Options{Socket: socket, Secret: secret})
	for _, want := range []string{secret[:23], secret} {
		server := acceptFake(t, listener)
		server.send(&wire.Hello{MinVersion: wire.Version, MaxVersion: wire.Version})
		if got := wire.Text(server.receive().(*wire.Init).Secret[:]); got != want {
			t.Errorf("it sent %d bytes, want %d", len(got), len(want))
		}
		server.close()
	}
}

// govpp's client takes the highest indices for counts.
func TestHelloOffersEveryRing(t *testing.T) {
	socket := testenv.SocketPath(t)
	newHost(t).open(memif.Options{Server: true, Socket: socket})
	conn, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: socket})
	if hello := newFake(t, conn, err).receive().(*wire.Hello); hello.MaxToClient != 255 || hello.MaxToServer != 255 {
		t.Errorf("%+v", hello)
	}
}

func TestSurplusRingsShareAQueue(t *testing.T) {
	h, socket := newHost(t), testenv.SocketPath(t)
	server := h.open(memif.Options{Server: true, Socket: socket})
	connect := func() *end {
		client := h.openWith(memif.Options{Socket: socket, RingSize: 64}, ethdev.Config{Queues: 3})
		waitUp(server, client)
		return client
	}
	sendAndLeave := func(client *end) {
		for i := range 30 {
			client.offer(i%3, frame(i, 64))
		}
		client.close()
		server.waitDown("")
	}
	sendAndLeave(connect()) // never polled
	sendAndLeave(connect())
	server.until("all rings are read", func() bool { server.receive(0); return server.Stats().RxPackets == 30 })
	if s := server.Stats(); s.RxMissed != 30 {
		t.Errorf("%+v", s)
	}
	for queue := range 3 {
		server.until("the last client is let go", func() bool { return len(server.receive(0)) == 0 })
		client := connect()
		if client.offer(queue, frame(0, 64)); len(server.receive(0)) != 1 {
			t.Errorf("the first poll missed ring %d", queue)
		}
		client.close()
		server.waitDown("")
	}
	client := connect()
	server.wantWakeUps(30, func(round int) {
		pause(round)
		client.offer(round%3, frame(round, 64))
	})
}

// ipFrame returns a frame around a packet of that IP version.
func ipFrame(to packet.MAC, version byte, size int) []byte {
	data, kind := frame(size, size), packet.EtherTypeIPv4
	if version == 6 {
		kind = packet.EtherTypeIPv6
	}
	packet.Ethernet(data).Encode(packet.EthernetFields{Destination: to, Source: packet.MAC{2, 'm', 'e', 'm', 'i', 'f'}, Type: kind})[0] = version << 4
	return data
}

func TestIPMode(t *testing.T) {
	server, client := openPair(newHost(t), memif.Options{IP: true, BufferSize: 500})
	testenv.Must(t, server.SetMAC(packet.MAC{2, 0, 0, 0, 0, 1}))
	for from, to := range map[*end]*end{server: client, client: server} {
		for _, size := range []int{34, 514, 515, 9000} {
			for _, version := range []byte{4, 6} {
				from.offer(0, ipFrame(packet.MAC{}, version, size))
				if got := to.receive(0); len(got) != 1 || !bytes.Equal(got[0], ipFrame(to.Info().MAC, version, size)) {
					t.Fatalf("IPv%d of %d bytes arrived as %.40x", version, size, got)
				}
			}
		}
		if from.offer(0, frame(0, 60)); from.Stats().Drops[ethdev.TxMalformed] != 1 || len(to.receive(0)) != 0 {
			t.Errorf("a frame that is not IP: %+v", from.Stats())
		}
	}
}

func TestIPModeHasNoHeaderInTheRings(t *testing.T) {
	socket := testenv.SocketPath(t)
	e := newHost(t).open(memif.Options{Server: true, Socket: socket})
	f := dialFake(t, socket)
	f.mode = wire.ModeIP
	f.connect()
	waitUp(e)
	want, buffer := ipFrame(e.Info().MAC, 6, 114), f.mappings[0].Bytes[fakeBuffers:]
	f.in.slots[0].Descriptor = wire.Descriptor{Offset: fakeBuffers, Length: 100}
	publish(&f.in.Head, 1)
	if e.offer(0, want); f.in.slots[0].Length != 100 || !bytes.Equal(buffer[:100], want[packet.EthernetLen:]) {
		t.Fatalf("the ring has %x", buffer[:f.in.slots[0].Length])
	}
	f.out.slots[0].Descriptor = wire.Descriptor{Offset: fakeBuffers + 200, Length: 100} // not IP, nor is the empty one after it
	f.out.slots[2].Descriptor = f.in.slots[0].Descriptor
	publish(&f.out.Head, 3)
	if got := e.receive(0); len(got) != 1 || !bytes.Equal(got[0], want) || e.Stats().RxErrors != 2 {
		t.Errorf("%.40x arrived: %+v", got, e.Stats())
	}
}
