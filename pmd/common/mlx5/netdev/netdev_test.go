package netdev

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
)

// sysfs stands for what /sys says of the adapter's interface.
type sysfs struct {
	mlx5.Port
	mac packet.MAC
}

func (s sysfs) MAC() (packet.MAC, error) { return s.mac, nil }
func (sysfs) Link() (mlx5.Link, error)   { return mlx5.Link{Up: true, Mbps: 25000}, nil }

func TestControlsAnInterface(t *testing.T) {
	testenv.Program(t, "bridge", "iproute2")
	ns := netlab.SilentPair(t, netlab.VethOptions{})
	run := func(script string) string {
		var output strings.Builder
		cmd := exec.Command("sh", "-ec", script)
		cmd.Stdout, cmd.Stderr = &output, &output
		if err := ns.Run(cmd); err != nil {
			t.Fatalf("%s: %v\n%s", script, err, &output)
		}
		return output.String()
	}
	shows := func(want bool, texts ...string) {
		t.Helper()
		state := run("ip -d link show dev a; bridge fdb show dev a")
		for _, text := range texts {
			if strings.Contains(state, text) != want {
				t.Errorf("want %v of %q in\n%s", want, text, state)
			}
		}
	}
	run("ip link set dev a address 02:00:00:00:00:01")
	var p mlx5.Netdev
	open := func(last byte) error {
		return ns.Do(func() (err error) {
			p, err = Open("a", sysfs{mac: packet.MAC{2, 0, 0, 0, 0, last}})
			return err
		})
	}
	if err := open(9); err == nil || !strings.Contains(err.Error(), "not the adapter's") {
		t.Fatalf("opening a namesake: %v", err)
	}
	testenv.Must(t, open(1))

	for _, want := range []mlx5.Link{{}, {Up: true, Mbps: 25000}} {
		testenv.Must(t, p.SetUp(want.Up))
		if link, err := p.Link(); link != want {
			t.Errorf("the link is %+v, %v; want %+v", link, err, want)
		}
	}
	testenv.Must(t, p.SetMTU(9000))
	if current, largest, err := p.MTU(); current != 9000 || largest != 65535 {
		t.Errorf("the MTU is %d of %d, %v", current, largest, err)
	}
	group := packet.MAC{1, 0, 0x5e, 0, 0, 7}
	testenv.Must(t, p.SetFilter(mlx5.Filter{Promiscuous: true, Multicast: []packet.MAC{group, group}}))
	shows(true, "promiscuity 1", "01:00:5e:00:00:07")
	testenv.Must(t, p.SetFilter(mlx5.Filter{AllMulticast: true}))
	shows(false, "promiscuity 1", "01:00:5e:00:00:07", "allmulti 0")
	testenv.Must(t, p.SetFilter(mlx5.Filter{Unicast: []packet.MAC{{2, 0, 0, 0, 0, 2}}}))
	shows(true, "02:00:00:00:00:02")
	testenv.Must(t, p.Close())
	shows(false, "promiscuity 1", "02:00:00:00:00:02")
}
