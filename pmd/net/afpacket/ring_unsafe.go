package afpacket

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/proto/vnet"
)

// Offsets in a TPACKET_V2 slot (linux/if_packet.h).
const (
	// afterHeader has the sockaddr_ll of a received frame, or the virtio-net
	// header of one to send.
	afterHeader  = unix.SizeofTpacket2Hdr
	packetTypeAt = afterHeader + unsafe.Offsetof(unix.RawSockaddrLinklayer{}.Pkttype)
	txFrameAt    = afterHeader + vnet.Len
	rxOverhead   = 80 // the most that precedes a received frame
)

// ring is a socket's mapped slots, and our place among them. The kernel visits
// them in the same order.
type ring struct {
	slots []slot
	next  int
}

func newRing(memory []byte, blockSize, frameSize int) (r ring) {
	for block := 0; block < len(memory); block += blockSize {
		for at := block; at+frameSize <= block+blockSize; at += frameSize {
			r.slots = append(r.slots, memory[at:at+frameSize:at+frameSize])
		}
	}
	return r
}

func (r *ring) after(i int) int {
	if i++; i == len(r.slots) {
		return 0
	}
	return i
}

// slot belongs to us or to the kernel, as its status says.
type slot []byte

func (s slot) header() *unix.Tpacket2Hdr { return (*unix.Tpacket2Hdr)(unsafe.Pointer(&s[0])) }

// These pair with __packet_set_status and __packet_get_status in the kernel.
func (s slot) status() uint32          { return barrier.LoadAcquire32(&s.header().Status) }
func (s slot) setStatus(status uint32) { barrier.StoreRelease32(&s.header().Status, status) }

// flush has the kernel send the requested slots, in order, until one fails. It
// cannot block, so the scheduler is not told.
func flush(fd int) unix.Errno {
	_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), 0, 0, unix.MSG_DONTWAIT, 0, 0)
	return errno
}

// takeDrops returns how many frames the kernel has dropped since the last call.
// It does not allocate, as unix.GetsockoptTpacketStats does.
func takeDrops(fd int) uint32 {
	var stats unix.TpacketStats
	size := uint32(unsafe.Sizeof(stats))
	_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_PACKET, unix.PACKET_STATISTICS,
		uintptr(unsafe.Pointer(&stats)), uintptr(unsafe.Pointer(&size)), 0) // cannot fail on a packet socket
	return stats.Drops
}

// envelope is what recvmsg says about a frame, with PACKET_AUXDATA.
type envelope struct {
	message unix.Msghdr
	from    unix.RawSockaddrLinklayer
	control struct {
		unix.Cmsghdr
		unix.TpacketAuxdata
	}
}

func (e *envelope) prepare() *unix.Msghdr {
	e.message.Name, e.message.Namelen = (*byte)(unsafe.Pointer(&e.from)), unix.SizeofSockaddrLinklayer
	e.message.Control = (*byte)(unsafe.Pointer(&e.control))
	e.message.SetControllen(int(unsafe.Sizeof(e.control)))
	return &e.message
}
