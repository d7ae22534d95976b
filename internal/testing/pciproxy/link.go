package pciproxy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/unixsock"
)

var le = binary.LittleEndian

// The messages of QEMU's include/hw/remote/mpqemu-link.h.
const (
	memoryMap = iota
	reply
	configWrite
	configRead
	barWrite
	barRead
	setIRQFD
	reset
)

const (
	headerSize = 16
	maxRegions = 8
	maxBody    = 3 * 8 * maxRegions
)

// serve answers QEMU until either end closes the link.
func (d *device) serve(conn *net.UnixConn) error {
	for {
		switch err := d.serveOne(conn); {
		case errors.Is(err, io.EOF), errors.Is(err, net.ErrClosed), errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET):
			return nil
		case err != nil:
			return err
		}
	}
}

func (d *device) serveOne(conn *net.UnixConn) error {
	var header [headerSize]byte
	var body [maxBody]byte
	n, fds, err := unixsock.Read(conn, header[:], maxRegions)
	defer unixsock.CloseAll(fds)
	if err == nil {
		_, err = io.ReadFull(conn, header[n:])
	}
	if err == nil {
		_, err = io.ReadFull(conn, body[:min(le.Uint64(header[8:]), maxBody)])
	}
	if err != nil {
		return err
	}
	kind := le.Uint32(header[:])
	var value [8]byte
	d.Do(func() { err = d.handle(kind, body[:], fds, value[:]) })
	if err != nil || kind == memoryMap || kind == setIRQFD {
		return err
	}
	_, err = conn.Write(append(le.AppendUint64(le.AppendUint64(nil, reply), uint64(len(value))), value[:]...))
	return err
}

func (d *device) handle(kind uint32, body []byte, fds []int, value []byte) error {
	switch kind {
	case memoryMap:
		return d.memory.remap(body, fds)
	case configWrite:
		d.config.Write(int(le.Uint32(body)), body[4:][:min(le.Uint32(body[8:]), 4)])
	case configRead:
		d.config.Read(int(le.Uint32(body)), value[:min(le.Uint32(body[8:]), 4)])
	case barWrite:
		d.access(le.Uint64(body), body[8:][:min(le.Uint32(body[16:]), 8)], true)
	case barRead:
		d.access(le.Uint64(body), value[:min(le.Uint32(body[16:]), 8)], false)
	case reset:
		d.model.Reset()
	case setIRQFD:
	default:
		return fmt.Errorf("QEMU sent the unknown message %d", kind)
	}
	return nil
}
