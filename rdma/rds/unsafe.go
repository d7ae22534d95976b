package rds

import (
	"encoding/binary"
	"unsafe"

	"golang.org/x/sys/unix"
)

// sendmsg stands in for unix.Sendmsg, which adds a byte to an empty datagram
// that has control messages.
func sendmsg(fd uintptr, payload, control []byte, to *unix.SockaddrInet4) error {
	peer := unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: to.Addr}
	peer.Port = binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, uint16(to.Port)))
	data := unix.Iovec{Base: unsafe.SliceData(payload)}
	data.SetLen(len(payload))
	m := unix.Msghdr{Name: (*byte)(unsafe.Pointer(&peer)), Namelen: unix.SizeofSockaddrInet4, Iov: &data, Iovlen: 1, Control: unsafe.SliceData(control)}
	m.SetControllen(len(control))
	if _, _, errno := unix.Syscall(unix.SYS_SENDMSG, fd, uintptr(unsafe.Pointer(&m)), unix.MSG_DONTWAIT); errno != 0 {
		return errno
	}
	return nil
}
