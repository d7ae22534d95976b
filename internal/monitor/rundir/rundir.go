// Package rundir keeps the sockets through which tools reach a running program.
// They lie where DPDK puts its own, and are open to their owner and root only.
package rundir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/unixsock"
)

// The sockets. That for telemetry is as DPDK makes it.
const (
	TelemetryNetwork = "unixpacket"
	TelemetryName    = "dpdk_telemetry.v2"
	CaptureNetwork   = "unix"
	CaptureName      = "gopmd_capture"
)

// A telemetry client that has sent PartsRequest, and got true, gets each later reply whole,
// however long it is: in messages of PartSize bytes, and a shorter one that ends it.
const (
	PartsRequest = "/replies_in_parts"
	PartSize     = 32 << 10
)

const (
	defaultPrefix = "rte"
	maxInstances  = 256 // programs that share one prefix
	moveRemedy    = "set RUNTIME_DIRECTORY to a directory of your own"
	shortenRemedy = "with a shorter --file-prefix or RUNTIME_DIRECTORY"
)

// Dir returns the directory in which dpdk-telemetry.py looks for a program with
// that --file-prefix. The empty prefix is DPDK's default.
func Dir(prefix string) string {
	base := "/var/run"
	if os.Getuid() != 0 {
		base = cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), "/tmp")
	}
	return filepath.Join(cmp.Or(os.Getenv("RUNTIME_DIRECTORY"), base), "dpdk", cmp.Or(prefix, defaultPrefix))
}

func socketPath(prefix string, instance int, name string) string {
	if instance != 0 {
		name += ":" + strconv.Itoa(instance)
	}
	return filepath.Join(Dir(prefix), name)
}

// Listener is a socket that only this user and root get through. Its Addr is the
// socket's path, which Close removes.
type Listener struct{ socket *net.UnixListener }

// Listen makes the socket name in Dir(prefix), or name:1, name:2 and so on if
// running programs have the earlier numbers, for either socket. A program's two
// sockets get one number. It replaces a dead program's socket.
func Listen(prefix, network, name string) (*Listener, error) {
	if err := unixsock.CheckPath(socketPath(prefix, 0, name)); err != nil {
		return nil, fmt.Errorf("%w, %s", err, shortenRemedy)
	}
	dir := Dir(prefix)
	if err := makePrivate(dir); err != nil {
		return nil, fmt.Errorf("%w: %s", err, moveRemedy)
	}
	// Without the lock, two programs could both find a socket stale, and the
	// slower would remove the other's new one.
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return nil, fmt.Errorf("locking %q: %w", dir, err)
	}
	defer unix.Flock(int(lock.Fd()), unix.LOCK_UN) //nolint:errcheck // Close unlocks too, unless a child shares the descriptor
	for _, instance := range candidates(prefix, name) {
		path := socketPath(prefix, instance, name)
		socket, err := unixsock.Listen(network, path)
		if errors.Is(err, unixsock.ErrInUse) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if err := os.Chmod(path, 0o600); err != nil {
			return nil, errors.Join(err, socket.Close())
		}
		return &Listener{socket}, nil
	}
	return nil, fmt.Errorf("%d programs already listen in %q: choose another --file-prefix", maxInstances, dir)
}

// candidates returns the numbers that no other program holds with the other socket,
// and this program's own first.
func candidates(prefix, name string) []int {
	network, other := TelemetryNetwork, TelemetryName
	if name == TelemetryName {
		network, other = CaptureNetwork, CaptureName
	}
	var own, free []int
	for instance := range maxInstances {
		conn, err := dial(network, socketPath(prefix, instance, other))
		if err != nil {
			free = append(free, instance)
			continue
		}
		if peer, err := unixsock.Peer(conn); err == nil && int(peer.Pid) == os.Getpid() {
			own = append(own, instance)
		}
		conn.Close()
	}
	return append(own, free...)
}

// makePrivate sees to it that only this user can enter dir, or replace it. A
// parent that exists keeps its mode, as others' programs may be using it.
func makePrivate(dir string) error {
	parent := filepath.Dir(dir)
	mode, err := makeOwned(parent, 0)
	if err != nil {
		return err
	}
	if mode&0o002 != 0 && mode&fs.ModeSticky == 0 {
		return fmt.Errorf("any user can replace what is in %q", parent)
	}
	if mode, err = makeOwned(dir, os.Geteuid()); err != nil || mode.Perm() == 0o700 {
		return err
	}
	return os.Chmod(dir, 0o700)
}

// makeOwned makes a directory, or finds one of this user or of otherOwner.
func makeOwned(dir string, otherOwner int) (fs.FileMode, error) {
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return 0, err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return 0, err
	}
	if !info.IsDir() {
		return 0, fmt.Errorf("%q is a symbolic link or a file, not a directory", dir)
	}
	if owner := info.Sys().(*syscall.Stat_t).Uid; owner != uint32(os.Geteuid()) && owner != uint32(otherOwner) {
		return 0, fmt.Errorf("%q belongs to user %d", dir, owner)
	}
	return info.Mode(), nil
}

// AcceptUnix waits for a peer of this user or root, and hangs up on any other.
func (l *Listener) AcceptUnix() (*net.UnixConn, error) {
	for {
		conn, err := l.socket.AcceptUnix()
		if err != nil || trusted(conn) {
			return conn, err
		}
		conn.Close()
	}
}

// Addr returns the socket's path.
func (l *Listener) Addr() net.Addr { return l.socket.Addr() }

// SyscallConn gives access to the socket's options.
func (l *Listener) SyscallConn() (syscall.RawConn, error) { return l.socket.SyscallConn() }

// Close removes the socket. Connections that were accepted stay open.
func (l *Listener) Close() error { return l.socket.Close() }

// trusted reports whether the peer is this user or root.
func trusted(conn *net.UnixConn) bool {
	peer, err := unixsock.Peer(conn)
	return err == nil && (peer.Uid == 0 || peer.Uid == uint32(os.Geteuid()))
}
