package linux_test

import (
	"os/exec"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
)

func TestMovedTapCarriesItsNewMTUWithFewPrivileges(t *testing.T) {
	netlab.NeedTap(t)
	for capabilities, mtu := range map[string]string{"-all,+net_admin": "to=3000", "-all": "to=65521"} {
		t.Run(capabilities, func(t *testing.T) {
			home, away := netlab.ForTest(t), netlab.ForTest(t)
			_, err := netlab.RunTool(t, home, "iproute2", "ip", "tuntap", "add", "ready", "mode", "tap", "user", "0")
			testenv.Must(t, err, home.SetUp("ready", true))
			command := fwdCommand(t, []string{"net_tap0,iface=ready"}, "--forward-mode=icmpecho", "--idle=sleep").Args
			setpriv := exec.Command(testenv.Program(t, "setpriv", "util-linux"), append([]string{"--bounding-set=" + capabilities}, command...)...)
			f := testprog.Start(t, home, setpriv).Await("tap attached")
			testenv.Must(t, home.AddAddress("ready", netlab.LeftIPv4+"/24"))
			netlab.CheckPing(t, home, netlab.RightIPv4)

			testenv.Must(t, home.Move("ready", away), away.SetMTU("ready", 3000), away.SetUp("ready", true), away.AddAddress("ready", netlab.LeftIPv4+"/24"))
			f.Await(mtu)
			testenv.Eventually(t, "a long ping is answered", func() bool {
				_, err := netlab.RunTool(t, away, "iputils-ping", "ping", "-n", "-c1", "-W0.3", "-s2900", "-Mdo", netlab.RightIPv4)
				return err == nil
			})
			away.Close()
			f.Expect(1, "has been deleted")
		})
	}
}
