package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
)

func TestMain(m *testing.M) { testprog.Main(m) }

// TestTwoEndpoints joins two Linux hosts through two copies of the program.
func TestTwoEndpoints(t *testing.T) {
	for name, c := range map[string]struct {
		options [2]string
		far     string
	}{
		"bridged": {[2]string{"--kind VXLAN --id 7", "--kind vxlan --id 7"}, "10.0.0.3"},
		"encrypted": {[2]string{
			"--kind esp --id 256 --remote-id 257 --in-key a --out-key b --inside 10.0.0.1/24 --far 10.0.1.0/24",
			"--kind esp --id 257 --remote-id 256 --in-key b --out-key a --inside 10.0.1.1/24 --far 10.0.0.0/24",
		}, "10.0.1.2"},
	} {
		t.Run(name, func(t *testing.T) {
			line, folder := netlab.Line{Left: netlab.ForTest(t), Middle: netlab.ForTest(t), Right: netlab.ForTest(t)}, t.TempDir()
			testenv.Must(t, line.Middle.Silence(),
				netlab.Veth(netlab.End{In: line.Middle, Name: "out0"}, netlab.End{In: line.Middle, Name: "out1"}, netlab.VethOptions{}),
				os.WriteFile(filepath.Join(folder, "a"), []byte(strings.Repeat("a1", 20)+"\r\n"), 0o600),
				os.WriteFile(filepath.Join(folder, "b"), []byte("0x"+strings.Repeat("B2", 36)), 0o600))
			var programs []*testprog.Process
			for i, n := range []*netlab.Namespace{line.Left, line.Right} {
				testenv.Must(t, netlab.Veth(netlab.End{In: n, Name: "eth"}, netlab.End{In: line.Middle, Name: fmt.Sprint("in", i)}, netlab.VethOptions{}),
					n.AddAddress("eth", []string{"10.0.0.2", c.far}[i]+"/24"))
				if name == "encrypted" {
					_, err := netlab.RunTool(t, n, "iproute2", "ip", "route", "add", "default", "via", fmt.Sprintf("10.0.%d.1", i))
					testenv.Must(t, err)
				}
				cmd := exec.Command(testprog.Build(t, "examples/tunnel"), strings.Fields(fmt.Sprintf(
					"--no-huge --vdev net_af_packet0,iface=in%d --vdev net_af_packet1,iface=out%[1]d -- --outside 192.0.2.%d/24 --remote 192.0.2.%d %s", i, i+1, 2-i, c.options[i]))...)
				cmd.Dir = folder
				programs = append(programs, testprog.Start(t, line.Middle, cmd).Await("tunnelling to"))
			}
			netlab.CheckPing(t, line.Left, c.far)
			netlab.EchoStream(t, line, c.far+":7000", c.far+":7000", new(net.Dialer), 1<<20)
			for _, p := range programs {
				t.Log(p.Stop().Output())
			}
		})
	}
}

func TestBadOptions(t *testing.T) {
	const ends, routed = "--outside 192.0.2.1/24 --remote 192.0.2.2 ", " --inside 10.0.0.1/24 --far 10.0.1.0/24"
	for args, want := range map[string]string{
		"--kind gre":                    "give --kind, --outside and --remote",
		ends + "--kind pptp":            "write vxlan, geneve",
		ends + "--kind vxlan" + routed:  "leave out --inside",
		ends + "--kind GTP-U":           "both --inside and --far",
		ends + "--kind esp" + routed:    "--out-key and --in-key",
		ends + "--kind gre --in-key in": "encrypts nothing",
	} {
		_, err := parseOptions(strings.Fields(args))
		testenv.WantError(t, err, want)
	}
}
