package examples

import (
	"bytes"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/gopmd/gopmd/internal/testing/captest"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testpmd"
)

const l2fwd = "examples/l2fwd"

func TestL2fwd(t *testing.T) {
	t.Run("Linux", testL2fwdBetweenHosts)
	t.Run("DPDK", testL2fwdRewritesAsDPDK)
	t.Run("pairs", testL2fwdPairs)
	t.Run("period", func(t *testing.T) {
		start(t, nil, l2fwd, "--no-huge --vdev net_ring0 -- -T 1").Await("port 0: received 0,").Stop()
	})
	t.Run("options", testL2fwdOptions)
}

func testL2fwdBetweenHosts(t *testing.T) {
	for _, option := range []string{"--no-mac-updating", "--mac-updating"} {
		t.Run(option, func(t *testing.T) {
			line := netlab.LineForTest(t, netlab.VethOptions{})
			if option == "--mac-updating" { // hosts then hear only if they have the addresses that it writes
				for port, host := range []*netlab.Namespace{line.Left, line.Right} {
					testenv.Must(t, host.WithLink("eth", func(link netlink.Link) error {
						return host.Netlink.LinkSetHardwareAddr(link, net.HardwareAddr{2, 0, 0, 0, 0, byte(port)})
					}))
				}
			}
			p := start(t, line.Middle, l2fwd, bridgePorts+" -- -p 3 -P -q 2", option).Await("forwards to port 0")
			checkBridge(t, line)
			p.Stop()
		})
	}
}

// DPDK's l2fwd is not packaged. The mac mode of testpmd has the same pairs and rewriting.
func testL2fwdRewritesAsDPDK(t *testing.T) {
	const ports = 4
	// run returns what each port sent, with its own address, which the program prints, blanked.
	run := func(forward func(c capturePorts) (output string), address string) (sent [][]byte) {
		c := newCapturePorts(t, ports, labelledFrames)
		output := forward(c)
		for port := range ports {
			match := regexp.MustCompile(fmt.Sprintf(address, port) + `((?:\w\w:){5}\w\w)`).FindStringSubmatch(output)
			if match == nil {
				t.Fatalf("port %d has no address in:\n%s", port, output)
			}
			own, err := net.ParseMAC(match[1])
			testenv.Must(t, err)
			for _, frame := range c.sent(t, port) {
				sent = append(sent, bytes.Replace(frame, own, []byte("-own--"), 1))
			}
		}
		return sent
	}
	want := run(func(c capturePorts) string {
		p := testpmd.Run(t, testpmd.Options{CPU: firstCPU(t), EAL: c.args, Args: []string{"--no-flush-rx", "--forward-mode=mac"}})
		c.await(t, 0, 1, 2, 3)
		p.Stop()
		return p.Output()
	}, "Port %d: ")
	got := run(func(c capturePorts) string {
		p := start(t, nil, l2fwd, "--no-huge -n 4", append(c.args, "--", "-q", "8", "-p", "f")...)
		c.await(t, 0, 1, 2, 3)
		return p.Stop().Stdout()
	}, `port %d \(\w+, `)
	captest.Equal(t, got, want)
}

func labelledFrames(port int) (frames [][]byte) {
	for i := range 50 {
		frames = append(frames, fmt.Appendf(nil, "dst---src---\x88\xb5 frame %50d of port %d", i, port))
	}
	return frames
}

func testL2fwdPairs(t *testing.T) {
	for options, peers := range map[string]map[int]int{
		"":                           {0: 1, 1: 0, 2: 3, 3: 2},
		"-p 0xA":                     {1: 3, 3: 1},
		"-p0d -q3":                   {0: 2, 2: 0, 3: 3},
		"-p 4":                       {2: 2},
		"-p f --portmap=(0,2)(1,3)":  {0: 2, 2: 0, 1: 3, 3: 1},
		"--portmap (3,0),(1,1) -T 0": {0: 3, 3: 0, 1: 1},
	} {
		c := newCapturePorts(t, 4, labelledFrames)
		p := start(t, nil, l2fwd, "--no-huge", slices.Concat(c.args, strings.Fields("-- --no-mac-updating "+options))...)
		for port := range peers {
			c.await(t, port)
		}
		p.Stop()
		for port := range 4 {
			var want [][]byte
			if peer, enabled := peers[port]; enabled {
				want = labelledFrames(peer)
				p.Expect(0, fmt.Sprintf("port %d: received 50, sent 50, dropped 0", port))
			}
			if got := c.sent(t, port); !slices.EqualFunc(got, want, bytes.Equal) {
				t.Errorf("%q: port %d sent %q", options, port, got)
			}
		}
	}
}

func testL2fwdOptions(t *testing.T) {
	const ports = "--no-huge --vdev net_null0 --vdev net_null1 --vdev net_null2 -- "
	checkEndings(t, l2fwd, []ending{
		{"--help", 0, "--portmap PAIRS"},
		{"--no-huge", 2, "no port is named"},
		{"-p 3 --", 2, "not an EAL option"},
		{ports + "-p 0", 2, "hexadecimal mask"},
		{ports + "-p xyz", 2, "hexadecimal mask"},
		{ports + "-p 9", 2, "use bits of 0x7"},
		{ports + "-q 0", 2, "1 or more"},
		{ports + "-T -1", 2, "0 to 86400"},
		{ports + "-T 86401", 2, "0 to 86400"},
		{ports + "--portmap (0,1)(2", 2, "such as (0,2)(1,3)"},
		{ports + "--portmap (0,3)", 2, "port 3 is not among"},
		{ports + "--portmap (0,2) -p 3", 2, "port 2 is not among"},
		{ports + "--portmap (0,1)(1,2)", 2, "port 1 is in two pairs"},
		{ports + "--fast", 2, "unknown flag"},
		{ports + "3", 2, `"3" is not an option`},
		{fmt.Sprint("-l ", firstCPU(t), " ", ports, "-q 2"), 2, "give -q 3"},
	})
}
