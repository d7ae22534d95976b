package mlx5_test

import (
	"errors"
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

func TestUverbsFramesTooLong(t *testing.T) {
	k := newScriptedIB(t)
	k.host.SetFile("/sys/class/net/lab0/statistics/rx_length_errors", "5000000000\n")
	if n, err := k.open().FramesTooLong(); n != 5e9 {
		t.Errorf("got %d, %v", n, err)
	}
}
