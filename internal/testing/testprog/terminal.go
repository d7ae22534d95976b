package testprog

import (
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// OpenTerminal returns both ends of a new pseudo-terminal.
func OpenTerminal(t testing.TB) (user, program *os.File) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		testenv.Missing(t, "needs pseudo-terminals: mount /dev/pts")
	}
	user = os.NewFile(uintptr(fd), "ptmx")
	t.Cleanup(func() { user.Close() })
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	testenv.Must(t, err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0), user.SetDeadline(time.Now().Add(testenv.Patience)))
	program, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	testenv.Must(t, err)
	t.Cleanup(func() { program.Close() })
	return user, program
}
