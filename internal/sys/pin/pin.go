// Package pin keeps memory at its physical addresses, for a device that no IOMMU confines.
//
// Linux moves even locked hugepages: to compact memory, to take it offline, or when
// migrate_pages asks. Only a long-term pin stops that (see Linux's
// Documentation/core-api/pin_user_pages.rst), and a process gets one by registering
// the memory with something that does I/O.
//
// The pin must also outlast the device's DMA when the process is killed. The kernel
// then unmaps the memory, and releases the open files in one batch, in an order that
// depends on their numbers. One of them, the device's, ends the DMA. So the files
// that hold the memory are not left open: they are sent to a socket and never
// received. Releasing the socket only queues their release for the next batch
// (fput in fs/file_table.c, and task_work_run).
package pin

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/pod"
)

// Pin is the descriptors that hold some memory in place.
type Pin []int

// New pins memory, which is a shared mapping of file. Pinning may move the pages one
// last time, so read their addresses afterwards.
func New(memory []byte, file int) (Pin, error) {
	socket, noSocket := withXDP(memory)
	if noSocket == nil {
		defer unix.Close(socket)
		return park(nil, file, socket)
	}
	// A ring cannot be sent. Its pin may end a moment before the DMA, but the file
	// still keeps the pages from being freed.
	ring, noRing := withRing(memory)
	if noRing == nil {
		return park(Pin{ring}, file)
	}
	return nil, fmt.Errorf("pinning memory takes AF_XDP (%w) or io_uring (%w): %s", noSocket, noRing,
		pod.Or(pod.Capabilities("cap_net_raw", "cap_ipc_lock"), "grant CAP_NET_RAW and CAP_IPC_LOCK"))
}

// park adds to p a socket that has files in its queue. If it fails, it closes p.
func park(p Pin, files ...int) (Pin, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		p = append(p, pair[1])
		err = errors.Join(unix.Sendmsg(pair[0], []byte{0}, unix.UnixRights(files...), nil, 0), unix.Close(pair[0]))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("pinning memory: %w", err), p.Close())
	}
	return p, nil
}

// Close ends the pin. The kernel lets go of the pages some milliseconds later.
func (p Pin) Close() (err error) {
	for _, fd := range p {
		err = errors.Join(err, os.NewSyscallError("close", unix.Close(fd)))
	}
	return err
}
