// Package unixsock has what the control channels of shared-memory drivers need
// from Unix sockets: taking over a stale path, keeping other users out, and
// passing descriptors.
package unixsock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

// maxPath is what sockaddr_un holds beside a NUL.
const maxPath = 107

// ErrInUse is in Listen's error when a live program has the socket.
var ErrInUse = errors.New("in use")

func abstract(path string) bool { return strings.HasPrefix(path, "@") }

// CheckPath refuses a name that no socket can have, that is another kind of
// file's, or that is not safe to print. An abstract one starts with "@".
func CheckPath(path string) error {
	if n := len(strings.TrimPrefix(path, "@")); n == 0 || n > maxPath {
		return fmt.Errorf("socket name %q is %d bytes long: use 1 to %d", path, n, maxPath)
	}
	if strings.ContainsFunc(path, unicode.IsControl) || !utf8.ValidString(path) {
		return fmt.Errorf("socket name %q has a control character, or is not UTF-8: choose another", path)
	}
	if info, err := os.Stat(path); err == nil && !abstract(path) && info.Mode().Type() != fs.ModeSocket {
		return notASocket(path)
	}
	return nil
}

func notASocket(path string) error {
	return fmt.Errorf("%q exists and is not a socket: choose another path", path)
}

// withoutNames drops the addresses that package net puts, unquoted, in an error.
// One of them is the peer's to choose.
func withoutNames(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}

// Listen is net.ListenUnix, but makes a file that only this user can open, and
// replaces one whose owner has died. It never removes a live socket or any other
// kind of file.
func Listen(network, path string) (*net.UnixListener, error) {
	listener, err := bind(network, path)
	if !errors.Is(err, unix.EADDRINUSE) {
		return listener, err
	}
	inUse := fmt.Errorf("socket %q is %w: stop the program that listens on it, or choose another", path, ErrInUse)
	if abstract(path) {
		return nil, inUse
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() != fs.ModeSocket {
		return nil, notASocket(path)
	}
	probe, err := net.Dial(network, path)
	if err == nil {
		probe.Close()
	}
	if !errors.Is(err, unix.ECONNREFUSED) {
		return nil, inUse
	}
	if err := unix.Unlink(path); err != nil {
		return nil, fmt.Errorf("removing the stale socket %q: %w", path, err)
	}
	return bind(network, path)
}

func bind(network, path string) (*net.UnixListener, error) {
	// Linux gives the file the socket's own mode, less the umask, so it is never open to others.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		closed := raw.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(closed, err)
	}}
	listener, err := config.Listen(context.Background(), network, path)
	if err != nil {
		return nil, fmt.Errorf("listening on %q: %w", path, withoutNames(err))
	}
	return listener.(*net.UnixListener), nil
}

// Write sends data with descriptors, which the caller keeps owning.
func Write(conn *net.UnixConn, data []byte, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	_, _, err := conn.WriteMsgUnix(data, rights, nil)
	return withoutNames(err)
}

// Read receives into data, with up to maxFDs descriptors, which the caller then
// owns. More than that is an error, and on an error none stays open.
func Read(conn *net.UnixConn, data []byte, maxFDs int) (n int, fds []int, err error) {
	control := make([]byte, unix.CmsgSpace(4*maxFDs))
	n, controlLen, flags, _, err := conn.ReadMsgUnix(data, control)
	if err != nil {
		return 0, nil, withoutNames(err)
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlLen])
	for _, m := range messages {
		if rights, err := unix.ParseUnixRights(&m); err == nil {
			fds = append(fds, rights...)
		}
	}
	if err == nil && (flags&unix.MSG_CTRUNC != 0 || len(fds) > maxFDs) {
		err = fmt.Errorf("a message came with more than %d descriptors, or ulimit -n is too low to take them", maxFDs)
	}
	if err != nil {
		CloseAll(fds)
		return 0, nil, err
	}
	return n, fds, nil
}

// CloseAll closes descriptors that were received and not written to.
func CloseAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
