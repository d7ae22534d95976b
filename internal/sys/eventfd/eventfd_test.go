package eventfd

import (
	"encoding/binary"
	"errors"
	"math"
	"testing"
	"time"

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
	if n := testing.AllocsPerRun(100, func() { fd.Signal(); fd.Clear() }); n != 0 {
		t.Errorf("a wake-up allocates %v times", n)
	}
	if flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); flags != unix.FD_CLOEXEC {
		t.Error("a child process would inherit it")
	}
}

func TestSignalSharedLeavesAFullCounterAlone(t *testing.T) {
	fd, err := New()
	if err != nil {
		t.Fatal(err)
	}
	defer fd.Close()
	if fd.SignalShared(); !fd.Clear() {
		t.Error("an empty eventfd was not signalled")
	}
	_, err = unix.Write(int(fd), binary.NativeEndian.AppendUint64(nil, math.MaxUint64-1))
	if err = errors.Join(err, unix.SetNonblock(int(fd), false)); err != nil {
		t.Fatal(err)
	}
	rescue := time.AfterFunc(30*time.Second, func() { fd.Clear() })
	if allocs := testing.AllocsPerRun(1, fd.SignalShared); !rescue.Stop() || allocs > 0 {
		t.Errorf("it waited for a reader, or made %v allocations", allocs)
	}
}
