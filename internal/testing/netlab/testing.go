package netlab

import (
	"errors"
	"os"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// ForTest returns a namespace that is closed when the test ends. Without the
// right to make one, the test is skipped.
func ForTest(t testing.TB) *Namespace {
	t.Helper()
	testenv.Root(t)
	n, err := New()
	if errors.Is(err, os.ErrPermission) {
		testenv.Missing(t, "needs CAP_SYS_ADMIN and CAP_NET_ADMIN: run the container with --privileged")
	}
	testenv.Must(t, err)
	t.Cleanup(n.Close)
	return n
}

// SilentPair returns a silenced namespace for a test, with a veth pair in it
// whose ends are called "a" and "b".
func SilentPair(t testing.TB, o VethOptions) *Namespace {
	t.Helper()
	n := ForTest(t)
	testenv.Must(t, n.Silence())
	testenv.Must(t, Veth(End{n, "a"}, End{n, "b"}, o))
	return n
}

// NeedTap requires the device that makes tap interfaces.
func NeedTap(t testing.TB) {
	t.Helper()
	if _, err := os.Stat("/dev/net/tun"); err != nil {
		testenv.Missing(t, "needs /dev/net/tun: modprobe tun")
	}
}
