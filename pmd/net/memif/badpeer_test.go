package memif_test

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/memif"
	"github.com/gopmd/gopmd/pmd/net/memif/internal/wire"
)

// withServer requires that whatever misbehave does to a server leaks nothing,
// and leaves it able to serve a good client.
func withServer(t *testing.T, name string, misbehave func(*end, fakeClient)) {
	t.Run(name, func(t *testing.T) {
		h, socket := newHost(t), testenv.SocketPath(t)
		server := h.open(memif.Options{Server: true, Socket: socket})
		before := countResources(t)
		f := dialFake(t, socket)
		misbehave(server, f)
		f.close()
		server.settle(before)
		talk(server, h.open(memif.Options{Socket: socket, RingSize: 64}))
	})
}

func (f *fake) wantFarewell(reason string) {
	f.Helper()
	if got := f.farewell(); !strings.Contains(got, reason) {
		f.Fatalf("the port's reason is %q, want %q", got, reason)
	}
}

func TestClientWithBadGreeting(t *testing.T) {
	for reason, send := range map[string]func(fakeClient){
		"not 128 bytes":       func(f fakeClient) { f.sendBytes([]byte("hello")) },
		"is the peer a memif": func(f fakeClient) { f.sendBytes(make([]byte, 4096), f.event) },
		"unknown type 0":      func(f fakeClient) { f.sendBytes(make([]byte, wire.MessageSize)) },
		"in place of":         func(f fakeClient) { f.send(&wire.AddRegion{Size: 1}, f.region) },
		"version 0x100":       func(f fakeClient) { f.send(&wire.Init{Version: 0x100}) },
		"Ethernet and IP":     func(f fakeClient) { f.send(&wire.Init{Version: wire.Version, Mode: 2}) },
		"more than 1":         func(f fakeClient) { f.send(&wire.Init{Version: wire.Version}, f.event, f.event, f.region) },
	} {
		withServer(t, reason, func(_ *end, f fakeClient) {
			send(f)
			f.wantFarewell(reason)
		})
	}
}

func TestClientWithBadHandshake(t *testing.T) {
	ring := func(m wire.AddRing) func(fakeClient) {
		return func(f fakeClient) { f.shareRegion(); f.send(&m, f.event) }
	}
	region := func(m wire.AddRegion) func(fakeClient) {
		return func(f fakeClient) { f.greet(); f.send(&m, f.region) }
	}
	for reason, send := range map[string]func(fakeClient){
		"without its descriptor":   func(f fakeClient) { f.greet(); f.send(&wire.AddRegion{Size: 1}) },
		"not a memory file":        func(f fakeClient) { f.greet(); f.send(&wire.AddRegion{Size: 1}, f.event) },
		"during the handshake":     func(f fakeClient) { f.greet(); f.send(&wire.Init{}) },
		"region 1 is out of order": region(wire.AddRegion{Index: 1, Size: 1}),
		"0 bytes at offset 0":      region(wire.AddRegion{}),
		"131073 bytes":             region(wire.AddRegion{Size: fakeRegionSize + 1}),
		"18446744073709551615":     region(wire.AddRegion{Size: math.MaxUint64}),
		"past the limit of 256":    ring(wire.AddRing{Index: 256}),
		"unknown region 1":         ring(wire.AddRing{Region: 1}),
		"2^200 slots":              ring(wire.AddRing{Log2Size: 200}),
		"16384 slots at offset 0":  ring(wire.AddRing{Log2Size: 14}),
		"offset 2 is misaligned":   ring(wire.AddRing{Offset: 2}),
		"offset 4294967292":        ring(wire.AddRing{Offset: math.MaxUint32 - 3}),
		"private headers":          ring(wire.AddRing{PrivateHeaderSize: 8}),
		"ring 0 is out of order":   func(f fakeClient) { f.shareRings(); f.send(&wire.AddRing{}, f.event) },
		"cookie":                   func(f fakeClient) { f.shareRings(); f.in.Cookie++; f.send(&wire.Connect{}) },
		"took away shared memory":  func(f fakeClient) { f.shareRings(); f.truncate(0); f.send(&wire.Connect{}) },
		"sent *wire.AddRing":       func(f fakeClient) { f.connect(); f.send(&wire.AddRing{}, f.event) },
		`"two\nlines"`: func(f fakeClient) {
			f.connect()
			var m wire.Disconnect
			wire.SetText(m.Reason[:], "two\nlines")
			f.send(&m)
		},
	} {
		withServer(t, reason, func(server *end, f fakeClient) {
			send(f)
			f.wantFarewell(reason)
			server.waitDown(reason)
		})
	}
}

func (f fakeClient) truncate(size int64) { testenv.Must(f, unix.Ftruncate(f.region, size)) }

// fill publishes descriptors from slot 0 on.
func (r fakeRing) fill(index *uint16, descriptors ...wire.Descriptor) {
	for i, d := range descriptors {
		r.slots[i].Descriptor = d
	}
	publish(index, uint16(len(descriptors)))
}

// failsOn polls both queues until the link is down for that reason.
func (e *end) failsOn(reason string) (received int) {
	e.t.Helper()
	e.until("the link is down", func() bool {
		received += len(e.receive(0))
		e.offer(0, frame(0, 100))
		return !e.Link().Up
	})
	e.waitDown(reason)
	return received
}

func TestClientWithBadRing(t *testing.T) {
	type descriptor = wire.Descriptor
	good := descriptor{Length: 64, Offset: fakeBuffers}
	more := descriptor{Flags: wire.Next, Length: 64, Offset: fakeBuffers}
	outside := descriptor{Length: 64, Offset: fakeRegionSize - 63}
	sends := func(d ...descriptor) func(fakeClient) { return func(f fakeClient) { f.out.fill(&f.out.Head, d...) } }
	offers := func(d ...descriptor) func(fakeClient) { return func(f fakeClient) { f.in.fill(&f.in.Head, d...) } }
	for name, c := range map[string]struct {
		act       func(fakeClient)
		reason    string
		delivered int
	}{
		"frame past the end":     {sends(good, outside), "bad descriptor", 1},
		"frame in no region":     {sends(descriptor{Region: 1, Length: 64}), "bad descriptor", 0},
		"offset that overflows":  {sends(descriptor{Length: 64, Offset: math.MaxUint32 - 10}), "bad descriptor", 0},
		"length that overflows":  {sends(descriptor{Length: math.MaxUint32, Offset: 64}), "bad descriptor", 0},
		"bad second segment":     {sends(more, good, more, outside), "bad descriptor", 1},
		"unfinished chain":       {sends(good, more, more), "without its last descriptor", 1},
		"head too far":           {func(f fakeClient) { publish(&f.out.Head, fakeSlots+1) }, "ring index", 0},
		"head backwards":         {func(f fakeClient) { publish(&f.out.Head, math.MaxUint16) }, "ring index", 0},
		"offer past the end":     {offers(descriptor{Length: 2048, Offset: fakeRegionSize - 100}), "bad descriptor", 0},
		"bad second offer":       {offers(good, outside), "bad descriptor", 0},
		"too many offers":        {func(f fakeClient) { publish(&f.in.Head, fakeSlots+1) }, "ring index", 0},
		"rings truncated":        {func(f fakeClient) { f.truncate(0) }, "took away", 0},
		"frames truncated":       {func(f fakeClient) { f.truncate(fakeBuffers); sends(good, good)(f) }, "took away", 0},
		"chain truncated":        {func(f fakeClient) { f.truncate(fakeBuffers); sends(more, good)(f) }, "took away", 0},
		"offers truncated":       {func(f fakeClient) { f.truncate(fakeBuffers); offers(descriptor{Length: 2048, Offset: fakeBuffers})(f) }, "took away", 0},
		"small offers truncated": {func(f fakeClient) { f.truncate(fakeBuffers); offers(good, good)(f) }, "took away", 0},
	} {
		withServer(t, name, func(server *end, f fakeClient) {
			f.connect()
			waitUp(server)
			c.act(f)
			if got := server.failsOn(c.reason); got != c.delivered {
				f.Errorf("%d frames were delivered, want %d", got, c.delivered)
			}
			f.wantFarewell(c.reason)
		})
	}
}

func TestOversizedFrameIsCounted(t *testing.T) {
	withServer(t, "server", func(server *end, f fakeClient) {
		f.connect()
		waitUp(server)
		copy(f.mappings[0].Bytes[fakeBuffers:], frame(1, 64))
		f.out.fill(&f.out.Head, wire.Descriptor{Length: fakeRegionSize}, wire.Descriptor{Length: 64, Offset: fakeBuffers})
		if got := server.receive(0); len(got) != 1 || !bytes.Equal(got[0], frame(1, 64)) || server.Stats().Drops[ethdev.RxTooLong] != 1 {
			f.Errorf("received %x, and counted %+v", got, server.Stats())
		}
	})
}

func TestBadServer(t *testing.T) {
	for _, zeroCopy := range []bool{false, true} {
		for name, c := range map[string]struct {
			act    func(*fake)
			reason string
		}{
			"tail too far":     {func(f *fake) { publish(&f.out.Tail, fakeSlots+1) }, "ring index"},
			"unsent returned":  {func(f *fake) { publish(&f.in.Tail, 100) }, "ring index"},
			"frame too long":   {func(f *fake) { f.out.fill(&f.out.Tail, wire.Descriptor{Length: 1 << 30}) }, "bad descriptor"},
			"unfinished chain": {func(f *fake) { f.out.fill(&f.out.Tail, wire.Descriptor{Flags: wire.Next, Length: 64}) }, "without its last"},
			"stray message":    {func(f *fake) { f.send(&wire.Hello{}) }, "in place of"},
		} {
			t.Run(fmt.Sprintf("%s, zero-copy %t", name, zeroCopy), func(t *testing.T) {
				h, socket := newHost(t), testenv.SocketPath(t)
				l := listenFake(t, socket)
				client := h.open(memif.Options{Socket: socket, ZeroCopy: zeroCopy, SharePool: zeroCopy})
				f := acceptFake(t, l) // the client's next attempt waits in the backlog, and so keeps the reason
				f.serve()
				waitUp(client)
				client.receive(0)
				if unix.Ftruncate(f.fds[0], 0) == nil {
					t.Fatal("the client's region is not sealed")
				}
				c.act(f)
				client.failsOn(c.reason)
				f.wantFarewell(c.reason)
				testenv.Must(t, l.Close())
				talk(client, h.open(memif.Options{Server: true, Socket: socket}))
			})
		}
	}
}

func TestServerOfAnotherVersion(t *testing.T) {
	socket := testenv.SocketPath(t)
	l := listenFake(t, socket)
	client := newHost(t).open(memif.Options{Socket: socket})
	acceptFake(t, l).send(&wire.Hello{MinVersion: 0x300, MaxVersion: 0x301})
	client.waitDown("versions 0x300 to 0x301")
}

func TestSilentPeers(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for the handshake's time limit")
	}
	t.Parallel()
	const reason = "did not finish the handshake"
	h, ours, theirs := newHost(t), testenv.SocketPath(t), testenv.SocketPath(t)
	steadyServer, steadyClient := openPair(h, memif.Options{})
	server := h.open(memif.Options{Server: true, Socket: ours})
	stranger, squatter := dialFake(t, ours), dialFake(t, ours)
	squatter.shareRings()
	listenFake(t, theirs)
	client := h.open(memif.Options{Socket: theirs})

	stranger.wantFarewell(reason)
	squatter.wantFarewell(reason)
	server.waitDown(reason)
	client.waitDown(reason)
	talk(server, h.open(memif.Options{Socket: ours}))
	stream(steadyServer, steadyClient, 0, 1, 1, 64)
}

func TestCloseDoesNotWaitForSilentPeers(t *testing.T) {
	socket := testenv.SocketPath(t)
	server := newHost(t).open(memif.Options{Server: true, Socket: socket})
	stranger, squatter := dialFake(t, socket), dialFake(t, socket)
	squatter.shareRings()
	server.close()
	stranger.wantFarewell("the port was closed")
	squatter.wantFarewell("the port was closed")
}

const echoVariable = "GOPMD_TEST_MEMIF_ECHO"

// TestMain becomes a peer that echoes frames, for a test to kill.
func TestMain(m *testing.M) {
	if device := os.Getenv(echoVariable); device != "" {
		h := newHost(child{})
		e := h.lease(ethdev.Open(h.rt, device, ethdev.Config{Pool: h.pool}))
		burst := make([]mbuf.Buf, 32)
		for end := time.Now().Add(testenv.Patience); time.Now().Before(end); time.Sleep(100 * time.Microsecond) {
			e.tx[0].SendOrDrop(burst[:e.rx[0].Receive(burst)])
		}
		return
	}
	m.Run()
}

// child stands for the test in that process.
type child struct{ testing.TB }

func (child) Helper()           {}
func (child) Cleanup(func())    {}
func (child) Fatal(args ...any) { panic(fmt.Sprint(args...)) }

func TestPeerIsKilled(t *testing.T) {
	eachRole(t, func(t *testing.T, ours, theirs memif.Options) {
		role := map[bool]string{false: "client", true: "server"}[theirs.Server]
		e := newHost(t).open(ours)
		before := countResources(t)
		for range 2 { // the second server finds the first one's socket file
			cmd := exec.CommandContext(t.Context(), os.Args[0])
			cmd.Env = append(os.Environ(), fmt.Sprintf("%s=net_memif0,role=%s,zero-copy=%t,share-pool=%[3]t,socket-abstract=no,socket=%s", echoVariable, role, theirs.ZeroCopy, ours.Socket))
			cmd.Stderr = os.Stderr
			testenv.Must(t, cmd.Start())
			waitUp(e)
			e.receive(0)
			stream(e, e, 0, 200, 16, 64, 3000)
			e.offer(0, frame(0, 64))
			testenv.Must(t, cmd.Process.Kill())
			testenv.WantError(t, cmd.Wait(), "killed")
			e.waitDown("")
			e.settle(before)
		}
	})
}
