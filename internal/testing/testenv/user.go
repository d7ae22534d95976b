package testenv

import (
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// AsUser calls f with another effective user on this goroutine's thread alone, to
// make the sockets and files of somebody else's program. It needs root.
func AsUser(t testing.TB, uid uint16, f func()) {
	t.Helper()
	Root(t)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	become := func(uid uintptr) unix.Errno {
		_, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, ^uintptr(0), uid, ^uintptr(0))
		return errno
	}
	self := uintptr(os.Geteuid())
	if errno := become(uintptr(uid)); errno != 0 {
		Missing(t, "this test needs to act as another user: "+errno.Error())
	}
	defer become(self)
	f()
}
