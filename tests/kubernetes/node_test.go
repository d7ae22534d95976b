package kubernetes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// The device that the node offers to pods. Its cable leads to the interface "wire".
const device, deviceMAC = "0000:00:05.0", "02:00:00:00:00:05"

// runc cannot leave the initramfs by pivot_root, so the node's root is a second mount of it.
const nodeScript = `chmod 755 /
mkdir /new
mount --rbind / /new
cd /new
mount --move . /
DEVICE=` + device + ` exec chroot . /bin/sh -e /node/boot.sh`

var machine = guest.Config{
	Kernel: "6.12", NewQEMU: true, CPUs: 3, MemoryMiB: 2048, Hugepages: 128, IOMMU: guest.FullIOMMU,
	Modules:    []string{"overlay", "bridge", "veth", "virtio_net"},
	Programs:   []string{"./tests/kubernetes/testdata/deviceplugin"},
	KernelArgs: []string{"iommu=pt", "highres=off", "norandmaps"}, // the last two spare the emulator work
	Timeout:    30 * time.Minute,
}

func (c *cluster) bootNode(t *testing.T) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	testenv.Must(t, err)
	c.monitor = os.NewFile(uintptr(ends[0]), "monitor")
	t.Cleanup(func() { c.monitor.Close() })

	config := machine
	config.Data = c.nodeFiles(t)
	config.Files = []*os.File{c.tap(t, "cluster", apiAddress), c.tap(t, "wire", wireAddress), os.NewFile(uintptr(ends[1]), "monitor")}
	config.Args = []string{
		"-cpu", "Westmere,pdpe1gb=on", // later instructions are slow to emulate
		"-netdev", "tap,id=cluster,fd=3", "-device", "virtio-net-pci,netdev=cluster,addr=4,romfile=",
		"-netdev", "tap,id=wire,fd=4", "-device", "virtio-net-pci,netdev=wire,addr=5,romfile=,disable-legacy=on,iommu_platform=on,mac=" + deviceMAC,
		"-chardev", "socket,id=monitor,fd=5", "-mon", "monitor",
	}
	for _, file := range config.Files {
		defer file.Close()
	}
	c.node = guest.Start(t, config, nodeScript)
	go func() {
		_, _, _ = c.node.Result() // showLogs reports it
		c.end(errors.New("the node has stopped"))
		close(c.stopped)
	}()
}

// nodeFiles returns the node's programs, settings and images, by their paths there.
func (c *cluster) nodeFiles(t *testing.T) map[string][]byte {
	files := map[string][]byte{"/node/kubeconfig": c.kubeconfig}
	for target, source := range map[string]fs.FS{"/": os.DirFS(filepath.Join(programs, "node")), "/node/": os.DirFS("testdata/node")} {
		testenv.Must(t, fs.WalkDir(source, ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				files[target+name], err = fs.ReadFile(source, name)
			}
			return err
		}))
	}
	build := exec.Command("go", "build", "-buildvcs=false", "-race=false", "-ldflags=-s -w", "-o", c.dir, "./cmd/gopmd")
	build.Dir, build.Env = testenv.ModuleRoot(), append(os.Environ(), "CGO_ENABLED=0", "GOARCH=amd64", "GOAMD64=v1")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building gopmd: %v\n%s", err, output)
	}
	gopmd, err := buildImage(t, shipped("Dockerfile"), c.dir)
	testenv.Must(t, err)
	pause, err := buildImage(t, "testdata/pause.Dockerfile", filepath.Dir(testenv.Program(t, "busybox", "busybox-static")))
	testenv.Must(t, err)
	files["/node/gopmd.tar"], files["/node/pause.tar"] = gopmd.save(t, "localhost/gopmd:1"), pause.save(t, "localhost/pause:1")
	files["/bin/gopmd"], err = os.ReadFile(c.path("gopmd"))
	testenv.Must(t, err)
	return files
}

// tap makes an interface in the cluster's namespace, and returns its other end.
func (c *cluster) tap(t *testing.T, name, address string) *os.File {
	tap := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: name}, Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true}
	testenv.Must(t, c.network.Do(func() error { return c.network.Netlink.LinkAdd(tap) }))
	testenv.Must(t, c.network.AddAddress(name, address+"/24"), c.network.SetUp(name, true))
	return tap.Fds[0]
}

// setLink turns the device's link "on" or "off".
func (c *cluster) setLink(t *testing.T, state string) {
	_, err := fmt.Fprintln(c.monitor, "set_link wire", state)
	testenv.Must(t, err)
}
