package eal

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/internal/sim/simfs"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// cgroups has a process in /pod/app of v2 and of v1, with files given as NAME=TEXT;NAME=TEXT.
func cgroups(files string) func(string) string {
	all := map[string]string{
		"/proc/self/cgroup":    "3:cpu,cpuacct:/pod/app\n0::/pod/app",
		"/proc/self/mountinfo": "1 0 0:1 / /v2 rw - cgroup2 none rw\n2 0 0:2 /pod /v1 rw - cgroup none rw,cpu,cpuacct",
	}
	for file := range strings.SplitSeq(files, ";") {
		name, text, _ := strings.Cut(file, "=")
		all[name] = text
	}
	return func(path string) string { return all[path] }
}

func TestWorkersFitWhatTheProcessWasGiven(t *testing.T) {
	const v2, v1 = "/v2/pod/app/cpu.", "/v1/app/cpu."
	for _, c := range []struct {
		pod               bool
		line, files, want string
	}{
		{false, "", v2 + "weight=1", "pinned [2 3 4 5]"},
		{false, "--spare-cpus 3", "", "pinned [5]"},
		{false, "", v2 + "max=250000 100000", "unpinned [4 5]"},
		{false, "", v1 + "cfs_quota_us=-1;" + v1 + "cfs_period_us=100000", "pinned [2 3 4 5]"},
		{false, "", "/v1/cpu.cfs_quota_us=150000;/v1/cpu.cfs_period_us=50000", "unpinned [3 4 5]"},
		{false, "--spare-cpus 4", "", "leaves no worker"},
		{false, "--spare-cpus 1 -l 2", "", "already chosen"},
		{true, "", "", "workers: 3, pinned to CPUs [3 4 5]"},
		{true, "--spare-cpus 0", v2 + "max=400000 100000", "pinned [2 3 4 5]"},
		{true, "", v2 + "weight=157", "pinned [3 4 5]"}, // four CPUs, as older runtimes have it
		{true, "", v2 + "weight=303", "pinned [3 4 5]"}, // and newer ones
		{true, "", v1 + "shares=4096", "pinned [3 4 5]"},
		{true, "", v1 + "shares=3072", "unpinned [4 5]"},
		{true, "", v2 + "weight=1;/v2/pod/cpu.weight=999", "workers: 1, not pinned, as the pod shares its 4 CPUs"},
		{true, "", v2 + "max=300000 100000", "unpinned [4 5]"},
		{true, "", v2 + "max=250000 100000", "unpinned [4 5]"},
		{true, "", v2 + "max=max 100000;/v2/pod/cpu.max=50000 100000", "workers: 1, not pinned, as the CPU quota is 0.5 of 4 CPUs"},
		{true, "-l 2-3", v2 + "max=100000 100000", `raise resources.limits.cpu to 2"}` + "\n pinned [2 3]"},
		{true, "-l 8000", "", "give --spare-cpus in its place"},
	} {
		t.Run("", func(t *testing.T) {
			if c.pod {
				testenv.InPod(t)
			}
			config, _, err := ParseArgs(split(c.line))
			testenv.Must(t, err)
			var log bytes.Buffer
			config.Logger = new(zerolog.New(&log))
			rt := &Runtime{config: config}
			err = rt.chooseCPUs(cgroups(c.files), []int{2, 3, 4, 5})
			got := fmt.Sprint(&log, map[bool]string{false: " pinned ", true: " unpinned "}[rt.config.Unpinned], rt.config.CPUs, err)
			if !strings.Contains(got, " "+c.want) && !strings.Contains(got, `"`+c.want) {
				t.Errorf("%+v: got %s", c, got)
			}
		})
	}
}

func TestPodDevicesFollowVirtualOnes(t *testing.T) {
	t.Setenv("PCIDEVICE_EXAMPLE_COM_VF", "f51a:07:00.0")
	for line, want := range map[string]string{
		"--vdev net_null0":                 "[net_null0 f51a:07:00.0]",
		"--vdev net_null0 --no-pci":        "[net_null0]",
		"--vdev net_null0 -b f51a:07:00.0": "[net_null0]",
		"--vdev net_null0 -a f51a:08:00.0": "[net_null0 f51a:08:00.0]",
		"--vdev f51a:07:00.0,speed=1":      "[f51a:07:00.0,speed=1]",
	} {
		if config, _, err := ParseArgs(split(line)); err != nil || fmt.Sprint(config.Devices) != want {
			t.Errorf("%s: got %v, %v", line, config.Devices, err)
		}
	}
}

// sysfs is a host with some files and links. Package sim would link a Simulator into these tests.
type sysfs struct {
	host.Host
	files *simfs.FS
}

func (s sysfs) ReadFile(path string) ([]byte, error)  { return s.files.ReadFile(path) }
func (s sysfs) ReadDir(path string) ([]string, error) { return s.files.ReadDir(path) }
func (s sysfs) Readlink(path string) (string, error)  { return s.files.Readlink(path) }

func TestPodDevicesThatStayWithLinux(t *testing.T) {
	const onVFIO, onKernel, withVerbs = "f51a:01:00.0", "f51a:02:00.0", "f51a:03:00.0"
	const bus, verbs = "/sys/bus/pci/devices/", "/sys/class/infiniband_verbs/"
	files := simfs.New()
	for name, text := range map[string]string{
		bus + onVFIO + "/vendor": "1", bus + onKernel + "/vendor": "1", bus + withVerbs + "/vendor": "1",
		bus + onKernel + "/net/net1/mtu": "1500", bus + withVerbs + "/net/net2/mtu": "1500",
		verbs + "abi_version": "6", verbs + "uverbs0/ibdev": "rdma0", verbs + "uverbs0/abi_version": "1",
	} {
		files.SetFile(name, text)
	}
	files.SetLink(verbs+"uverbs0/device", bus+withVerbs)
	t.Setenv("PCIDEVICE_EXAMPLE_COM_VF", onVFIO+","+onKernel+","+withVerbs)
	for virtual, want := range map[string][]string{"net_null0": {onVFIO, withVerbs}, "net_af_xdp0,iface=net2": {onVFIO}} {
		o := options{Config: Config{Devices: []string{virtual}}}
		if testenv.Must(t, o.devicesFromEnvironment(sysfs{files: files}, false)); !slices.Equal(o.Devices[1:], want) {
			t.Errorf("got %v", o.Devices)
		}
	}
}
