package mlx5_test

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	abi "github.com/gopmd/gopmd/internal/abi/mlx5abi"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
)

func TestSwitchdevModeRefusesVDPAAndOldKernels(t *testing.T) {
	for name, c := range map[string]struct {
		flags     uint64
		answer    error
		neighbour string // the phys_port_name of one of the function's interfaces
		switchdev bool
	}{
		"legacy":             {neighbour: "p0"},
		"dual-port RoCE":     {flags: 1 << 1},
		"switchdev":          {flags: abi.PortHasVport | 1<<5, switchdev: true},
		"no representor":     {answer: unix.EOPNOTSUPP, switchdev: true},
		"old Linux":          {answer: unix.EPROTONOSUPPORT, neighbour: "p0"},
		"old Linux with VFs": {answer: unix.EPROTONOSUPPORT, neighbour: "pf0vf1", switchdev: true},
		"old Linux on Arm":   {answer: unix.EPROTONOSUPPORT, neighbour: "c1pf0", switchdev: true},
	} {
		t.Run(name, func(t *testing.T) {
			k := newScriptedIB(t)
			k.portFlags = c.flags
			k.host.SetFile("/sys/bus/pci/devices/"+k.address+"/net/lab1/phys_port_name", c.neighbour+"\n")
			k.host.SetFile("/sys/class/net/lab1/phys_port_name", c.neighbour+"\n")
			k.refuse = func(r *uverbs.Request) error { return map[uverbs.Method]error{abi.QueryPort: c.answer}[r.Method] }
			d, err := mlx5.Open(k.rt, k.address, mlx5.ClassVDPA)
			if !c.switchdev {
				k.must(err)
				k.must(d.Close())
				return
			}
			k.wantError(err, errors.ErrUnsupported, "devlink dev eswitch set pci/"+k.address+" mode legacy")
			if errors.Is(c.answer, unix.EPROTONOSUPPORT) {
				_, err = mlx5.Open(k.rt, k.address, mlx5.ClassEth)
				k.wantError(err, errors.ErrUnsupported, "Linux 5.14")
			}
			if leaks := k.host.Leaks(); leaks != nil {
				t.Errorf("the refusal left %q", leaks)
			}
			d, err = mlx5.Open(k.rt, k.address, mlx5.ClassCrypto)
			k.must(err)
			k.must(d.Close())
		})
	}
}

// TestFindingRepresentors has two bonded functions on BlueField, of which ours has id 0.
func TestFindingRepresentors(t *testing.T) {
	k := newScriptedIB(t)
	netdevs := map[uint32]string{}
	for i, name := range []string{"c1pf0", "c1pf0vf0", "pf0sf8", "c1pf0sf8", "p0", "c1pf1", "c1pf1vf0", "c1pf1vf1"} {
		port := abi.PortInfo{Flags: abi.PortHasVport | abi.PortHasOwner, Vport: uint16(i), Owner: uint16(i / 5)}
		k.switchPorts, netdevs[uint32(i+1)] = append(k.switchPorts, port), "of-"+name
		k.host.SetFile("/sys/class/net/of-"+name+"/phys_port_name", name+"\n")
	}
	for name, want := range map[string]string{
		"hpf": "of-c1pf0", "pf1hpf": "of-c1pf1", "vf0": "of-c1pf0vf0", "pf1vf0": "of-c1pf1vf0", "c0sf8": "of-pf0sf8", "c1pf0sf8": "of-c1pf0sf8",
		"sf8": "choose among [c0pf0sf8 c1pf0sf8]", "vf1": "no such representor", "c2vf0": "no such representor",
	} {
		d, err := mlx5.OpenEthernet(k.rt, k.address+"_representor_"+name, func(string) (map[uint32]string, error) { return netdevs, nil })
		if err == nil {
			if k.must(d.Close()); d.Interface() != want {
				t.Errorf("%s is %s, want %s", name, d.Interface(), want)
			}
		} else if !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", name, err, want)
		}
	}
}

func TestUverbsFramesTooLong(t *testing.T) {
	k := newScriptedIB(t)
	k.host.SetFile("/sys/class/net/lab0/statistics/rx_length_errors", "5000000000\n")
	if n, err := k.open().FramesTooLong(); n != 5e9 {
		t.Errorf("got %d, %v", n, err)
	}
}
