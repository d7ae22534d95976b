package mlx5

import (
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// When all of an adapter's ports are in one of Linux's bonds, mlx5_core bonds them in
// hardware (LAG). Only the first function keeps its RDMA device, which then has every port.

var uplinkName = regexp.MustCompile(`^p\d+$`)

// bond is the Linux bond that a function's physical port is in.
type bond struct {
	name    string // empty if there is none
	members []string
}

func (f *function) findBond() bond {
	h := f.rt.Config().Host
	for _, netdev := range f.info.Interfaces {
		if len(f.info.Interfaces) > 1 && !uplinkName.MatchString(portName(h, netdev)) {
			continue
		}
		master := path.Join(netClass, netdev, "master")
		target, notMember := h.Readlink(master)
		if members, notBond := host.ReadText(h, master+"/bonding/slaves"); notMember == nil && notBond == nil {
			return bond{path.Base(target), strings.Fields(members)}
		}
	}
	return bond{}
}

// functions returns the addresses of the members on mlx5_core, by whether they have an RDMA device.
func (b bond) functions(h host.Host) (with, without []string) {
	for _, member := range b.members {
		dir := path.Join(netClass, member, "device")
		target, _ := h.Readlink(dir)
		if driver, _ := h.Readlink(dir + "/driver"); path.Base(driver) != "mlx5_core" {
			continue
		}
		if names, _ := h.ReadDir(dir + "/infiniband"); len(names) > 0 {
			with = append(with, path.Base(target))
		} else {
			without = append(without, path.Base(target))
		}
	}
	return with, without
}

// inHardware does not go by the RDMA device's name alone, which udev may change.
func (b bond) inHardware(h host.Host, device uverbs.Device) bool {
	_, without := b.functions(h)
	return b.name != "" && (len(without) > 0 || strings.Contains(device.Name, "bond"))
}

// explainNoRDMA says why a function on mlx5_core has no RDMA device.
func (f *function) explainNoRDMA() error {
	b := f.findBond()
	if with, _ := b.functions(f.rt.Config().Host); len(with) > 0 {
		return fmt.Errorf("its port is in %s, which the adapter offers as one device: open %s, or take the port out of the bond", b.name, with[0])
	}
	if f.name.Subfunction != "" {
		return fmt.Errorf("it has no RDMA device: run modprobe -a ib_uverbs mlx5_ib, and then: "+
			"devlink dev param set %[1]s name enable_rdma value true cmode driverinit && devlink dev reload %[1]s", f.devlinkName())
	}
	return errors.New("mlx5_core holds it, but it has no RDMA device: run modprobe -a ib_uverbs mlx5_ib, or bind it to vfio-pci")
}

// Affinities returns the values of prm.TiscAffinity to share out among send queues.
// There are several if ports are bonded, unless the adapter picks one by a hash.
func (d *Device) Affinities() []uint32 {
	b, ok := d.backend.(*devx)
	if !ok || !b.bonded {
		return []uint32{0}
	}
	// Kernels that refuse the question have no hash either.
	out := prm.Out.New()
	if d.Exec(prm.In.Command(prm.OpQueryLAG, 0), out) == nil && prm.LAGSelectMode.Get(out[prm.Out.Size-prm.LAG.Size:]) != 0 {
		return []uint32{0}
	}
	ports := []uint32{1, 2, 3, 4, 5, 6, 7, 8}
	return ports[:min(max(int(prm.CapLAGPorts.Get(d.caps.Page(prm.CapTypeGeneral))), 1), len(ports))]
}

// LeaveLACP keeps LACP's frames for Linux, if the port is in one of its bonds, until the
// result is closed. No root rule of priority 0 may match them.
func (d *Device) LeaveLACP() (io.Closer, error) {
	b, ok := d.backend.(*devx)
	if !ok || b.bond.name == "" || d.name.Representor != "" {
		return new(Closers), nil
	}
	const slowProtocols = 0x8809
	rule := Rule{Mask: prm.Match.New(), Value: prm.Match.New()}
	prm.MatchEtherType.Set(rule.Mask, prm.MatchEtherType.Max())
	prm.MatchEtherType.Set(rule.Value, slowProtocols)
	return b.addRootRule(rule)
}
