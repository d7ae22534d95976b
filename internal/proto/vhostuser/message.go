package vhostuser

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/gopmd/gopmd/internal/sys/unixsock"
)

// Flags of a message, beside its version.
const (
	FlagReply     = 1 << 2
	FlagNeedReply = 1 << 3 // asks for a U64 that is zero on success; needs ProtocolReplyAck
)

const (
	version     = 1
	versionMask = 3
	headerLen   = 12
	maxPayload  = 4096

	regionLen = 32
	tableHead = 8
	noFile    = 1 << 8 // VHOST_USER_VRING_NOFD_MASK
)

// Message is a request or a reply. Its numbers are in the host's byte order.
type Message struct {
	Request Request
	Flags   uint32
	Payload []byte
	FDs     []int
}

type header struct {
	Request     Request
	Flags, Size uint32
}

// Fixed is a payload of one size.
type Fixed interface {
	uint64 | VringState | VringAddr | LogArea | NotifierArea
}

// New returns a message with a payload.
func New[T Fixed](request Request, payload T, fds ...int) Message {
	return Message{Request: request, Payload: appendValue(nil, payload), FDs: fds}
}

// U64 returns a message whose payload is one number.
func U64(request Request, value uint64) Message { return New(request, value) }

// Decode returns a message's payload.
func Decode[T Fixed](m Message) (payload T, err error) {
	if want := binary.Size(payload); len(m.Payload) != want {
		return payload, fmt.Errorf("a payload of %d bytes, not %d", len(m.Payload), want)
	}
	_, err = binary.Decode(m.Payload, binary.NativeEndian, &payload)
	return payload, err
}

func appendValue[T Fixed | header | []MemRegion | [2]uint32](data []byte, value T) []byte {
	data, _ = binary.Append(data, binary.NativeEndian, value) // these types have a size
	return data
}

// VringFile returns a SetVringKick, SetVringCall or SetVringErr message. A
// negative fd means none.
func VringFile(request Request, ring, fd int) Message {
	if fd < 0 {
		return U64(request, uint64(ring)|noFile)
	}
	return New(request, uint64(ring), fd)
}

// VringFile undoes the function of that name.
func (m Message) VringFile() (ring, fd int, err error) {
	value, err := Decode[uint64](m)
	ring = int(value % MaxRings)
	switch {
	case err != nil:
		return 0, -1, err
	case value&noFile != 0:
		return ring, -1, m.wantFDs(0)
	case len(m.FDs) != 1:
		return 0, -1, m.wantFDs(1)
	}
	return ring, m.FDs[0], nil
}

// MemTable returns a SetMemTable message.
func MemTable(regions []MemRegion, fds []int) Message {
	count := appendValue(nil, [2]uint32{uint32(len(regions))})
	return Message{Request: SetMemTable, Payload: appendValue(count, regions), FDs: fds}
}

// MemTable undoes the function of that name. Unused entries may follow the last.
func (m Message) MemTable() ([]MemRegion, error) {
	if len(m.Payload) < tableHead {
		return nil, fmt.Errorf("a memory table of %d bytes", len(m.Payload))
	}
	count := binary.NativeEndian.Uint32(m.Payload)
	if count > MaxRegions || len(m.Payload) < tableHead+int(count)*regionLen {
		return nil, fmt.Errorf("%d regions in %d bytes; at most %d are allowed", count, len(m.Payload), MaxRegions)
	}
	regions := make([]MemRegion, count)
	if _, err := binary.Decode(m.Payload[tableHead:], binary.NativeEndian, regions); err != nil {
		return nil, err
	}
	return regions, m.wantFDs(len(regions))
}

func (m Message) wantFDs(n int) error {
	if len(m.FDs) != n {
		return fmt.Errorf("%d descriptors came with it, not %d", len(m.FDs), n)
	}
	return nil
}

// Bytes returns the message as it is sent.
func (m Message) Bytes() []byte {
	return append(appendValue(nil, header{m.Request, m.Flags | version, uint32(len(m.Payload))}), m.Payload...)
}

// Write sends a message. The caller keeps owning its descriptors.
func Write(conn *net.UnixConn, m Message) error { return unixsock.Write(conn, m.Bytes(), m.FDs...) }

// Read receives a message, whose descriptors the caller then owns. It returns
// io.EOF if the peer has closed the connection between messages.
func Read(conn *net.UnixConn) (Message, error) {
	r := fdReader{conn: conn}
	m, err := parse(&r)
	if err != nil {
		unixsock.CloseAll(r.fds)
		return Message{}, err
	}
	m.FDs = r.fds
	return m, nil
}

func parse(r io.Reader) (Message, error) {
	var h header
	if err := binary.Read(r, binary.NativeEndian, &h); err != nil {
		return Message{}, err
	}
	if h.Flags&versionMask != version || h.Size > maxPayload {
		return Message{}, fmt.Errorf("not a vhost-user message: version %d, with %d bytes of payload", h.Flags&versionMask, h.Size)
	}
	m := Message{Request: h.Request, Flags: h.Flags &^ versionMask, Payload: make([]byte, h.Size)}
	if _, err := io.ReadFull(r, m.Payload); err == io.EOF {
		return Message{}, io.ErrUnexpectedEOF
	} else if err != nil {
		return Message{}, err
	}
	return m, nil
}

// fdReader collects the descriptors that arrive with one message's bytes.
type fdReader struct {
	conn *net.UnixConn
	fds  []int
}

func (r *fdReader) Read(data []byte) (int, error) {
	n, fds, err := unixsock.Read(r.conn, data, MaxRegions+1)
	if r.fds = append(r.fds, fds...); len(r.fds) > MaxRegions {
		return 0, fmt.Errorf("a message came with more than %d descriptors", MaxRegions)
	}
	if n == 0 && (err == nil || errors.Is(err, io.EOF)) {
		err = io.EOF
	}
	return n, err
}

// Call sends a request and returns its reply: that of a "get", or an
// acknowledgement. The caller sets the connection's deadline.
func Call(conn *net.UnixConn, request Message) (Message, error) {
	if err := Write(conn, request); err != nil {
		return Message{}, fmt.Errorf("%v: %w", request.Request, err)
	}
	reply, err := Read(conn)
	if err != nil {
		return Message{}, fmt.Errorf("awaiting the reply to %v: %w", request.Request, err)
	}
	unixsock.CloseAll(reply.FDs)
	reply.FDs = nil
	if reply.Request != request.Request || reply.Flags&FlagReply == 0 {
		return Message{}, fmt.Errorf("%v was answered by %v with flags %#x", request.Request, reply.Request, reply.Flags)
	}
	return reply, nil
}
