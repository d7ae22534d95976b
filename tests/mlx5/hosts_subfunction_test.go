package mlx5_test

import (
	"io/fs"
	"path"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/tool/selftest"
	"github.com/gopmd/gopmd/pmd/vdpa"
)

const subfunction = "mlx5_core.sf.2"

// asSubfunction shows one function in sysfs as a sub-function of another. Debian builds
// its kernels without CONFIG_MLX5_SF, so they cannot make one. To a program, the two
// differ only in those files.
type asSubfunction struct {
	host.Linux
	parent, child string
}

const subfunctionDir = "/sys/bus/auxiliary/devices/" + subfunction

func (h asSubfunction) ReadDir(name string) ([]string, error) {
	return h.Linux.ReadDir(strings.Replace(name, subfunctionDir, "/sys/bus/pci/devices/"+h.child, 1))
}

func (h asSubfunction) Readlink(name string) (string, error) {
	if name == subfunctionDir {
		return path.Join("../../../devices/pci0000:00", h.parent, subfunction), nil
	}
	if strings.HasPrefix(name, path.Dir(subfunctionDir)) {
		return "", fs.ErrNotExist
	}
	target, err := h.Linux.Readlink(name)
	if path.Base(target) == h.child {
		target = "../../../" + subfunction
	}
	return target, err
}

// TestSubfunction gives the parent no engines and no wire, so that using it fails.
func TestSubfunction(t *testing.T) {
	if !guest.Inside() {
		bootHost(t, "6.12", hostModel(t, mlx5model.Config{Profile: "cx5"}), hostModel(t, mlx5model.Config{Profile: "bf3", Loopback: true}))
		return
	}
	const name = "auxiliary:" + subfunction
	config := eal.Config{Host: asSubfunction{parent: pciproxy.Address(0), child: pciproxy.Address(1)}}
	within(t, "eth", subfunction, config, func(g *uverbsGuest) {
		p := g.openPort()
		if p.port.Name() != name {
			g.Errorf("the port is called %s", p.port.Name())
		}
		p.exchange(p.port.Info().MAC, 60, 1514)
		_, err := ethdev.Open(g.rt, "auxiliary:mlx5_core.sf.3", ethdev.Config{})
		g.wantRefusal(err, "auxiliary:mlx5_core.sf.3: ", "/sys/bus/auxiliary/devices lists")
	})
	within(t, "crypto", name, config, (*uverbsGuest).checkCrypto)
	within(t, "regex", name, config, (*uverbsGuest).checkRegex)
	within(t, "vdpa", name, config, func(g *uverbsGuest) {
		g.keep(vdpa.Open(g.rt, name+",class=vdpa", vdpa.Config{Socket: path.Join(g.TempDir(), "socket")}))
	})
	config.Devices = []string{name + ",class=eth"}
	checkSelftest(t, selftest.Config{EAL: config}, "sub-function")
}
