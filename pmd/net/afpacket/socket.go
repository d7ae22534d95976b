package afpacket

import (
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// socketBuffer bounds the memory of frames that wait outside a ring: room for
// some hundreds of 64 KiB segments, or some dozens of BIG TCP's. Tests lower it.
var socketBuffer = 16 << 20

// enoughBuffer holds the largest window that Linux's TCP sends by default, with its overhead.
const enoughBuffer = 8 << 20

// wideRxRing takes the place of that memory where the system denies it, as no limit applies to rings.
var wideRxRing = Options{FrameSize: 65 << 10, FrameCount: 248, BlockSize: 2 << 20}

// socket is a packet socket being set up. After a step fails, the rest do nothing.
type socket struct {
	fd     int
	memory []byte
	ring   ring
	err    error
}

func newSocket() *socket {
	s := new(socket)
	s.step("opening a packet socket", func() (err error) {
		// With protocol 0 it receives nothing until it is bound.
		s.fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		return err
	})
	// Version 3 would hold a lone frame back until its block's timer ran out.
	s.set("PACKET_VERSION", unix.PACKET_VERSION, unix.TPACKET_V2)
	return s
}

func (s *socket) step(action string, do func() error) {
	if s.err != nil {
		return
	}
	switch err := do(); {
	case errors.Is(err, unix.ENOMEM), errors.Is(err, unix.ENOBUFS):
		s.err = fmt.Errorf("%s: %w; free some memory, or use fewer queues or a lower framecnt", action, err)
	case errors.Is(err, unix.EAFNOSUPPORT):
		s.err = fmt.Errorf("%s: %w; run modprobe af_packet, or add AF_PACKET to the service's RestrictAddressFamilies", action, err)
	case err != nil:
		s.err = fmt.Errorf("%s: %w", action, err)
	}
}

func (s *socket) set(name string, option, value int) {
	s.step("setting "+name, func() error { return unix.SetsockoptInt(s.fd, unix.SOL_PACKET, option, value) })
}

// growBuffer passes the system's limit if it has CAP_NET_ADMIN, and else goes up to it.
func (s *socket) growBuffer(forced, limited int) {
	s.step("sizing the socket's buffer", func() error {
		if unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, forced, socketBuffer) == nil {
			return nil
		}
		return unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, limited, socketBuffer)
	})
}

func (s *socket) mapRing(option int, o Options) {
	perBlock := o.BlockSize / o.FrameSize
	blocks := (o.FrameCount + perBlock - 1) / perBlock
	s.step("mapping a ring", func() error {
		err := unix.SetsockoptTpacketReq(s.fd, unix.SOL_PACKET, option, &unix.TpacketReq{
			Block_size: uint32(o.BlockSize), Block_nr: uint32(blocks),
			Frame_size: uint32(o.FrameSize), Frame_nr: uint32(blocks * perBlock),
		})
		if err == nil {
			s.memory, err = unix.Mmap(s.fd, 0, blocks*o.BlockSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		}
		s.ring = newRing(s.memory, o.BlockSize, o.FrameSize)
		return err
	})
}

// removeReceiveRing leaves a socket that queues frames for recvmsg.
func (s *socket) removeReceiveRing() {
	s.set("PACKET_AUXDATA", unix.PACKET_AUXDATA, 1)
	s.step("removing the ring", func() error {
		if err := unix.Munmap(s.memory); err != nil {
			return err
		}
		s.memory, s.ring = nil, ring{}
		return unix.SetsockoptTpacketReq(s.fd, unix.SOL_PACKET, unix.PACKET_RX_RING, new(unix.TpacketReq))
	})
}

func (s *socket) bind(index int, protocol uint16) {
	networkOrder := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, protocol))
	s.step("binding", func() error { return unix.Bind(s.fd, &unix.SockaddrLinklayer{Ifindex: index, Protocol: networkOrder}) })
}

// cramped reports whether net.core.rmem_max has kept the socket's buffer small.
func (s *socket) cramped() bool {
	size, err := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
	return err == nil && size < enoughBuffer
}

func (s *socket) attach(filter []unix.SockFilter) {
	s.step("attaching a filter", func() error {
		return unix.SetsockoptSockFprog(s.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
	})
}

func (s *socket) prepareReceiving(o Options, frames kind) {
	if frames != sctpFrames {
		s.set("PACKET_VNET_HDR", unix.PACKET_VNET_HDR, 1)
	}
	if frames == wideFrames {
		o = wideRxRing
	}
	s.set("PACKET_IGNORE_OUTGOING (Linux 4.20)", unix.PACKET_IGNORE_OUTGOING, 1)
	s.set("PACKET_COPY_THRESH", unix.PACKET_COPY_THRESH, 1)
	s.growBuffer(unix.SO_RCVBUFFORCE, unix.SO_RCVBUF)
	s.mapRing(unix.PACKET_RX_RING, o)
}

// prepareSending must precede mapRing.
func (s *socket) prepareSending(o Options, index int) {
	s.set("PACKET_VNET_HDR", unix.PACKET_VNET_HDR, 1)
	if o.QdiscBypass {
		s.set("PACKET_QDISC_BYPASS", unix.PACKET_QDISC_BYPASS, 1)
	}
	s.growBuffer(unix.SO_SNDBUFFORCE, unix.SO_SNDBUF)
	s.bind(index, 0)
}

type fanoutGroup struct {
	id     int
	exists bool
}

// join binds the socket as a member of g. In between it would copy frames that
// the group also gets, so it gets a filter that refuses all, for the caller to replace.
func (s *socket) join(g *fanoutGroup, mode, index int) {
	s.attach([]unix.SockFilter{{Code: unix.BPF_RET}})
	s.bind(index, unix.ETH_P_ALL)
	mode |= unix.PACKET_FANOUT_FLAG_IGNORE_OUTGOING
	if !g.exists {
		mode |= unix.PACKET_FANOUT_FLAG_UNIQUEID
	}
	s.set("PACKET_FANOUT (which may need the interface up)", unix.PACKET_FANOUT, mode<<16|g.id)
	s.step("reading the fanout group", func() error {
		value, err := unix.GetsockoptInt(s.fd, unix.SOL_PACKET, unix.PACKET_FANOUT)
		g.id, g.exists = value&0xffff, true
		return err
	})
}

func (s *socket) close() (err error) {
	if s.memory != nil {
		err = unix.Munmap(s.memory)
	}
	if s.fd >= 0 {
		err = errors.Join(err, unix.Close(s.fd))
	}
	return err
}
