package memif_test

import (
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/internal/sys/unixsock"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/net/memif/internal/wire"
)

// Where a fake client puts things in its one region.
const (
	fakeLog2Slots  = 3
	fakeSlots      = 1 << fakeLog2Slots
	fakeToClient   = 4096
	fakeBuffers    = 64 << 10 // on a page of their own
	fakeRegionSize = 128 << 10
)

// fake is a peer that does only what the test tells it to, right or wrong.
type fake struct {
	testing.TB
	conn     *net.UnixConn
	mode     uint8
	fds      []int
	mappings []shm.Mapping
	// out carries the fake's frames, and in those of the port under test.
	out, in fakeRing
}

type fakeRing struct {
	*wire.Header
	slots []wire.Slot
}

func publish(index *uint16, value uint16) { barrier.StoreRelease16(index, value) }

func newFake(t testing.TB, conn *net.UnixConn, err error) *fake {
	t.Helper()
	testenv.Must(t, err)
	testenv.Must(t, conn.SetDeadline(time.Now().Add(testenv.Patience)))
	f := &fake{TB: t, conn: conn}
	t.Cleanup(f.close)
	return f
}

func (f *fake) close() {
	f.conn.Close()
	unixsock.CloseAll(f.fds)
	for _, m := range f.mappings {
		testenv.Must(f, m.Close())
	}
	f.fds, f.mappings = nil, nil
}

func (f *fake) send(m wire.Message, fds ...int) { f.sendBytes(wire.Encode(m), fds...) }

func (f *fake) sendBytes(data []byte, fds ...int) {
	f.Helper()
	testenv.Must(f, unixsock.Write(f.conn, data, fds...))
}

func (f *fake) receive() wire.Message {
	f.Helper()
	data := make([]byte, wire.MessageSize)
	n, fds, err := unixsock.Read(f.conn, data, 1)
	testenv.Must(f, err)
	f.fds = append(f.fds, fds...)
	m, err := wire.Decode(data[:n])
	testenv.Must(f, err)
	return m
}

// request sends a message that must be accepted.
func (f *fake) request(m wire.Message, fds ...int) {
	f.Helper()
	f.send(m, fds...)
	if refusal, ok := f.receive().(*wire.Disconnect); ok {
		f.Fatalf("%T was refused: %s", m, wire.Text(refusal.Reason[:]))
	}
}

// farewell returns the reason for which the port disconnects.
func (f *fake) farewell() string {
	f.Helper()
	for {
		if m, ok := f.receive().(*wire.Disconnect); ok {
			return wire.Text(m.Reason[:])
		}
	}
}

func (f *fake) mapRegion(fd int, size uint64) {
	m, err := shm.Map(fd, 0, size)
	testenv.Must(f, err)
	f.mappings = append(f.mappings, m)
}

func (f *fake) ringAt(offset uint64) fakeRing {
	memory := f.mappings[0].Bytes
	return fakeRing{&shm.View[wire.Header](memory, offset, 1)[0], shm.View[wire.Slot](memory, offset+wire.HeaderSize, fakeSlots)}
}

// fakeClient has an unsealed region and an eventfd, and has read the Hello.
type fakeClient struct {
	*fake
	region, event int
}

func dialFake(t testing.TB, socket string) fakeClient {
	t.Helper()
	conn, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: socket})
	f := newFake(t, conn, err)
	region, err := unix.MemfdCreate("fake", unix.MFD_CLOEXEC)
	testenv.Must(t, err)
	event, err := eventfd.New()
	testenv.Must(t, err)
	f.fds = []int{region, int(event)}
	testenv.Must(t, unix.Ftruncate(region, fakeRegionSize))
	f.mapRegion(region, fakeRegionSize)
	f.out, f.in = f.ringAt(0), f.ringAt(fakeToClient)
	f.out.Cookie, f.in.Cookie = wire.Cookie, wire.Cookie
	f.receive()
	return fakeClient{f, region, int(event)}
}

// The steps of a client's handshake. Each does those before it.

func (f fakeClient) greet() { f.request(&wire.Init{Version: wire.Version, Mode: f.mode}) }

func (f fakeClient) shareRegion() {
	f.greet()
	f.request(&wire.AddRegion{Size: fakeRegionSize}, f.region)
}

func (f fakeClient) shareRings() {
	f.shareRegion()
	f.request(&wire.AddRing{Flags: wire.RingToServer, Log2Size: fakeLog2Slots}, f.event)
	f.request(&wire.AddRing{Offset: fakeToClient, Log2Size: fakeLog2Slots}, f.event)
}

func (f fakeClient) connect() {
	f.shareRings()
	f.request(&wire.Connect{})
}

// acceptFake takes one client of a listener.
func acceptFake(t testing.TB, l *net.UnixListener) *fake {
	t.Helper()
	testenv.Must(t, l.SetDeadline(time.Now().Add(testenv.Patience)))
	conn, err := l.AcceptUnix()
	return newFake(t, conn, err)
}

func listenFake(t testing.TB, socket string) *net.UnixListener {
	l, err := unixsock.Listen("unixpacket", socket)
	testenv.Must(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

// serve does a server's whole handshake.
func (f *fake) serve() {
	f.send(&wire.Hello{MinVersion: wire.Version, MaxVersion: wire.Version, MaxRegion: 1, MaxLog2RingSize: fakeLog2Slots})
	for {
		switch m := f.receive().(type) {
		case *wire.AddRegion:
			f.mapRegion(f.fds[len(f.fds)-1], m.Size)
		case *wire.AddRing:
			if m.Flags&wire.RingToServer != 0 {
				f.in = f.ringAt(uint64(m.Offset))
			} else {
				f.out = f.ringAt(uint64(m.Offset))
			}
		case *wire.Connect:
			f.send(&wire.Connected{})
			return
		}
		f.send(&wire.Ack{})
	}
}
