package rundir

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/unixsock"
)

// Dial connects to a socket made by Listen; the first program with a prefix is
// instance 0. If nothing listens there, the error lists the programs that do.
func Dial(prefix string, instance int, network, name string) (*net.UnixConn, error) {
	path := socketPath(prefix, instance, name)
	if err := unixsock.CheckPath(path); err != nil {
		return nil, fmt.Errorf("%w, %s", err, shortenRemedy)
	}
	conn, err := dial(network, path)
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ECONNREFUSED):
		return nil, fmt.Errorf("no program listens on %q: %s", path, advice(network, name))
	case errors.Is(err, unix.EACCES):
		return nil, fmt.Errorf("%w: run this as the program's user, or as root", err)
	case err != nil:
		return nil, err
	case os.Geteuid() != 0 && !trusted(conn):
		conn.Close()
		return nil, fmt.Errorf("another user's program listens on %q: %s", path, moveRemedy)
	}
	return conn, nil
}

func dial(network, path string) (*net.UnixConn, error) {
	return net.DialUnix(network, nil, &net.UnixAddr{Net: network, Name: path})
}

// advice says what to do when the socket that was asked for is not there.
func advice(network, name string) string {
	if options := running(network, name); len(options) > 0 {
		return "reach those that are running with " + strings.Join(options, ", or ")
	}
	if len(running(TelemetryNetwork, TelemetryName)) > 0 {
		return "the programs that are running serve telemetry, but have not opted in to this"
	}
	return "none is running; start one without --no-telemetry, as this user and with the same RUNTIME_DIRECTORY"
}

// running gives the options that reach each live socket of that name.
func running(network, name string) (options []string) {
	root := filepath.Dir(Dir(""))
	prefixes, _ := os.ReadDir(root) // what cannot be read cannot be reached
	for _, prefix := range prefixes {
		sockets, _ := os.ReadDir(filepath.Join(root, prefix.Name()))
		for _, socket := range sockets {
			base, instance, numbered := strings.Cut(socket.Name(), ":")
			if base != name || strings.Trim(instance, "0123456789") != "" {
				continue
			}
			conn, err := dial(network, filepath.Join(root, prefix.Name(), socket.Name()))
			if err != nil {
				continue
			}
			conn.Close()
			option := fmt.Sprintf("--file-prefix %q", prefix.Name())
			if numbered {
				option += " --instance " + instance
			}
			options = append(options, option)
		}
	}
	return options
}
