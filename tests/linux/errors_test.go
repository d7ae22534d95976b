package linux_test

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func TestErrorsNameCauseAndRemedy(t *testing.T) {
	n := netlab.SilentPair(t, netlab.VethOptions{})
	netlab.NeedTap(t)
	for _, args := range []string{"tuntap add single mode tap", "tuntap add layer3 mode tun"} {
		_, err := netlab.RunTool(t, n, "iproute2", "ip", strings.Fields(args)...)
		testenv.Must(t, err)
	}
	for _, c := range []struct {
		devices, args string
		without       string // a capability
		want          []string
	}{
		{devices: "net_af_packet0", want: []string{"net_af_packet0", "iface=eth1"}},
		{devices: "net_af_packet0,iface=absent", want: []string{`"absent"`, "no such device", `"a"`, `"b"`}},
		{devices: "net_af_packet0,iface=layer3", want: []string{`"layer3"`, "choose an Ethernet interface"}},
		{devices: "net_af_packet0,iface=a,frames=1", want: []string{`"frames"`, "framecnt"}},
		{devices: "net_af_packet0,iface=a,framesz=1000", want: []string{"framesz 1000", "multiple of 16"}},
		{devices: "net_af_packet0,iface=a,blocksz=1000", want: []string{"blocksz 1000", "holds a frame of 2048"}},
		{devices: "net_af_packet0,iface=a,framecnt=8000000", want: []string{"framecnt 8000000", "1 GiB"}},
		{devices: "net_af_packet0,iface=a,fanout_mode=fair", want: []string{`"fair"`, "rollover"}},
		{devices: "net_af_packet0,iface=a,qpairs=1", args: "--rxq=2 --txq=2", want: []string{"raise qpairs"}},
		{devices: "net_af_packet0,iface=a", without: "net_raw", want: []string{`"a"`, "queue 0", "setcap cap_net_raw+ep"}},
		{devices: "net_af_packet0,iface=a", args: "--max-pkt-len=9000", without: "net_admin", want: []string{`"a"`, "MTU 8982", "setcap cap_net_admin+ep"}},
		{devices: "net_tap0,iface=new", without: "net_admin", want: []string{`"new"`, "queue 0", "setcap cap_net_admin+ep"}},
		{devices: "net_tap0,iface=a", want: []string{`"a"`, "veth, not a tap", "net_af_packet"}},
		{devices: "net_tap0,iface=layer3", want: []string{`"layer3"`, "choose an Ethernet interface"}},
		{devices: "net_tap0,iface=twice net_tap1,iface=twice", want: []string{"net_tap1", `"twice"`, "has it open"}},
		{devices: "net_tap0,iface=single net_tap1,iface=single", want: []string{"net_tap1", `"single"`, "has it open"}},
		{devices: "net_tap0,iface=single", args: "--rxq=2 --txq=2", want: []string{`"single"`, "multi_queue"}},
		{devices: "net_tap0,iface=a-name-that-is-too-long", want: []string{"at most 15 bytes"}},
		{devices: "net_tap0,iface=a%s", want: []string{`"a%s"`, "only in one %d"}},
		{devices: "net_tap0,mac=1:2", want: []string{`"1:2"`, "not a MAC address"}},
		{devices: "net_tap0,remote=a", want: []string{"remote", "net_af_packet"}},
		{devices: "net_tap0", args: "--max-pkt-len=65553", want: []string{"MTU 65535", "choose 68 to"}},
	} {
		t.Run(c.devices+c.args+c.without, func(t *testing.T) {
			command := append(fwdCommand(t, strings.Fields(c.devices), strings.Fields(c.args)...).Args, "--duration=0.1")
			if c.without != "" {
				command = append([]string{"--bounding-set=-" + c.without}, command...)
			}
			output, err := netlab.RunTool(t, n, "util-linux", "setpriv", command...)
			if !errors.As(err, new(*exec.ExitError)) {
				t.Fatalf("got %v, want a failure:\n%s", err, output)
			}
			for _, want := range c.want {
				if !strings.Contains(output, want) {
					t.Errorf("%q is not in: %s", want, output)
				}
			}
		})
	}
}

func TestDocumentedPrivilegesSuffice(t *testing.T) {
	n := netlab.SilentPair(t, netlab.VethOptions{})
	netlab.NeedTap(t)
	_, err := netlab.RunTool(t, n, "iproute2", "ip", "tuntap", "add", "ready", "mode", "tap", "multi_queue", "user", "0")
	testenv.Must(t, err, n.SetUp("ready", true))
	for device, capabilities := range map[string]string{
		"net_af_packet0,iface=a": "-all,+net_raw",
		"net_tap0,iface=new":     "-all,+net_admin",
		"net_tap0,iface=ready":   "-all",
	} {
		command := fwdCommand(t, []string{device}, "--rxq=2", "--txq=2", "--duration=0.1").Args
		if _, err := netlab.RunTool(t, n, "util-linux", "setpriv", append([]string{"--bounding-set=" + capabilities}, command...)...); err != nil {
			t.Error(err)
		}
	}
}
