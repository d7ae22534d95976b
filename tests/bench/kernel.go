package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/gopmd/gopmd/internal/testing/netlab"
)

const (
	// afPacket has the same rings and way out for both programs: DPDK's defaults.
	afPacket  = "net_af_packet0,framecnt=512,qdisc_bypass=1"
	idleSleep = "--idle=sleep"
)

func init() {
	polling := macSwapper{gopmd{}, afPacket, nil}
	register(suite{
		name: "af_packet", order: 33,
		rows: []row{{title: "AF_PACKET macswap on a veth, behind gopmd's generator", unit: "Mpps", wanted: "1.1x"}},
		ours: polling.behind(afPacket), reference: macSwapper{dpdk{}, afPacket, nil}.behind(afPacket),
	}, suite{
		name: "tcp", order: 34,
		rows: []row{{title: "TCP (iperf3) forwarded between two veths by AF_PACKET ports", unit: "Gbit/s", against: "Linux bridge", wanted: "1.0x"}},
		ours: tcpThrough(forwarder("net_af_packet")), reference: tcpThrough(bridge),
	}, suite{
		name: "idle-cpu", order: 35,
		rows: []row{{title: "CPU used by an idle AF_PACKET port with --idle=sleep", unit: "%", against: "polling", wanted: "under 2%", lowerIsBetter: true}},
		ours: idleCPU(afPacket, idleSleep), reference: idleCPU(afPacket),
	}, suite{
		name: "idle-load", order: 36,
		rows: []row{{title: "AF_PACKET macswap on a veth under full load, with --idle=sleep", unit: "Mpps", against: "polling", wanted: "0.97x"}},
		ours: macSwapper{gopmd{}, afPacket, []string{idleSleep}}.behind(afPacket), reference: polling.behind(afPacket),
	})
}

// onVeth gives each run a new, silent veth pair, with an end for a device on either side.
// The devices lack only their iface.
func onVeth(deviceA, deviceB string, run func(l *lab, a, b end) (float64, error)) measure {
	return single(func(l *lab) (float64, error) {
		n, err := netlab.New()
		if err != nil {
			return 0, err
		}
		defer n.Close()
		if err := errors.Join(n.Silence(), netlab.Veth(netlab.End{In: n, Name: "a"}, netlab.End{In: n, Name: "b"}, netlab.VethOptions{})); err != nil {
			return 0, err
		}
		start := func(cmd *exec.Cmd) error { return n.Do(cmd.Start) }
		return run(l, end{vdev: deviceA + ",iface=a", start: start}, end{vdev: deviceB + ",iface=b", start: start})
	})
}

// macSwapper is the forwarder at one end of a veth pair.
type macSwapper struct {
	program server
	device  string
	args    []string
}

// behind measures the round trip from gopmd's generator, on that device at the other end.
func (m macSwapper) behind(generator string) measure {
	return onVeth(generator, m.device, func(l *lab, a, b end) (float64, error) {
		b.args = m.args
		return l.roundTrip(gopmd{}, m.program, a, b)
	})
}

// idleCPU is the percentage of a CPU that a forwarder takes with no traffic.
func idleCPU(device string, args ...string) measure {
	return onVeth(device, device, func(l *lab, e, _ end) (float64, error) {
		e.cpu, e.mode, e.args = l.cpus[1], "macswap", args
		cmd, _, stderr, err := gopmd{}.start(l, e, l.length()+time.Second)
		if err != nil {
			return 0, err
		}
		time.Sleep(2 * startUp)
		began := time.Now()
		before, errBefore := netlab.CPUTime(cmd.Process)
		time.Sleep(time.Duration(l.seconds) * time.Second)
		after, errAfter := netlab.CPUTime(cmd.Process)
		share := 100 * float64(after-before) / float64(time.Since(began))
		if err := errors.Join(errBefore, errAfter, cmd.Wait()); err != nil {
			return 0, fmt.Errorf("gopmd: %w\n%s", err, stderr)
		}
		return share, nil
	})
}

// A joiner connects the interfaces "left" and "right" until stop is called.
type joiner func(l *lab, middle *netlab.Namespace) (stop func() error, err error)

func forwarder(driver string) joiner {
	return func(l *lab, middle *netlab.Namespace) (func() error, error) {
		cmd := exec.Command(l.gopmd, "fwd", "--no-telemetry", "-l", fmt.Sprint(l.cpus[1]),
			"--vdev", driver+"0,iface=left", "--vdev", driver+"1,iface=right")
		var stderr bytes.Buffer
		cmd.Stderr = &stderr
		p, err := middle.Start(cmd)
		time.Sleep(startUp)
		return func() error {
			if err := p.Stop(); err != nil {
				return fmt.Errorf("gopmd: %w\n%s", err, &stderr)
			}
			return nil
		}, err
	}
}

func bridge(_ *lab, middle *netlab.Namespace) (func() error, error) {
	attrs := netlink.NewLinkAttrs()
	attrs.Name = "bridge"
	master := &netlink.Bridge{LinkAttrs: attrs}
	join := func(link netlink.Link) error { return middle.Netlink.LinkSetMaster(link, master) }
	return func() error { return nil }, errors.Join(middle.Netlink.LinkAdd(master),
		middle.WithLink("left", join), middle.WithLink("right", join), middle.SetUp(attrs.Name, true))
}

// tcpThrough keeps both of iperf3's ends on the CPU that the forwarder does not use.
func tcpThrough(join joiner) measure {
	return single(func(l *lab) (_ float64, err error) {
		line, err := netlab.NewLine(netlab.VethOptions{})
		if err != nil {
			return 0, err
		}
		defer line.Close()
		affinity := fmt.Sprint("--affinity=", l.cpus[0])
		server, err := line.Right.Start(exec.Command("iperf3", "--server", "--one-off", affinity))
		if err != nil {
			return 0, err
		}
		defer server.Stop() //nolint:errcheck // the client reports any failure
		time.Sleep(startUp)
		stop, err := join(l, line.Middle)
		if err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, stop()) }()
		var output bytes.Buffer
		client := exec.Command("iperf3", "--client", netlab.RightIPv4, "--json", "--connect-timeout=5000", fmt.Sprint("--time=", l.seconds), affinity)
		client.Stdout = &output
		var report struct {
			Error string
			End   struct {
				Received struct {
					Rate float64 `json:"bits_per_second"`
				} `json:"sum_received"`
			}
		}
		if err := errors.Join(line.Left.Run(client), json.Unmarshal(output.Bytes(), &report)); err != nil || report.Error != "" {
			return 0, errors.Join(fmt.Errorf("iperf3 failed: %q", report.Error), err)
		}
		return report.End.Received.Rate / 1e9, nil
	})
}
