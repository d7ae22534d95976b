package netif

import (
	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
)

// Node returns the NUMA node of an interface's PCI device, or -1 if it has none. It
// asks the interface's driver, as sysfs may show another network namespace.
func Node(rt *eal.Runtime, name string) int {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1
	}
	defer unix.Close(fd)
	info, err := unix.IoctlGetEthtoolDrvinfo(fd, name)
	if err != nil {
		return -1
	}
	device, err := rt.LookupPCI(unix.ByteSliceToString(info.Bus_info[:]))
	if err != nil {
		return -1
	}
	return device.Node
}
