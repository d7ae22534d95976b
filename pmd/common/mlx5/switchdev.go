package mlx5

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/internal/abi/mlx5abi"
	"github.com/gopmd/gopmd/internal/sys/uverbs"
)

// checkEthernet refuses a function whose e-switch is in switchdev mode. There each
// send queue needs a rule in the e-switch, or its frames go nowhere, and a receive
// rule must match the source port, or it takes the representors' traffic too.
//
// Only the kernel's driver sets that mode, so a function on vfio-pci is never in it;
// see findFirmware for BlueField's Arm side.
func (f *function) checkEthernet() error {
	b, ok := f.backend.(*devx)
	if !ok {
		return nil
	}
	switchdev, err := b.inSwitchdevMode(f.rt.Config().Host, f.info.Address.String())
	if switchdev {
		err = fmt.Errorf("Ethernet in switchdev mode: %w; use one of its virtual functions, or net_af_xdp on its interface, "+ //nolint:staticcheck // a name
			"or run: devlink dev eswitch set pci/%v mode legacy", errors.ErrUnsupported, f.info.Address)
	}
	return f.named(err)
}

// representor matches the phys_port_name of a function's representor.
var representor = regexp.MustCompile(`^(c\d+)?pf\d+`)

// inSwitchdevMode asks mlx5_ib, which names a port's vport in that mode only. Before
// Linux 5.14 it cannot be asked, and the mode shows only in the representors. The
// physical port's own name and switch id are the same in both modes.
func (b *devx) inSwitchdevMode(h host.Host, address string) (bool, error) {
	out := uverbs.Blank[mlx5abi.PortInfo]()
	switch err := b.verbs.Call(mlx5abi.QueryPort).Uint32(mlx5abi.PortNumber, localPort).Out(mlx5abi.PortResult, out).Do(); {
	case err == nil:
		return uverbs.Decode[mlx5abi.PortInfo](out).Flags&mlx5abi.PortHasVport != 0, nil
	case errors.Is(err, unix.EOPNOTSUPP): // that mode, with no representor on the port
		return true, nil
	case !errors.Is(err, unix.EPROTONOSUPPORT):
		return false, b.fail("ask for the e-switch's mode", err)
	}
	dir := path.Join("/sys/bus/pci/devices", address, "net")
	names, _ := h.ReadDir(dir) // a function need not have an interface
	return slices.ContainsFunc(names, func(name string) bool {
		port, _ := host.ReadText(h, path.Join(dir, name, "phys_port_name"))
		return representor.MatchString(port)
	}), nil
}
