// Package xsk is the kernel's AF_XDP interface: linux/if_xdp.h and
// Documentation/networking/af_xdp.rst. Its errors are bare errno values.
package xsk

import (
	"cmp"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// MinChunk is XDP_UMEM_MIN_CHUNK_SIZE. The largest chunk is a base page.
	MinChunk = 2048
	// Headroom is what the kernel leaves in front of a received packet.
	Headroom = unix.XDP_PACKET_HEADROOM

	// busyPollMicros only has to be above zero: a call that may not block polls once.
	busyPollMicros = 20
)

// Socket is an AF_XDP socket. Rx and Fill belong to one goroutine, and Tx and
// Completion to one, which may be another.
type Socket struct {
	FD               int
	Rx, Tx           Ring[Desc]
	Fill, Completion Ring[uint64]
}

// New makes a socket in the calling thread's network namespace, with rings of
// those sizes. One of them may be 0.
func New(rx, tx int) (*Socket, error) {
	fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	s := &Socket{FD: fd}
	var at unix.XDPMmapOffsets
	if err = option(unix.SYS_GETSOCKOPT, fd, unix.XDP_MMAP_OFFSETS, &at); err == nil {
		// The kernel wants a fill and a completion ring, even unused ones. The
		// fill ring has slack as the kernel may deliver a packet before it frees its slot.
		err = cmp.Or(
			s.Rx.create(fd, unix.XDP_RX_RING, rx, unix.XDP_PGOFF_RX_RING, at.Rx),
			s.Tx.create(fd, unix.XDP_TX_RING, tx, unix.XDP_PGOFF_TX_RING, at.Tx),
			s.Fill.create(fd, unix.XDP_UMEM_FILL_RING, max(2*rx, 1), unix.XDP_UMEM_PGOFF_FILL_RING, at.Fr),
			s.Completion.create(fd, unix.XDP_UMEM_COMPLETION_RING, max(tx, 1), unix.XDP_UMEM_PGOFF_COMPLETION_RING, at.Cr))
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if tx > 0 {
		// Let one call send the whole ring. Before Linux 6.17 it sends 32, and
		// without CAP_NET_ADMIN fewer can be under way; both only cost more calls.
		_ = unix.SetsockoptInt(fd, unix.SOL_XDP, unix.XDP_MAX_TX_SKB_BUDGET, tx)
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, tx*2*MinChunk)
	}
	return s, nil
}

// Register pins the pages at addr as the socket's UMEM. Chunks may start anywhere in it.
func (s *Socket) Register(addr uintptr, size, chunk int) error {
	page := uint64(os.Getpagesize())
	return option(unix.SYS_SETSOCKOPT, s.FD, unix.XDP_UMEM_REG, &unix.XDPUmemReg{
		Addr: uint64(addr), Len: (uint64(size) + page - 1) &^ (page - 1),
		Size: uint32(chunk), Flags: unix.XDP_UMEM_UNALIGNED_CHUNK_FLAG,
	})
}

// Mode is how a UMEM is used. Sockets that share one inherit it.
type Mode struct{ ZeroCopy, MultiBuffer bool }

// Bind claims a queue for a socket that has registered a UMEM.
func (s *Socket) Bind(ifindex, queue int, mode Mode) error {
	flags := uint16(unix.XDP_USE_NEED_WAKEUP | unix.XDP_COPY)
	if mode.ZeroCopy {
		flags = unix.XDP_USE_NEED_WAKEUP | unix.XDP_ZEROCOPY
	}
	if mode.MultiBuffer {
		flags |= unix.XDP_USE_SG
	}
	return unix.Bind(s.FD, &unix.SockaddrXDP{Flags: flags, Ifindex: uint32(ifindex), QueueID: uint32(queue)})
}

// BindShared claims a queue, using the UMEM of a socket that is bound to another.
func (s *Socket) BindShared(ifindex, queue int, owner *Socket) error {
	return unix.Bind(s.FD, &unix.SockaddrXDP{Flags: unix.XDP_SHARED_UMEM, Ifindex: uint32(ifindex), QueueID: uint32(queue), SharedUmemFD: uint32(owner.FD)})
}

// BusyPoll makes Send and Poll run the interface's driver, for up to budget packets.
func (s *Socket) BusyPoll(budget int) error {
	return cmp.Or(
		unix.SetsockoptInt(s.FD, unix.SOL_SOCKET, unix.SO_PREFER_BUSY_POLL, 1),
		unix.SetsockoptInt(s.FD, unix.SOL_SOCKET, unix.SO_BUSY_POLL, busyPollMicros),
		unix.SetsockoptInt(s.FD, unix.SOL_SOCKET, unix.SO_BUSY_POLL_BUDGET, budget))
}

// Send makes the kernel work on the transmit ring. Any goroutine may call it.
// It never blocks, so it does not tell the Go scheduler.
func (s *Socket) Send() unix.Errno {
	_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.FD), 0, 0, unix.MSG_DONTWAIT, 0, 0)
	return errno
}

// Poll makes the kernel work on the fill ring. It can fail only on an interface
// that is down, which then has nothing to deliver.
func (s *Socket) Poll() {
	_, _, _ = unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.FD), 0, 0, unix.MSG_DONTWAIT, 0, 0)
}

// Statistics returns the kernel's counters.
func (s *Socket) Statistics() (stats unix.XDPStatistics, err error) {
	err = option(unix.SYS_GETSOCKOPT, s.FD, unix.XDP_STATISTICS, &stats)
	return stats, err
}

// Close unmaps the rings and closes the socket. In copy mode the kernel has then
// stopped writing to the UMEM. It frees the queue, and stops a device in
// zero-copy mode, some time later.
func (s *Socket) Close() error {
	return errors.Join(s.Rx.unmap(), s.Tx.unmap(), s.Fill.unmap(), s.Completion.unmap(), unix.Close(s.FD))
}

// NewProbe returns a socket whose UMEM is a page of its own. Binding it shows
// whether a queue is free.
func NewProbe() (*Socket, error) {
	page, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, err
	}
	defer unix.Munmap(page) //nolint:errcheck // the kernel keeps its own hold on the page
	s, err := New(1, 0)
	if err != nil {
		return nil, err
	}
	if err := s.Register(AddressOf(page), len(page), MinChunk); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}
