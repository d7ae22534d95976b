package unixsock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Access says whose processes may be at the other end of a socket: those of this
// user, of root, and of at most one more. The zero value names no more.
type Access struct {
	widened, anyone bool
	uid             uint32
}

// ParseAccess reads a driver's peer-user key: a user's name or number, "any", or nothing.
func ParseAccess(name string) (Access, error) {
	if name == "" || strings.EqualFold(name, "any") {
		return Access{widened: name != "", anyone: name != ""}, nil
	}
	if found, err := user.Lookup(name); err == nil {
		name = found.Uid
	}
	uid, err := strconv.ParseUint(name, 10, 32)
	if err != nil {
		return Access{}, errors.New("peer-user names no user in /etc/passwd: give a name from there, a number, or any")
	}
	return Access{widened: true, uid: uint32(uid)}, nil
}

// Listen is the function of that name. If a names more users, all can open the
// file, and Accept tells them apart.
func (a Access) Listen(network, path string) (*net.UnixListener, error) {
	listener, err := Listen(network, path)
	if err == nil && a.widened && !abstract(path) {
		if err := SetMode(path, 0o666); err != nil {
			return nil, errors.Join(err, listener.Close())
		}
	}
	return listener, err
}

// Accept returns the next allowed connection to a's listener. It shows each other
// one to refuse, and closes it. Unless Listen opened a file to all, the file's
// permissions decide, as its owner may have changed them.
func (a Access) Accept(listener *net.UnixListener, refuse func(conn *net.UnixConn, why error)) (*net.UnixConn, error) {
	for {
		conn, err := listener.AcceptUnix()
		if err != nil || !a.widened && !abstract(listener.Addr().String()) {
			return conn, withoutNames(err)
		}
		if err = a.check(conn, "user %d may not connect: give the listening port peer-user=%[1]d"); err == nil {
			return conn, nil
		}
		refuse(conn, err)
		conn.Close()
	}
}

// Dial connects, and checks who listens if a names a user or anybody could have
// made the socket: under an abstract name, or in a directory such as /tmp.
func (a Access) Dial(ctx context.Context, network, path string) (*net.UnixConn, error) {
	conn, err := new(net.Dialer).DialUnix(ctx, network, nil, &net.UnixAddr{Net: network, Name: path})
	if err != nil {
		return nil, fmt.Errorf("connecting to %q: %w", path, withoutNames(err))
	}
	if a.widened || abstract(path) || inPublicDirectory(path) {
		if err := a.check(conn, "user %d listens on it: if that is the peer, add peer-user=%[1]d"); err != nil {
			conn.Close()
			return nil, fmt.Errorf("socket %q: %w", path, err)
		}
	}
	return conn, nil
}

func inPublicDirectory(path string) bool {
	info, err := os.Stat(filepath.Dir(path))
	return err != nil || info.Mode()&0o002 != 0
}

// check fills refusal with the number of a user who is not allowed.
func (a Access) check(conn *net.UnixConn, refusal string) error {
	peer, err := Peer(conn)
	if err != nil {
		return err
	}
	if a.anyone || peer.Uid == a.uid || peer.Uid == 0 || peer.Uid == uint32(os.Geteuid()) {
		return nil
	}
	return fmt.Errorf(refusal, peer.Uid)
}

// Peer returns the process and user at the other end.
func Peer(conn *net.UnixConn) (peer *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	if closed := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }); closed != nil || err != nil {
		return nil, fmt.Errorf("finding the peer's user: %w", errors.Join(closed, err))
	}
	return peer, nil
}

// SetMode sets a socket file's permissions. It follows no link that the owner of
// the directory may have put in its place.
func SetMode(path string, mode fs.FileMode) error {
	file, err := os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Mode().Type() != fs.ModeSocket {
		return notASocket(path)
	}
	return os.Chmod(fmt.Sprint("/proc/self/fd/", file.Fd()), mode)
}
