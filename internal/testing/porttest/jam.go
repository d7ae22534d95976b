package porttest

import (
	"encoding/binary"
	"math"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// WhileJammed does as a bad peer: it makes an eventfd that nobody else is
// signalling blocking, and fills it. It fails the test if call then never returns.
func WhileJammed(t testing.TB, fd eventfd.FD, call func()) {
	t.Helper()
	fd.Clear()
	_, err := unix.Write(int(fd), binary.NativeEndian.AppendUint64(nil, math.MaxUint64-1))
	testenv.Must(t, err, unix.SetNonblock(int(fd), false))
	rescue := time.AfterFunc(testenv.Patience, func() { fd.Clear() })
	if call(); !rescue.Stop() {
		t.Fatal("a full eventfd held the caller")
	}
}
