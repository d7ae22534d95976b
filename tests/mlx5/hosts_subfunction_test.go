package mlx5_test

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/pciproxy"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/tool/selftest"
	"github.com/gopmd/gopmd/packet"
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

// TestSubfunction gives the parent no engines and no wire, so that using it fails. If
// GOPMD_SF_KERNEL names a guest kernel with CONFIG_MLX5_SF, Linux makes the sub-function.
func TestSubfunction(t *testing.T) {
	kernel := os.Getenv("GOPMD_SF_KERNEL")
	t.Run("drivers", func(t *testing.T) {
		if guest.Inside() {
			checkSubfunction(t)
			return
		}
		parent, child := hostModel(t, mlx5model.Config{Profile: "cx5"}), hostModel(t, mlx5model.Config{Profile: "bf3", Loopback: true})
		if kernel == "" {
			bootHost(t, "6.12", parent, child)
			return
		}
		mlx5model.Subdivide(parent, child)
		bootHost(t, kernel, parent)
		wantNoObjections(t, child)
	})
	if kernel != "" {
		t.Run("forwarding", func(t *testing.T) { forwardOnSubfunctions(t, kernel) })
	}
}

func checkSubfunction(t *testing.T) {
	var config eal.Config
	own := subfunction
	if _, err := os.Stat("/sys/bus/pci/devices/" + pciproxy.Address(1)); err == nil {
		config.Host = asSubfunction{parent: pciproxy.Address(0), child: pciproxy.Address(1)}
	} else {
		testenv.Eventually(t, "Linux has made the sub-function", func() bool {
			nodes, _ := filepath.Glob(path.Dir(subfunctionDir) + "/mlx5_core.sf.*/infiniband_verbs/uverbs*") // the pattern is well formed
			if len(nodes) > 0 {
				own = path.Base(path.Dir(path.Dir(nodes[0])))
			}
			return len(nodes) > 0
		})
	}
	name := "auxiliary:" + own
	within(t, "eth", own, config, func(g *uverbsGuest) {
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

// subfunctionScript has Linux ping on the first of three sub-functions, and gopmd forward
// on the second by DPDK's spelling and on the third as a Kubernetes pod is given it.
const subfunctionScript = `
echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
cd /sys/bus/auxiliary/devices
until [ "$(ls -d mlx5_core.sf.*/infiniband_verbs/* mlx5_core.sf.*/net/* 2>/dev/null | wc -l)" = 6 ]; do sleep 0.2; done
echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6
numbered() { dirname $(grep -lx $((%d + $1)) mlx5_core.sf.*/sfnum); }
ls -d mlx5_core.sf.*/net/* mlx5_core.sf.*/infiniband_verbs/*
link=$(ls $(numbered 0)/net)
ip address add 192.0.2.1/24 dev $link
ip link set $link up
until grep -q up /sys/class/net/$link/operstate; do sleep 0.1; done
ping -A -c 20 192.0.2.254 | grep loss

options="-- --forward-mode=macswap --port-topology=loop --total-num-mbufs=4096 --stats-period=0"
gopmd fwd -l 0 -a auxiliary:$(numbered 1) $options &
echo it started; read _; kill $!; wait $!
PCIDEVICE_EXAMPLE_COM_SF=$(numbered 2) gopmd fwd -l 0 $options &
echo it started; read _; kill $!; wait $!
echo %s >/sys/bus/pci/drivers/mlx5_core/unbind
dmesg | grep -E 'mlx5|WARNING|Call Trace'
`

func forwardOnSubfunctions(t *testing.T, kernel string) {
	parent, children := peerModel(t, "cx6dx"), []*mlx5model.Model{peerModel(t, "cx6dx"), peerModel(t, "cx6dx"), peerModel(t, "cx6dx")}
	mlx5model.Subdivide(parent, children...)
	answerPings(children[0])
	config := guest.Config{
		Kernel: kernel, Modules: []string{mlx5Core, "ib_uverbs", "mlx5_ib"}, Programs: []string{"./cmd/gopmd"}, Hugepages: 48, Timeout: 10 * time.Minute,
	}
	pciproxy.Attach(t, &config, parent)
	g := guest.Start(t, config, fmt.Sprintf(subfunctionScript, mlx5model.FirstSFNumber, pciproxy.Address(0)))
	for _, m := range children[1:] {
		g.Expect("it started")
		probe := wireDatagram(m.MAC(), 60, 0)
		packet.Ethernet(probe).SetSource(packet.MAC{2}) // so that checkMACSwap ignores late replies
		testenv.Eventually(t, "a frame comes back", func() bool {
			m.Inject(probe)
			time.Sleep(500 * time.Millisecond) // or probes fill the ring before it is polled
			return len(m.Sent()) > 0
		})
		checkMACSwap(t, g, m, 1514)
		g.Send("")
	}
	output := g.Wait()
	t.Log("in the guest:\n" + output)
	wantInOutput(t, output, "20 packets received, 0% packet loss")
	wantQuietKernel(t, output)
	for _, m := range append(children, parent) {
		wantNothingLeft(t, m)
	}
}
