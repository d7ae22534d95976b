package telemetry

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/monitor/rundir"
)

// DPDK's clients read a reply as one message, of up to the length in the greeting.
const (
	dpdkMessage = 16 << 10
	// Linux needs contiguous memory for a message, and never has it for much more.
	longestMessage = 2 << 20
)

// widen lets a socket send messages as long as Linux allows this user, and returns that length.
func widen(socket syscall.Conn) (longest int) {
	const overhead = 32 // as in unix_dgram_sendmsg
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // after any failure, DPDK's length is left
			if unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, longestMessage) != nil {
				_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF, longestMessage)
			}
			longest, _ = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF)
		})
	}
	return min(max(longest-overhead, dpdkMessage), longestMessage)
}

// reply is an object with one member, called after the command. Both fields are JSON.
type reply struct{ key, value []byte }

func (r reply) whole() []byte { return fmt.Appendf(nil, "{%s:%s}", r.key, r.value) }

// within returns the reply in at most limit bytes. If it must be cut, a second member says so.
func (r reply) within(limit int) []byte {
	whole := r.whole()
	if len(whole) <= limit {
		return whole
	}
	note := fmt.Sprintf(`,"truncated":"the reply has %d bytes, and a message holds %d; gopmd query gets all of it"`, len(whole), limit)
	r.value = append(shorten(r.value, limit-len(r.key)-len(note)-len("{:}")), note...)
	return r.whole()
}

// shorten cuts valid JSON that is longer than room after its last whole entry that fits.
func shorten(value []byte, room int) []byte {
	closer, isContainer := map[byte]byte{'[': ']', '{': '}'}[value[0]]
	if !isContainer {
		return []byte("null")
	}
	entries := json.NewDecoder(bytes.NewReader(value[:room]))
	_, _ = entries.Token() // the opening bracket
	for end := int64(1); ; end = entries.InputOffset() {
		if closer == '}' {
			_, _ = entries.Token() // the key; if that is cut, Decode fails
		}
		if entries.Decode(new(json.RawMessage)) != nil || entries.InputOffset() >= int64(room) {
			return append(value[:end:end], closer)
		}
	}
}

func (s *Server) write(conn *net.UnixConn, message []byte) error {
	_ = conn.SetWriteDeadline(time.Now().Add(s.patience.reply)) // if it is closed, Write says so
	_, err := conn.Write(message)
	return err
}

// sendMessage sends as much of a reply as one message holds.
func (s *Server) sendMessage(conn *net.UnixConn, r reply) error {
	for limit := s.maxMessage; ; limit /= 2 {
		err := s.write(conn, r.within(limit))
		if tooLong := errors.Is(err, unix.ENOBUFS) || errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.EMSGSIZE); !tooLong || limit <= dpdkMessage {
			return err
		}
	}
}

// sendParts sends a whole reply, as described at rundir.PartsRequest.
func (s *Server) sendParts(conn *net.UnixConn, r reply) (err error) {
	rest := r.whole()
	if len(rest)%rundir.PartSize == 0 {
		rest = append(rest, '\n')
	}
	for err == nil && len(rest) > 0 {
		n := min(len(rest), rundir.PartSize)
		err, rest = s.write(conn, rest[:n]), rest[n:]
	}
	return err
}
