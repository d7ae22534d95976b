package memlimit_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/sys/cgroup"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/ring"
	"github.com/gopmd/gopmd/table"
)

const childVariable = "GOPMD_MEMLIMIT_TEST_CHILD"

func failure[T any](_ T, err error) error { return err }

func wantRefusal(t *testing.T, err error, limit string) {
	t.Helper()
	if !errors.Is(err, hugepage.ErrNoMemory) || !strings.Contains(err.Error(), limit) {
		t.Errorf("got %v, want a refusal that names %s", err, limit)
	}
}

// askTooMuch runs in a process that has less than 300 MiB to spare.
func askTooMuch(t *testing.T, limit string) {
	mem, err := hugepage.New(hugepage.Config{Policy: hugepage.Never})
	testenv.Must(t, err)
	for _, err := range []error{
		failure(mem.Alloc(512<<20, hugepage.Options{})),
		failure(mbuf.NewPool(mem, mbuf.PoolConfig{Size: 1 << 17})),
		failure(ring.New[uint64](ring.Config{Size: 1 << 26})),
		failure(table.NewFlows[uint64, uint64](table.FlowConfig{Capacity: 1 << 24})),
		failure(table.NewIPv6Routes(table.RouteConfig{Routes: 1 << 24, Nodes: 1})),
	} {
		wantRefusal(t, err, limit)
	}
	testenv.Must(t, failure(mbuf.NewPool(mem, mbuf.PoolConfig{Size: 1024})), mem.Close())
}

// inChild runs the test again in a process that the shell has prepared.
func inChild(t *testing.T, prepare string, args ...string) {
	if _, ok := errors.AsType[*exec.ExitError](exec.Command(os.Args[0], "-no-such-flag").Run()); !ok {
		t.Skip("an emulated test cannot start itself")
	}
	script := prepare + ` && exec "$0" -test.v -test.run='^` + t.Name() + `$'`
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-c", script, os.Args[0]}, args...)...)
	cmd.Env = append(os.Environ(), childVariable+"=1")
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Fatalf("child: %v\n%s", err, out)
	}
}

func TestAddressSpaceLimit(t *testing.T) {
	if os.Getenv(childVariable) == "" {
		inChild(t, "true")
		return
	}
	statm, err := os.ReadFile("/proc/self/statm")
	var pages uint64
	testenv.Must(t, err, failure(fmt.Sscan(string(statm), &pages)))
	most := pages*uint64(os.Getpagesize()) + 256<<20
	testenv.Must(t, unix.Setrlimit(unix.RLIMIT_AS, &unix.Rlimit{Cur: most, Max: most}))
	askTooMuch(t, "ulimit -v")
}

// limitedCgroup makes a cgroup of 128 MiB, as near to the test's own as it can.
func limitedCgroup(t *testing.T) string {
	testenv.Root(t)
	for _, parent := range cgroup.Under(os.DirFS("/")).Dirs("memory") {
		dir, err := os.MkdirTemp(parent, "gopmd-test-")
		if err != nil {
			continue
		}
		t.Cleanup(func() { testenv.Eventually(t, "the cgroup to go", func() bool { return os.Remove(dir) == nil }) })
		for _, file := range []string{"/memory.max", "/memory.limit_in_bytes"} {
			if os.WriteFile(dir+file, []byte("128M"), 0) == nil {
				return dir
			}
		}
	}
	testenv.Missing(t, "needs writable cgroups with the memory controller")
	return ""
}

func TestCgroupLimit(t *testing.T) {
	if os.Getenv(childVariable) == "" {
		inChild(t, `echo $$ > "$1/cgroup.procs"`, limitedCgroup(t))
		return
	}
	askTooMuch(t, "gopmd-test-")
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return // the detector's shadow of the heap is not counted
	}

	// Tables that each fit are refused once they no longer fit together.
	var tables []*table.Flows[uint64, uint64]
	for range 8 {
		flows, err := table.NewFlows[uint64, uint64](table.FlowConfig{Capacity: 1 << 19})
		if err == nil {
			tables = append(tables, flows)
		}
	}
	if len(tables) < 2 || len(tables) > 5 {
		t.Errorf("%d tables of 24 MiB were made", len(tables))
	}

	routes, err := table.NewIPv6Routes(table.RouteConfig{})
	for i := 0; err == nil; i++ {
		err = routes.Add(netip.PrefixFrom(netip.AddrFrom16([16]byte{byte(i >> 8), byte(i)}), 128), 1)
	}
	wantRefusal(t, err, "gopmd-test-")
	runtime.KeepAlive(tables)
}
