// Package linux_test sends Linux's own traffic through the kernel drivers.
package linux_test

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
	"github.com/gopmd/gopmd/internal/tool/forward"
)

func TestMain(m *testing.M) { testprog.Main(m) }

// fwdCommand returns a "gopmd fwd" with one worker.
func fwdCommand(t *testing.T, devices []string, args ...string) *exec.Cmd {
	t.Helper()
	all := []string{"fwd", "--no-huge", "--no-telemetry"}
	for _, device := range devices {
		all = append(all, "--vdev", device)
	}
	return exec.Command(testprog.Build(t, "cmd/gopmd"), slices.Concat(all, []string{"--", "--json", "--nb-cores=1", "--duration=300"}, args)...)
}

// forwarder is a running "gopmd fwd".
type forwarder struct {
	*testprog.Process
	wantStatus int
}

func startForwarder(t *testing.T, n *netlab.Namespace, devices []string, args ...string) *forwarder {
	t.Helper()
	f := &forwarder{Process: testprog.Start(t, n, fwdCommand(t, devices, args...))}
	t.Cleanup(func() {
		if !f.Exited() {
			f.Signal(os.Interrupt)
		}
		f.Expect(f.wantStatus)
	})
	return f
}

// report stops the forwarder and returns its ports' counters.
func (f *forwarder) report(t *testing.T) []forward.PortReport {
	t.Helper()
	f.Stop()
	return f.counters(t)
}

// counters returns those that the forwarder printed as it ended.
func (f *forwarder) counters(t *testing.T) []forward.PortReport {
	t.Helper()
	var report forward.Report
	testenv.Must(t, json.Unmarshal([]byte(f.Stdout()), &report))
	return report.Ports
}

// awaitSleep waits for a spell in which the forwarder hardly runs.
func (f *forwarder) awaitSleep(t *testing.T) {
	t.Helper()
	const spell = 300 * time.Millisecond
	testenv.Eventually(t, "the forwarder sleeps", func() bool {
		before, errBefore := netlab.CPUTime(f.Cmd.Process)
		time.Sleep(spell)
		after, errAfter := netlab.CPUTime(f.Cmd.Process)
		testenv.Must(t, errBefore, errAfter)
		return after-before < spell/30
	})
}

// turnOff turns offloads of an interface off, by their ethtool names.
func turnOff(t *testing.T, n *netlab.Namespace, name string, features ...string) {
	t.Helper()
	for _, feature := range features {
		_, err := netlab.RunTool(t, n, "ethtool", "ethtool", "-K", name, feature, "off")
		testenv.Must(t, err)
	}
}

// udpPair listens on an address of receiver, and dials it from sender. The caller closes both.
func udpPair(t *testing.T, sender, receiver *netlab.Namespace, ip string, port int) (from, to *net.UDPConn) {
	t.Helper()
	address := &net.UDPAddr{IP: net.ParseIP(ip), Port: port}
	testenv.Must(t, receiver.Do(func() (err error) {
		to, err = net.ListenUDP("udp", address)
		return err
	}), sender.Do(func() (err error) {
		from, err = net.DialUDP("udp", nil, address)
		return err
	}))
	return from, to
}
