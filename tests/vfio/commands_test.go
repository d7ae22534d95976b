package vfio

import "testing"

// checkCommands changes bindings and hugepages, so it is for the guest alone.
func checkCommands(t *testing.T) {
	run := func(status int, command string, wants ...string) {
		t.Helper()
		shell(t, status, "nic=$(ls /sys/bus/pci/devices/"+guestNIC+"/virtio*/net 2>/dev/null || true); "+command, wants...)
	}
	run(0, "ip link set $nic up; ip addr add 192.0.2.1/24 dev $nic; gopmd devices", guestNIC, "1af4:1041", "virtio-pci", "(in use)")
	run(1, "gopmd devices bind 00:05.0", "192.0.2.0/24", "--force")
	run(1, "gopmd devices unbind $nic", "--force")
	run(1, "gopmd doctor "+guestNIC, "gopmd hugepages reserve", "gopmd devices bind "+guestNIC)
	run(0, "gopmd devices bind --force --json $nic", `"address":"`+guestNIC, `"driver":"vfio-pci"`)
	run(0, "gopmd hugepages reserve 16M --json", `"total":8`)
	run(0, "gopmd doctor --json "+guestNIC, `{"check":"hugepages","status":"ok"`, `{"check":"IOMMU","status":"ok"`)
	run(0, "gopmd devices unbind --json "+guestNIC, `"driver":""`)
	run(0, "gopmd devices bind --driver virtio_pci "+guestNIC, "virtio-pci", "eth")
	run(1, "gopmd hugepages reserve 64G", "kept 8")
	run(0, "cat /proc/sys/vm/nr_hugepages", "8\n")
}
