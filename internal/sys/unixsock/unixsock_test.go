package unixsock

import (
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func listen(t *testing.T, network, path string) *net.UnixListener {
	t.Helper()
	l, err := Listen(network, path)
	testenv.Must(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func wantRefusal(t *testing.T, network, path, text string) {
	t.Helper()
	if _, err := Listen(network, path); err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("%s %q: got %v, want %q", network, path, err, text)
	}
}

func TestListenReplacesOnlyStaleSockets(t *testing.T) {
	path := testenv.SocketPath(t)
	listen(t, "unix", "@"+path)
	wantRefusal(t, "unix", "@"+path, "in use")
	live := listen(t, "unix", path)
	wantRefusal(t, "unix", path, "in use")
	wantRefusal(t, "unixpacket", path, "in use")
	live.SetUnlinkOnClose(false)
	testenv.Must(t, live.Close())

	testenv.Must(t, os.Symlink(path, path+".link"))
	wantRefusal(t, "unix", path+".link", "not a socket")
	testenv.Must(t, os.WriteFile(path+".file", nil, 0o600))
	wantRefusal(t, "unix", path+".file", "not a socket")
	listen(t, "unixpacket", path)
}

func TestCheckPathAgreesWithTheKernel(t *testing.T) {
	for _, prefix := range []string{"", "@"} {
		path := testenv.SocketPath(t)
		longest := prefix + path + strings.Repeat("s", maxPath-len(path))
		testenv.Must(t, CheckPath(longest))
		listen(t, "unix", longest)
		if CheckPath(longest+"s") == nil || CheckPath(prefix) == nil {
			t.Errorf("after %q, an empty or overlong name is accepted", prefix)
		}
	}
}

func TestDescriptorPassing(t *testing.T) {
	l := listen(t, "unixpacket", testenv.SocketPath(t))
	sender, err := net.DialUnix("unixpacket", nil, l.Addr().(*net.UnixAddr))
	testenv.Must(t, err)
	defer sender.Close()
	receiver, err := l.AcceptUnix()
	testenv.Must(t, err)
	defer receiver.Close()
	for count := range 6 {
		// The pipe's reader sees its end only once every copy of the writer is closed.
		var pipe [2]int
		testenv.Must(t, unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK))
		testenv.Must(t, Write(sender, []byte("hi"), []int{pipe[1], pipe[1], pipe[1], pipe[1], pipe[1]}[:count]...))
		testenv.Must(t, unix.Close(pipe[1]))
		n, fds, err := Read(receiver, make([]byte, 8), 3)
		if count <= 3 && (err != nil || n != 2 || len(fds) != count) || count > 3 && (err == nil || fds != nil) {
			t.Errorf("of %d descriptors, got %v, %d bytes and %v", count, fds, n, err)
		}
		CloseAll(fds)
		if _, err := unix.Read(pipe[0], make([]byte, 1)); err != nil {
			t.Errorf("one of %d descriptors stays open: %v", count, err)
		}
		testenv.Must(t, unix.Close(pipe[0]))
	}
}
