package vhostuser

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

const (
	offered  = virtio.Version1 | virtio.RingPacked | FeatureLogAll
	fileLen  = 1 << 16
	guestAt  = 0x100000
	userAt   = 0x7f0000
	fileName = "vhostuser-test"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// recorder is a Handler whose rings each move by one while they run.
type recorder struct {
	mu      sync.Mutex
	running map[int]Ring
	down    error
}

func newRecorder() *recorder { return &recorder{running: map[int]Ring{}} }

func (h *recorder) Start(r Ring) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, twice := h.running[r.Index]; twice {
		panic("a running ring was started")
	}
	h.running[r.Index] = r
	return nil
}

func (h *recorder) Stop(index int) uint16 {
	h.mu.Lock()
	defer h.mu.Unlock()
	defer delete(h.running, index)
	r := h.running[index]
	r.Desc[0]++ // it must have been running, and still be mapped
	return r.Base + 1
}

func (h *recorder) Link(down error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.down = down
}

func (h *recorder) ring(index int) (Ring, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	r, running := h.running[index]
	return r, running
}

func (h *recorder) awaitLink(t *testing.T, text string) {
	t.Helper()
	testenv.Eventually(t, "a link that says "+text, func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		return strings.Contains(fmt.Sprint(h.down), text)
	})
}

func memoryFile(t testing.TB) int {
	fd := must(unix.MemfdCreate(fileName, unix.MFD_CLOEXEC))
	t.Cleanup(func() { unix.Close(fd) })
	if err := unix.Ftruncate(fd, fileLen); err != nil {
		t.Fatal(err)
	}
	return fd
}

// bringUp returns the requests that start a pair of rings.
func bringUp(file int) []Message {
	requests := []Message{
		{Request: SetOwner},
		U64(SetProtocolFeatures, uint64(ProtocolReplyAck|ProtocolLog|ProtocolStatus)),
		U64(SetFeatures, uint64(virtio.Version1|FeatureProtocol)),
		U64(SetMTU, 1400),
		MemTable([]MemRegion{{guestAt, fileLen, userAt, 0}}, []int{file}),
	}
	for i := range uint32(2) {
		requests = append(requests, New(SetVringNum, VringState{i, 8}), New(SetVringBase, VringState{i, 5}),
			New(SetVringAddr, VringAddr{Index: i, Desc: userAt, Avail: userAt + 256, Used: userAt + 512}),
			VringFile(SetVringCall, int(i), -1), VringFile(SetVringKick, int(i), file), New(SetVringEnable, VringState{i, 1}))
	}
	return requests
}

func socketPath(t *testing.T) string {
	dir := must(os.MkdirTemp("", "vu"))
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "s")
}

func serve(t *testing.T, path string, client bool) (*Server, *recorder) {
	h := newRecorder()
	s := must(Serve(Config{Path: path, Client: client, Features: offered, Pairs: 2}, h))
	t.Cleanup(func() { s.Close() })
	return s, h
}

func dial(t *testing.T, path string) *net.UnixConn {
	conn := must(net.DialUnix("unix", nil, &net.UnixAddr{Name: path}))
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(testenv.Patience))
	return conn
}

// ask returns the number that answers the last request; the others must succeed.
func ask(t *testing.T, conn *net.UnixConn, requests ...Message) (answer uint64) {
	t.Helper()
	for _, m := range requests {
		if answer != 0 {
			t.Fatalf("the request before %v failed", m.Request)
		}
		m.Flags = FlagNeedReply
		answer = must(Decode[uint64](must(Call(conn, m))))
	}
	return answer
}

func TestLifeOfARing(t *testing.T) {
	path, file := socketPath(t), memoryFile(t)
	_, h := serve(t, path, false)
	conn, requests := dial(t, path), bringUp(file)
	if ask(t, conn, Message{Request: GetFeatures}) != uint64(offered|FeatureProtocol) || ask(t, conn, Message{Request: GetQueueNum}) != 2 {
		t.Error("wrong features or queues")
	}
	ask(t, conn, requests[:len(requests)-1]...)
	if _, running := h.ring(1); running {
		t.Error("a ring runs before it is enabled")
	}
	ask(t, conn, requests[len(requests)-1])
	h.awaitLink(t, "<nil>")
	r, _ := h.ring(1)
	if _, guest := r.Memory.Area(r.Addr.Used, 4); !r.First || r.Base != 5 || r.MTU != 1400 || r.Call != -1 || r.Log != nil ||
		len(r.Desc) != 128 || len(r.Driver) != 22 || len(r.Device) != 70 || guest != guestAt+512 {
		t.Fatalf("ring: %v %v %v", r.First, r.Base, r.Addr)
	}

	if reply := must(Call(conn, New(SetLogBase, LogArea{Size: 64, Offset: 4096}, file))); len(reply.Payload) != 0 {
		t.Errorf("the log's reply has a payload: %x", reply.Payload)
	}
	ask(t, conn, U64(SetFeatures, uint64(virtio.Version1|FeatureProtocol|FeatureLogAll)))
	if r, _ = h.ring(1); r.First || r.Base != 7 || len(r.Log) != 64 {
		t.Fatalf("after two restarts: first %t, base %d, log of %d", r.First, r.Base, len(r.Log))
	}

	r.Fail(errors.New("naughty"))
	h.awaitLink(t, "naughty")
	ask(t, conn, U64(SetStatus, uint64(virtio.StatusDriverOK)), requests[4])
	if _, running := h.ring(0); running || ask(t, conn, Message{Request: GetStatus}) != uint64(virtio.StatusDriverOK|virtio.StatusNeedsReset) {
		t.Error("the failure did not stop the device")
	}
	ask(t, conn, U64(SetStatus, 0))
	if state := must(Decode[VringState](must(Call(conn, New(GetVringBase, VringState{Index: 1}))))); state != (VringState{1, 8}) {
		t.Errorf("base: %+v", state)
	}
	ask(t, conn, requests...)
	h.awaitLink(t, "<nil>")
}

func TestBadRequestsEndTheConnectionAndLeakNothing(t *testing.T) {
	path, file := socketPath(t), memoryFile(t)
	server, h := serve(t, path, false)
	region := MemRegion{guestAt, fileLen, userAt, 0}
	for reason, m := range map[string]Message{
		"request 99: it is not supported": {Request: 99, FDs: []int{file}},
		"features 0x1 were not offered":   U64(SetFeatures, 1),
		"protocol features":               U64(SetProtocolFeatures, 1<<40),
		"not a status":                    U64(SetStatus, 256),
		"an MTU of 1":                     U64(SetMTU, 1),
		"a payload of 0 bytes":            {Request: SetVringAddr},
		"same number of queues":           VringFile(SetVringCall, 4, file),
		"a ring of 65536":                 New(SetVringNum, VringState{0, 65536}),
		"0 descriptors came":              U64(SetVringKick, 0),
		"2 descriptors came":              MemTable([]MemRegion{region}, []int{file, file}),
		"9 regions":                       MemTable(make([]MemRegion, 9), nil),
		"two regions hold":                MemTable([]MemRegion{region, region}, []int{file, file}),
		"do not fit its file":             MemTable([]MemRegion{region, {0, fileLen, 0, 1}}, []int{file, file}),
		"past the last address":           MemTable([]MemRegion{{1<<64 - 1, fileLen, 0, 0}}, []int{file}),
		"SET_LOG_BASE":                    New(SetLogBase, LogArea{Size: 2 * fileLen}, file),
		"more than 8 descriptors":         {Request: SetOwner, FDs: slices.Repeat([]int{file}, 9)},
		"not a vhost-user message":        {Request: SetOwner, Payload: make([]byte, maxPayload+1)},
	} {
		conn := dial(t, path)
		ask(t, conn, bringUp(file)...)
		m.Flags = FlagNeedReply
		if reply, err := Call(conn, m); err == nil && must(Decode[uint64](reply)) == 0 {
			t.Errorf("%s: acknowledged", reason)
		}
		h.awaitLink(t, reason)
		if _, running := h.ring(0); running {
			t.Errorf("%s: a ring still runs", reason)
		}
	}
	server.Close()
	open := 0
	for _, fd := range must(filepath.Glob("/proc/self/fd/*")) {
		if target, _ := os.Readlink(fd); strings.Contains(target, fileName) {
			open++
		}
	}
	if mapped := bytes.Contains(must(os.ReadFile("/proc/self/maps")), []byte(fileName)); open != 1 || mapped {
		t.Errorf("the memory is open %d times; mapped: %t", open, mapped)
	}
}

func TestClientConnectsAgain(t *testing.T) {
	path, file := socketPath(t), memoryFile(t)
	_, h := serve(t, path, true)
	for range 2 {
		listener := must(net.ListenUnix("unix", &net.UnixAddr{Name: path}))
		_ = listener.SetDeadline(time.Now().Add(testenv.Patience))
		conn := must(listener.AcceptUnix())
		listener.Close()
		ask(t, conn, bringUp(file)...)
		h.awaitLink(t, "<nil>")
		conn.Close()
		h.awaitLink(t, "disconnected")
	}
}

func TestServerTakesOnlyAStaleSocket(t *testing.T) {
	path := socketPath(t)
	stale := must(net.ListenUnix("unix", &net.UnixAddr{Name: path}))
	stale.SetUnlinkOnClose(false)
	stale.Close()
	server, _ := serve(t, path, false)
	if _, err := Serve(Config{Path: path, Pairs: 1}, newRecorder()); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Errorf("a second server: %v", err)
	}
	conn := dial(t, path)
	for _, b := range (Message{Request: GetQueueNum}).Bytes() { // a stream may break anywhere
		must(conn.Write([]byte{b}))
	}
	if must(Decode[uint64](must(Read(conn)))) != 2 {
		t.Error("wrong reply")
	}
	server.Close()
	if _, err := os.Stat(path); err == nil {
		t.Error("the socket is still there")
	}
}

// FuzzRequests parses a stream and obeys it. The top byte of a message's flags
// says how many descriptors come with it.
func FuzzRequests(f *testing.F) {
	file := memoryFile(f)
	var seed []byte
	for _, m := range append(bringUp(file), New(SetLogBase, LogArea{Size: 1}, file), New(GetVringBase, VringState{}), U64(SetStatus, 0)) {
		m.Flags = uint32(len(m.FDs)) << 24
		seed = append(seed, m.Bytes()...)
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		h := newRecorder()
		s := newSession(Config{Features: offered | FeatureProtocol, Pairs: 2}, h)
		for r := bytes.NewReader(stream); ; {
			rest := stream[len(stream)-r.Len():]
			m, err := parse(r)
			if err == nil {
				if !bytes.HasPrefix(rest, m.Bytes()) {
					t.Fatalf("%x was read as %+v", rest, m)
				}
				for range min(m.Flags>>24, MaxRegions) {
					m.FDs = append(m.FDs, must(unix.Dup(file)))
				}
				_, err = s.handle(m)
			}
			if err != nil {
				s.end(err)
				break
			}
		}
		if len(h.running) != 0 || h.down == nil {
			t.Fatalf("%d rings outlive the connection; link: %v", len(h.running), h.down)
		}
	})
}
