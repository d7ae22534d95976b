package eventfd

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestSignalAndClear(t *testing.T) {
	fd, err := New()
	if err != nil {
		t.Fatal(err)
	}
	defer fd.Close()
	if fd.Clear() {
		t.Error("a new eventfd is signalled")
	}
	fd.Signal()
	fd.Signal()
	if n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); n != 1 {
		t.Errorf("a signalled eventfd is not readable: %v", err)
	}
	if first, second := fd.Clear(), fd.Clear(); !first || second {
		t.Errorf("clearing twice reports %t and %t", first, second)
	}
	if flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); flags != unix.FD_CLOEXEC {
		t.Error("a child process would inherit it")
	}
}
