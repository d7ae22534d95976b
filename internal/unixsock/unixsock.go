// Package unixsock has what the control channels of shared-memory drivers need
// from Unix sockets: taking over a stale path, and passing descriptors.
package unixsock

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// maxPath is what sockaddr_un holds beside a NUL.
const maxPath = 107

// ErrInUse is in Listen's error when a live program has the socket.
var ErrInUse = errors.New("in use")

// CheckPath refuses a name that no socket can have. An abstract one starts with "@".
func CheckPath(path string) error {
	if n := len(strings.TrimPrefix(path, "@")); n == 0 || n > maxPath {
		return fmt.Errorf("socket name %q is %d bytes long: use 1 to %d", path, n, maxPath)
	}
	return nil
}

// Listen is net.ListenUnix, but replaces a socket file whose owner has died. It
// never removes a live socket or any other kind of file.
func Listen(network, path string) (*net.UnixListener, error) {
	address := &net.UnixAddr{Net: network, Name: path}
	listener, err := net.ListenUnix(network, address)
	if !errors.Is(err, unix.EADDRINUSE) {
		return listener, err
	}
	inUse := fmt.Errorf("socket %q is %w: stop the program that listens on it, or choose another", path, ErrInUse)
	if strings.HasPrefix(path, "@") {
		return nil, inUse
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() != fs.ModeSocket {
		return nil, fmt.Errorf("%q exists and is not a socket: remove it, or choose another path", path)
	}
	probe, err := net.DialUnix(network, nil, address)
	if err == nil {
		probe.Close()
	}
	if !errors.Is(err, unix.ECONNREFUSED) {
		return nil, inUse
	}
	if err := os.Remove(path); err != nil {
		return nil, fmt.Errorf("removing a stale socket: %w", err)
	}
	return net.ListenUnix(network, address)
}

// Write sends data with descriptors, which the caller keeps owning.
func Write(conn *net.UnixConn, data []byte, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	_, _, err := conn.WriteMsgUnix(data, rights, nil)
	return err
}

// Read receives into data, with up to maxFDs descriptors, which the caller then
// owns. More than that is an error, and on an error none stays open.
func Read(conn *net.UnixConn, data []byte, maxFDs int) (n int, fds []int, err error) {
	control := make([]byte, unix.CmsgSpace(4*maxFDs))
	n, controlLen, flags, _, err := conn.ReadMsgUnix(data, control)
	if err != nil {
		return 0, nil, err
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
