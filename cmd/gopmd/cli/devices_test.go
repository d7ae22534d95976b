package cli

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/vishvananda/netlink"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/sim"
)

// classModel is a device of which only the class matters.
type classModel struct {
	sim.Model
	class uint32
}

func (m classModel) Describe() sim.Description { return sim.Description{Class: m.class} }
func (classModel) Connect(sim.Bus)             {}
func (classModel) Reset()                      {}

// mockMachine has two NICs in one IOMMU group, and a disk.
func mockMachine(t *testing.T, config sim.Config) *sim.Host {
	h := sim.New(config)
	first, err1 := h.Attach(classModel{class: 0x020000}, sim.Slot{Driver: "ixgbe", Interface: "eth0"})
	_, err2 := h.Attach(classModel{class: 0x020000}, sim.Slot{Driver: "ixgbe", Interface: "eth1", GroupWith: first})
	_, err3 := h.Attach(classModel{class: 0x010802}, sim.Slot{Driver: "nvme"})
	testenv.Must(t, err1, err2, err3)
	t.Cleanup(func() { testenv.Must(t, h.Close()) })
	return h
}

// outcome returns what a command printed, with spaces squeezed, and how it ended.
func outcome(cmd *cobra.Command, line string) string {
	var out strings.Builder
	cmd.SetArgs(append([]string{}, strings.Fields(line)...))
	cmd.SetOut(&out)
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	if err := cmd.Execute(); errors.Is(err, eal.ErrUsage) {
		fmt.Fprint(&out, "usage: ", err)
	} else if err != nil {
		fmt.Fprint(&out, "failure: ", err)
	}
	return strings.Join(strings.Fields(out.String()), " ") + "$"
}

func TestDevicesCommand(t *testing.T) {
	h := mockMachine(t, sim.Config{})
	inUse := func(iface string) string { return map[string]string{"eth1": "it has the default route"}[iface] }
	for _, step := range [][2]string{
		{"bind eth0 eth1", "failure: f51a:02:00.0 is in use, so nothing was changed: it has the default route"},
		{"bind eth0 eth9", `usage: "eth9" is not`},
		{"bind --driver nvme eth0", "failure: nvme did not take"},
		{"", "ixgbe eth0 f51a:02:00.0 0000:0000 0200 0 1 ixgbe eth1 (in use)$"},
		{"--all", "nvme - (in use)$"},
		{"unbind f51a:03:00.0", "storage controller"},
		{"bind F51A:1:0.0", "f51a:01:00.0 0000:0000 0200 0 1 vfio-pci -$"},
		{"unbind eth1", "add --force"},
		{"unbind --force --json eth1", `"iommu_group":1,"driver":""}]}$`},
		{"bind --driver kernel f51a:01:00.0", "ixgbe eth0$"},
		{"bind --driver uio_pci_generic eth0", "an IOMMU translates"},
		{"bind", "usage: "}, {"bnd eth0", "usage: "}, {"bind --forc eth0", "usage: "},
	} {
		if got := outcome(devicesCommand(h, inUse), step[0]); !strings.Contains(got, step[1]) {
			t.Errorf("%q gave %s\nwant %s", step[0], got, step[1])
		}
	}
}

func TestDevicesCommandWithoutIOMMU(t *testing.T) {
	h := mockMachine(t, sim.Config{IOMMU: sim.IOMMUOff})
	inUse := func(iface string) string { return map[string]string{"eth1": "it has the default route"}[iface] }
	run := func(line, want string) {
		t.Helper()
		testenv.WantText(t, outcome(devicesCommand(h, inUse), line), want)
	}
	run("bind eth0", "gopmd devices bind --driver uio_pci_generic f51a:01:00.0")
	run("bind --driver uio_pci_generic eth1", "it has the default route")
	run("bind --driver IGB-UIO eth0", "igb_uio -$")
	node, err := h.Open("/dev/uio0")
	testenv.Must(t, err)
	run("bind --driver kernel f51a:01:00.0", "a process has it open")
	testenv.Must(t, node.Close())
	run("bind --driver kernel f51a:01:00.0", "ixgbe eth0$")
}

func TestAnInterfaceInAnotherNamespaceCountsAsInUse(t *testing.T) {
	h := mockMachine(t, sim.Config{})
	folder := "/sys/bus/pci/devices/f51a:01:00.0/net"
	h.Delete(folder)
	h.FS().SetDir(folder)
	got := outcome(devicesCommand(h, func(string) string { return "" }), "bind f51a:01:00.0")
	testenv.WantText(t, got, "in use, so nothing was changed: its interface is in another network namespace")
}

func TestInterfaceInUse(t *testing.T) {
	ns := netlab.ForTest(t)
	check := func(name, want string) {
		t.Helper()
		var got string
		testenv.Must(t, ns.Do(func() error { got = interfaceInUse(name); return nil }))
		if (got == "") != (want == "") || !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	testenv.Must(t, ns.Netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "nic"}, PeerName: "peer"}),
		ns.SetUp("nic", true), ns.SetUp("peer", true), ns.AddAddress("nic", "169.254.0.1/16"))
	check("nic", "")
	check("absent", "cannot be read")
	testenv.Must(t, ns.WithLink("nic", func(nic netlink.Link) error {
		return ns.Netlink.LinkAdd(&netlink.Macvlan{LinkAttrs: netlink.LinkAttrs{Name: "upper", ParentIndex: nic.Attrs().Index}})
	}), ns.SetUp("upper", true), ns.AddAddress("upper", "192.0.2.1/24"))
	check("upper", "192.0.2.0/24")
	check("nic", `through "upper"`)
	testenv.Must(t, ns.SetUp("nic", false))
	check("nic", "")
}
