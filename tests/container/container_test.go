// Package container runs the runtime under a real kernel's cgroups, NUMA nodes and
// gigantic pages, with mbind forbidden as a container runtime's seccomp profile has it.
package container

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/memif"
	"github.com/gopmd/gopmd/pmd/net/null"
)

// The test runs in pod/app, and most limits are set on the parent.
const setUp = `
mkdir /cg; mount -t cgroup2 none /cg; mkdir -p /cg/pod/app
echo +cpu +memory +hugetlb > /cg/cgroup.subtree_control
echo +cpu +memory +hugetlb > /cg/pod/cgroup.subtree_control
echo $$ > /cg/pod/app/cgroup.procs`

func init() {
	ethdev.Register(ethdev.Driver{
		Name: "net_on_node",
		Open: func(rt *eal.Runtime, _ *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
			return null.Open(rt, null.Options{}, config)
		},
		Needs: func(*eal.DeviceArgs, ethdev.Config) ethdev.Needs { return ethdev.Needs{} },
		Limits: func(_ *eal.Runtime, args *eal.DeviceArgs, limits *ethdev.Limits) error {
			args.Int("node", &limits.Node, 0, 1)
			return nil
		},
	})
}

func TestLimitsOfARealKernel(t *testing.T) {
	if !guest.Inside() {
		guest.Test(t, guest.Config{
			CPUs: 2, MemoryMiB: 2560, Hugepages: 32, KernelArgs: []string{"hugepagesz=1G", "hugepages=1"},
			Args: strings.Fields("-object memory-backend-ram,id=m0,size=512M -numa node,cpus=0,memdev=m0 " +
				"-object memory-backend-ram,id=m1,size=2048M -numa node,cpus=1,memdev=m1"),
		}, setUp)
		return
	}
	testenv.InPod(t)
	t.Run("node by mbind", poolsAreNearTheirDevices)
	forbidMbind(t)
	t.Run("node without mbind", poolsAreNearTheirDevices)
	t.Run("CPUs", workersFitTheCgroup)
	t.Run("no hugepages", memoryLimitRefuses)
	t.Run("one gigantic page", oneGiganticPageIsEnough)
}

func set(t *testing.T, file, value string) {
	t.Helper()
	testenv.Must(t, os.WriteFile("/cg/pod/"+file, []byte(value), 0))
}

func start(t *testing.T, line string) *eal.Runtime {
	t.Helper()
	config, _, err := eal.ParseArgs(strings.Fields(line))
	testenv.Must(t, err)
	return porttest.RuntimeWith(t, config)
}

func poolsAreNearTheirDevices(t *testing.T) {
	for _, pages := range []string{"--require-huge", "--no-huge"} {
		for node := range 2 {
			port, err := ethdev.Open(start(t, pages), fmt.Sprint("net_on_node0,node=", node), ethdev.Config{})
			testenv.Must(t, err)
			maps, err := os.ReadFile("/proc/self/numa_maps")
			testenv.Must(t, err)
			_, line, _ := strings.Cut(string(maps), fmt.Sprintf("%x ", port.Pool().Block().Addr()))
			line, _, _ = strings.Cut(line, "\n")
			if !strings.Contains(line, fmt.Sprintf(" N%d=", node)) || strings.Contains(line, fmt.Sprintf(" N%d=", 1-node)) {
				t.Errorf("%s, for node %d: %s", pages, node, line)
			}
		}
	}
}

func workersFitTheCgroup(t *testing.T) {
	check := func(line, want string) {
		t.Helper()
		rt := start(t, line)
		if got := fmt.Sprint(rt.Config().CPUs, !rt.Config().Unpinned, rt.CPUQuota()); got != want {
			t.Errorf("%q: the CPUs, pinning and quota are %s, not %s", line, got, want)
		}
	}
	set(t, "app/cpu.weight", "79") // a request of two CPUs
	check("", "[1] true +Inf")
	check("--spare-cpus 0", "[0 1] true +Inf")
	set(t, "cpu.max", "150000 100000")
	check("--spare-cpus 0", "[1] false 1.5")
	set(t, "cpu.max", "max")
	set(t, "app/cpu.weight", "20")
	check("", "[1] false +Inf")
}

func memoryLimitRefuses(t *testing.T) {
	set(t, "memory.max", "128M")
	set(t, "hugetlb.2MB.max", "0")
	set(t, "hugetlb.1GB.max", "0")
	_, err := mbuf.NewPool(start(t, "-m 512").Memory(), mbuf.PoolConfig{Size: 100000})
	testenv.WantError(t, err, "raise resources.limits.memory to", "raise resources.limits.hugepages-2Mi to")
	_, err = mbuf.NewPool(start(t, "--require-huge").Memory(), mbuf.PoolConfig{})
	testenv.WantError(t, err, "raise resources.limits.hugepages-2Mi to 20Mi")
}

func oneGiganticPageIsEnough(t *testing.T) {
	set(t, "hugetlb.1GB.max", "1G")
	rt := start(t, "-m 512 --require-huge --vdev net_null0 --vdev net_null1")
	ports, err := ethdev.OpenAll(rt, ethdev.Config{})
	testenv.Must(t, err)
	second, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{WithinPage: true})
	testenv.Must(t, err)
	rings, err := rt.Memory().Alloc(1<<20, hugepage.Options{})
	testenv.Must(t, err)
	for _, block := range []*hugepage.Block{ports[0].Pool().Block(), second.Block(), rings} {
		if block.PageSize() != 1<<30 {
			t.Errorf("a block of %d bytes has pages of %d", block.Size(), block.PageSize())
		}
	}
	_, err = mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 250000})
	testenv.WantError(t, err, "the memory limit (-m)")

	// No peer gets that page, which has the buffers' headers too.
	sharing := memif.Options{Socket: testenv.SocketPath(t), ZeroCopy: true, SharePool: true}
	_, err = memif.Open(rt, sharing, ethdev.Config{Pool: second})
	testenv.WantError(t, err, "PoolConfig.ForPeer")
	_, err = memif.Open(rt, sharing, ethdev.Config{})
	testenv.WantError(t, err, "making the ports' pool") // on a page of its own
	testenv.Must(t, rings.Free())
}
