package unixsock

import (
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

const stranger = 4321

func access(t *testing.T, user string) Access {
	a, err := ParseAccess(user)
	testenv.Must(t, err)
	return a
}

// socketIn returns a path in a directory of that mode.
func socketIn(t *testing.T, mode fs.FileMode) string {
	path := testenv.SocketPath(t)
	testenv.Must(t, os.Chmod(filepath.Dir(path), mode))
	return path
}

func TestFileIsPrivateWhateverTheUmask(t *testing.T) {
	defer unix.Umask(unix.Umask(0))
	path := testenv.SocketPath(t)
	listen(t, "unix", path)
	info, err := os.Lstat(path)
	if testenv.Must(t, err); info.Mode().Perm() != 0o600 {
		t.Errorf("its mode is %v", info.Mode())
	}
	testenv.Must(t, os.Symlink(path, path+".link"))
	testenv.WantError(t, SetMode(path+".link", 0o666), "not a socket")
}

func TestWhoMayConnect(t *testing.T) {
	for _, prefix := range []string{"", "@"} {
		for user, allowed := range map[string]bool{"": false, "root": false, "1234": false, "4321": true, "Any": true} {
			a, path := access(t, user), prefix+socketIn(t, 0o755)
			listener, err := a.Listen("unix", path)
			testenv.Must(t, err)
			defer listener.Close()
			dial := func() {
				if conn, err := net.Dial("unix", path); err == nil {
					t.Cleanup(func() { conn.Close() })
				}
			}
			testenv.AsUser(t, stranger, dial)
			dial()
			conn, err := a.Accept(listener, func(_ *net.UnixConn, why error) { testenv.WantError(t, why, "peer-user=4321") })
			testenv.Must(t, err)
			defer conn.Close()
			if isStranger := (Access{}).check(conn, "%d") != nil; isStranger != allowed {
				t.Errorf("%q with peer-user=%s: the other user got in: %t", path, user, isStranger)
			}
		}
	}
}

func TestWhoMayListen(t *testing.T) {
	owned := socketIn(t, 0o755)
	testenv.Root(t)
	testenv.Must(t, os.Chown(filepath.Dir(owned), stranger, -1))
	for path, byDefault := range map[string]bool{"@" + owned: false, socketIn(t, 0o777|fs.ModeSticky): false, owned: true} {
		testenv.AsUser(t, stranger, func() { listen(t, "unix", path) })
		for user, allowed := range map[string]bool{"": byDefault, "1234": false, "4321": true, "any": true} {
			conn, err := access(t, user).Dial(t.Context(), "unix", path)
			if !allowed {
				testenv.WantError(t, err, "add peer-user=4321")
				continue
			}
			testenv.Must(t, err)
			conn.Close()
		}
	}
}

func TestUnknownUserIsRefused(t *testing.T) {
	for _, user := range []string{"no such user", "-1", "4294967296"} {
		_, err := ParseAccess(user)
		testenv.WantError(t, err, "names no user")
	}
}

func TestErrorsHoldNoEscapes(t *testing.T) {
	path := testenv.SocketPath(t)
	_, bindErr := Listen("unix", path+"\x1b[2J/s")
	_, dialErr := Access{}.Dial(t.Context(), "unix", path+"\x1b[2J")

	listener := listen(t, "unix", path)
	peer, err := net.DialUnix("unix", &net.UnixAddr{Name: path + "\x1b[2J"}, &net.UnixAddr{Name: path})
	testenv.Must(t, err)
	conn, err := listener.AcceptUnix()
	testenv.Must(t, err, peer.Close())
	defer conn.Close()
	for i, err := range []error{bindErr, dialErr, CheckPath(path + "\x1b"), Write(conn, []byte{0})} {
		if err == nil || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("error %d is %q", i, err)
		}
	}
}
