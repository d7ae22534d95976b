package hugepage

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

const dirVariable = "GOPMD_HUGEPAGE_TEST_DIR"

func write(t *testing.T, path, text string) {
	t.Helper()
	testenv.Must(t, os.WriteFile(path, []byte(text), 0))
}

// newCgroup makes a cgroup with the hugetlb controller for children to join,
// and restores the hierarchy when the test ends.
func newCgroup(t *testing.T) string {
	testenv.Root(t)
	needHugepages(t, 16)
	var top string
	for _, top = range linux().files().Dirs("only v2") {
	}
	if offered, _ := linux().text(top + "/cgroup.controllers"); !strings.Contains(offered, "hugetlb") {
		testenv.Missing(t, "needs cgroup v2 with the hugetlb controller")
	}
	// Another run of these tests must not disable the controller meanwhile.
	lock, err := os.Open(top)
	testenv.Must(t, err)
	t.Cleanup(func() { lock.Close() })
	testenv.Must(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	control := top + "/cgroup.subtree_control"
	if enabled, _ := linux().text(control); !strings.Contains(enabled, "hugetlb") {
		if err := os.WriteFile(control, []byte("+hugetlb"), 0); err != nil {
			testenv.Missing(t, "needs writable cgroups: "+err.Error())
		}
		t.Cleanup(func() { write(t, control, "-hugetlb") })
	}
	dir, err := os.MkdirTemp(top, "gopmd-test-")
	if err != nil {
		testenv.Missing(t, "needs writable cgroups: "+err.Error())
	}
	t.Cleanup(func() { testenv.Eventually(t, "the cgroup is removed", func() bool { return os.Remove(dir) == nil }) })
	t.Setenv(dirVariable, dir)
	return dir
}

func joinCgroup(t *testing.T) string {
	dir := os.Getenv(dirVariable)
	write(t, dir+"/cgroup.procs", "0")
	return dir
}

func TestCgroupLimit(t *testing.T) {
	for _, c := range []struct {
		name, file string
		oldKernel  bool
	}{
		{"faults", "hugetlb.2MB.max", false},
		{"reservations", "hugetlb.2MB.rsvd.max", false},
		{"faults_without_populate", "hugetlb.2MB.max", true},
	} {
		t.Run(c.name, func(t *testing.T) {
			if role() == "" {
				write(t, filepath.Join(newCgroup(t), c.file), fmt.Sprint(8*mib))
				run(t, child(t, "limited"))
				return
			}
			limit := filepath.Join(joinCgroup(t), c.file)
			if c.oldKernel {
				refuse(t, unix.SYS_MADVISE, unix.EINVAL)
			}
			cfg, log := logTo(Config{})
			preferring, requiring := open(t, cfg), open(t, Config{Policy: Require})
			alloc(t, preferring, 2*mib, Options{})

			command := fmt.Sprintf("run: echo %d | sudo tee %s", 12*mib, limit)
			wantError(t, allocError(requiring, 10*mib, Options{}), ErrNoMemory,
				"10 MiB in hugepages of 2 MiB needed, 6 MiB free under the cgroup limit of 8 MiB", command)

			if b := alloc(t, preferring, 10*mib, Options{}); b.PageSize() != os.Getpagesize() || resident(t, b) != 10*mib {
				t.Errorf("fell back to %d bytes in pages of %d", resident(t, b), b.PageSize())
			}
			first, second, _ := strings.Cut(log.String(), "\n")
			testenv.WantText(t, first, "using 2 MiB hugepages")
			testenv.WantText(t, second, command)

			write(t, limit, fmt.Sprint(12*mib))
			alloc(t, requiring, 10*mib, Options{})
		})
	}
}

func TestKillLeavesNothing(t *testing.T) {
	if role() == "holder" {
		joinCgroup(t)
		alloc(t, open(t, Config{Policy: Require}), 8*mib, Options{})
		hold()
		return
	}
	dir := newCgroup(t)
	killHolder(t, child(t, "holder"), 8*mib, func() int64 {
		used, err := linux().number(dir + "/hugetlb.2MB.current")
		testenv.Must(t, err)
		return used
	})
}

func TestDir(t *testing.T) {
	dir := os.Getenv(dirVariable)
	switch role() {
	case "":
		testenv.Root(t)
		needHugepages(t, 8)
		t.Setenv(dirVariable, t.TempDir())
		cmd := child(t, "mounter")
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		run(t, cmd)
		return
	case "holder":
		alloc(t, open(t, Config{Dir: dir}), 4*mib, Options{})
		hold()
		return
	}
	testenv.Must(t, unix.Mount("none", dir, "hugetlbfs", 0, "pagesize=2M,size=8M"))
	killHolder(t, child(t, "holder"), 4*mib, func() int64 {
		if names, err := os.ReadDir(dir); err != nil || len(names) > 0 {
			t.Errorf("the directory holds %v, %v", names, err)
		}
		mounted, err := statMount(dir)
		testenv.Must(t, err)
		return mounted.total - mounted.free
	})

	_, err := New(Config{Dir: dir, PageSize: 1 << 30})
	wantError(t, err, nil, "has pages of 2 MiB, not 1 GiB")
	m := open(t, Config{Dir: dir})
	if b := alloc(t, m, 100, own); b.PageSize() != 2*mib || footprint(t) != (usage{2 * mib, 1}) {
		t.Errorf("pages of %d, %+v", b.PageSize(), footprint(t))
	}
	wantError(t, allocError(m, 8*mib, Options{}), ErrNoMemory, "6 MiB free under the mount's size limit", "size=10485760")

	testenv.Must(t, syscall.Seteuid(65534))
	err = allocError(m, 1, own)
	testenv.Must(t, syscall.Seteuid(0))
	wantError(t, err, os.ErrPermission, "sudo chown 65534 "+dir)
}
