// Package linux_test sends Linux's own traffic through the kernel drivers.
package linux_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/forward"
	"github.com/gopmd/gopmd/internal/netlab"
	"github.com/gopmd/gopmd/internal/testenv"
)

var scratch string

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "linux"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(scratch)
	m.Run()
}

var buildTool = sync.OnceValues(func() ([]byte, error) {
	build := exec.Command("go", "build", "-buildvcs=false", "-o", scratch, "./cmd/gopmd")
	build.Dir = testenv.ModuleRoot()
	return build.CombinedOutput()
})

// fwdCommand returns a "gopmd fwd" with one worker.
func fwdCommand(t *testing.T, devices []string, args ...string) *exec.Cmd {
	t.Helper()
	if output, err := buildTool(); err != nil {
		t.Fatalf("building gopmd: %v\n%s", err, output)
	}
	all := []string{"fwd", "--no-huge", "--no-telemetry"}
	for _, device := range devices {
		all = append(all, "--vdev", device)
	}
	return exec.Command(filepath.Join(scratch, "gopmd"), slices.Concat(all, []string{"--", "--json", "--nb-cores=1", "--duration=300"}, args)...)
}

// forwarder is a running "gopmd fwd".
type forwarder struct {
	*netlab.Process
	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer
}

func startForwarder(t *testing.T, n *netlab.Namespace, devices []string, args ...string) *forwarder {
	t.Helper()
	f := &forwarder{cmd: fwdCommand(t, devices, args...)}
	f.cmd.Stdout, f.cmd.Stderr = &f.stdout, &f.stderr
	var err error
	f.Process, err = n.Start(f.cmd)
	netlab.Must(t, err)
	t.Cleanup(func() {
		if err := f.Stop(); err != nil || t.Failed() {
			t.Errorf("gopmd ended with %v:\n%s%s", err, &f.stderr, &f.stdout)
		}
	})
	return f
}

// report stops the forwarder and returns its ports' counters.
func (f *forwarder) report(t *testing.T) []forward.PortReport {
	t.Helper()
	var report forward.Report
	netlab.Must(t, f.Stop(), json.Unmarshal(f.stdout.Bytes(), &report))
	return report.Ports
}

// awaitSleep waits for a spell in which the forwarder hardly runs.
func (f *forwarder) awaitSleep(t *testing.T) {
	t.Helper()
	const spell = 300 * time.Millisecond
	testenv.Eventually(t, "the forwarder sleeps", func() bool {
		before, errBefore := netlab.CPUTime(f.cmd.Process)
		time.Sleep(spell)
		after, errAfter := netlab.CPUTime(f.cmd.Process)
		netlab.Must(t, errBefore, errAfter)
		return after-before < spell/30
	})
}

func newLine(t *testing.T, o netlab.VethOptions) netlab.Line {
	t.Helper()
	netlab.ForTest(t) // skips where namespaces cannot be made
	line, err := netlab.NewLine(o)
	netlab.Must(t, err)
	t.Cleanup(line.Close)
	for _, host := range []*netlab.Namespace{line.Left, line.Right} { // ask again soon if the forwarder was not yet there
		netlab.Must(t, host.Sysctl("ipv4/neigh/eth/retrans_time_ms", "100"), host.Sysctl("ipv6/neigh/eth/retrans_time_ms", "100"))
	}
	return line
}

// runIn runs a program of a Debian package inside n.
func runIn(t *testing.T, n *netlab.Namespace, debianPackage, program string, args ...string) (string, error) {
	t.Helper()
	var output bytes.Buffer
	cmd := exec.Command(testenv.Program(t, program, debianPackage), args...)
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := n.Run(cmd); err != nil {
		return output.String(), fmt.Errorf("%v: %w\n%s", cmd, err, &output)
	}
	return output.String(), nil
}

// checkPing waits until an address answers, and then requires every answer to a few full-sized requests.
func checkPing(t *testing.T, from *netlab.Namespace, address string) {
	t.Helper()
	testenv.Eventually(t, address+" answers", func() bool {
		_, err := runIn(t, from, "iputils-ping", "ping", "-n", "-c1", "-W0.3", address)
		return err == nil
	})
	output, err := runIn(t, from, "iputils-ping", "ping", "-n", "-c5", "-l5", "-W30", "-s1400", "-pc0ffee", address)
	if err != nil || !strings.Contains(output, " 5 received, 0% packet loss") || strings.Contains(output, "wrong data") {
		t.Fatalf("%v\n%s", err, output)
	}
}

// turnOff turns offloads of an interface off, by their ethtool names.
func turnOff(t *testing.T, n *netlab.Namespace, name string, features ...string) {
	t.Helper()
	for _, feature := range features {
		_, err := runIn(t, n, "ethtool", "ethtool", "-K", name, feature, "off")
		netlab.Must(t, err)
	}
}

const streamLen = 8 << 20

// checkTCP sends a stream to an address of the right host, which echoes it.
func checkTCP(t *testing.T, line netlab.Line, address string) {
	t.Helper()
	endpoint := net.JoinHostPort(address, "7000")
	echoStream(t, line, endpoint, endpoint, new(net.Dialer), streamLen)
}

// echoStream checks what comes back, and returns the client's address as the server saw it.
func echoStream(t *testing.T, line netlab.Line, dial, listen string, dialer *net.Dialer, length int64) net.Addr {
	t.Helper()
	var listener net.Listener
	var client net.Conn
	netlab.Must(t, line.Right.Do(func() (err error) {
		listener, err = net.Listen("tcp", listen)
		return err
	}))
	defer listener.Close()
	dialer.Timeout = testenv.Patience
	netlab.Must(t, line.Left.Do(func() (err error) {
		client, err = dialer.Dial("tcp", dial)
		return err
	}))
	defer client.Close()
	deadline := time.Now().Add(testenv.Patience)
	netlab.Must(t, listener.(*net.TCPListener).SetDeadline(deadline))
	server, err := listener.Accept()
	netlab.Must(t, err)
	defer server.Close()
	netlab.Must(t, client.SetDeadline(deadline), server.SetDeadline(deadline))

	sent, received := sha256.New(), sha256.New()
	var errs [3]error
	var copies sync.WaitGroup
	copies.Go(func() { _, errs[0] = io.CopyN(io.MultiWriter(client, sent), rand.NewChaCha8([32]byte{}), length) })
	copies.Go(func() { _, errs[1] = io.CopyN(server, server, length) })
	_, errs[2] = io.CopyN(received, client, length)
	copies.Wait()
	netlab.Must(t, errors.Join(errs[:]...))
	if !bytes.Equal(sent.Sum(nil), received.Sum(nil)) {
		t.Error("the stream came back changed")
	}
	for _, host := range []*netlab.Namespace{line.Left, line.Right} {
		output, err := runIn(t, host, "iproute2", "nstat", "--ignore", "--noupdate", "--zeros", "TcpInCsumErrors")
		if fields := strings.Fields(output); err != nil || len(fields) < 3 || fields[2] != "0" {
			t.Errorf("Linux saw bad checksums: %v\n%s", err, output)
		}
	}
	return server.RemoteAddr()
}

// udpPair listens on an address of receiver, and dials it from sender. The caller closes both.
func udpPair(t *testing.T, sender, receiver *netlab.Namespace, ip string, port int) (from, to *net.UDPConn) {
	t.Helper()
	address := &net.UDPAddr{IP: net.ParseIP(ip), Port: port}
	netlab.Must(t, receiver.Do(func() (err error) {
		to, err = net.ListenUDP("udp", address)
		return err
	}), sender.Do(func() (err error) {
		from, err = net.DialUDP("udp", nil, address)
		return err
	}))
	return from, to
}
