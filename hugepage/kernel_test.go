package hugepage

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func TestSharingWithAChild(t *testing.T) {
	const size = 4 * mib
	eachBacking(t, func(t *testing.T, cfg Config) {
		if role() == "peer" {
			const fd = 3
			if got := footprint(t).descriptors; got != 1 {
				t.Errorf("inherited %d descriptors, but was given 1", got)
			}
			for _, length := range []int64{0, 2 * size} {
				wantError(t, unix.Ftruncate(fd, length), unix.EPERM)
			}
			shared, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
			testenv.Must(t, err)
			copy(shared[size-4:], shared[:4])
			return
		}
		b := alloc(t, open(t, cfg), size, own)
		copy(b.Bytes(), "ping")
		fd, _ := b.File()
		dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		testenv.Must(t, err)
		file := os.NewFile(uintptr(dup), "block")
		defer file.Close()
		cmd := child(t, "peer")
		cmd.ExtraFiles = []*os.File{file}
		run(t, cmd)
		testenv.WantText(t, string(b.Bytes()[size-4:]), "ping")
	})
}

func TestBlocksArePresentInTheirFile(t *testing.T) {
	eachBacking(t, func(t *testing.T, cfg Config) {
		m := open(t, cfg)
		if got := resident(t, alloc(t, m, 5*mib, Options{})); got != 6*mib {
			t.Errorf("%d bytes are present", got)
		}
		b := alloc(t, m, 4, Options{})
		copy(b.Bytes(), "here")
		fd, offset := b.File()
		got := make([]byte, 4)
		_, err := unix.Pread(fd, got, offset)
		testenv.Must(t, err)
		testenv.WantText(t, string(got), "here")
	})
}

func TestPlacementReadBack(t *testing.T) {
	eachBacking(t, func(t *testing.T, cfg Config) {
		var node int
		text, _ := linux().text(nodesDir + "/has_memory")
		if _, err := fmt.Sscanf(text, "%d", &node); err != nil {
			testenv.Missing(t, "needs a kernel with NUMA")
		}
		b := alloc(t, open(t, cfg), 4*mib, Options{Nodes: []int{node}})
		if emulated() {
			t.Skip("qemu-user has no mbind")
		}
		if err := mbind(b.Bytes()[:0], mpolBind, []uint{1 << node}); err != nil {
			testenv.Missing(t, "needs mbind: run outside a container")
		}
		maps, err := os.ReadFile("/proc/self/numa_maps")
		testenv.Must(t, err)
		_, line, _ := strings.Cut("\n"+string(maps), fmt.Sprintf("\n%08x", b.Addr()))
		line, _, _ = strings.Cut(line, "\n")
		testenv.WantText(t, line, fmt.Sprintf(" bind:%d ", node), fmt.Sprintf(" N%d=%d ", node, 4*mib/b.PageSize()))
	})
}

// refuse makes a system call of this process return errno, for good. With 0
// the call does nothing and succeeds.
func refuse(t *testing.T, call uint32, errno unix.Errno) {
	t.Helper()
	if err := installFilter([]unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}); err != nil {
		testenv.Missing(t, "needs a kernel with seccomp: "+err.Error())
	}
}

func TestMbindRefused(t *testing.T) {
	if role() == "" {
		run(t, child(t, "confined"))
		return
	}
	refuse(t, unix.SYS_MBIND, unix.EPERM)
	onZero := Options{Nodes: []int{0}}
	testenv.Must(t, allocError(openOn(t, Config{}, fakeHost(nil), os.Getpagesize()), 1, onZero))
	wantError(t, allocError(openOn(t, Config{}, threeNodes(), os.Getpagesize()), 1, onZero), unix.EPERM, "SYS_NICE")
}

func TestAdviceIgnoredOrRefused(t *testing.T) {
	for name, errno := range map[string]unix.Errno{"ignored": 0, "refused": unix.EINVAL} {
		t.Run(name, func(t *testing.T) {
			if role() == "" {
				run(t, child(t, "confined"))
				return
			}
			refuse(t, unix.SYS_MADVISE, errno)
			if got := resident(t, checkLogIsTrue(t)); got != 4*mib {
				t.Errorf("%d bytes are present", got)
			}
		})
	}
}

func TestLogTellsWhatWasObtained(t *testing.T) { checkLogIsTrue(t) }

// checkLogIsTrue compares the log line with the process's totals.
func checkLogIsTrue(t *testing.T) *Block {
	cfg, log := logTo(Config{Policy: Never})
	b := alloc(t, open(t, cfg), 4*mib, Options{})
	want := "using a mix"
	switch got, _ := linux().kilobyteField("/proc/self/smaps_rollup", "", "ShmemPmdMapped:"); got {
	case 0:
		want = "using ordinary pages"
	case 4 * mib:
		want = "using transparent hugepages"
	}
	t.Log(log)
	testenv.WantText(t, log.String(), want)
	return b
}

func TestLogsOncePerKind(t *testing.T) {
	needHugepages(t, 8)
	cfg, log := logTo(Config{})
	m := open(t, cfg)
	for _, size := range []int{100, 4 * mib, 100, 2 * mib} {
		alloc(t, m, size, own)
	}
	if want := `{"level":"info","message":"using 2 MiB hugepages"}` + "\n"; log.String() != want {
		t.Errorf("logged %q", log)
	}
}

// Few machines have a gigantic page to spare, so either outcome is checked.
func TestGiganticPages(t *testing.T) {
	needHugepages(t, 0)
	stocks, err := Survey()
	testenv.Must(t, err)
	i := slices.IndexFunc(stocks, func(s Stock) bool { return s.PageSize == 1<<30 })
	if i < 0 {
		t.Skip("this machine has no 1 GiB pages")
	}
	m := open(t, Config{Policy: Require, PageSize: 1 << 30})
	if stocks[i].Free > stocks[i].Reserved {
		b := alloc(t, m, 20*mib, Options{})
		if b.PageSize() != 1<<30 || resident(t, b) != 1<<30 || (uint64(b.Addr())|b.IOVA(0))%(1<<30) != 0 {
			t.Errorf("pages of %d at %#x, IOVA %#x", b.PageSize(), b.Addr(), b.IOVA(0))
		}
		t.Log("obtained a 1 GiB page")
		return
	}
	command := fmt.Sprintf("echo %d | sudo tee /sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages", stocks[i].Total+1)
	wantError(t, allocError(m, 20*mib, Options{}), ErrNoMemory, "1 GiB in hugepages of 1 GiB needed, 0 bytes free", command)
	cfg, log := logTo(Config{PageSize: 1 << 30})
	alloc(t, open(t, cfg), 20*mib, Options{})
	testenv.WantText(t, log.String(), command)
}
