package netlab

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// LineForTest returns a Line that is closed when the test ends.
func LineForTest(t *testing.T, o VethOptions) Line {
	t.Helper()
	ForTest(t) // skips where namespaces cannot be made
	line, err := NewLine(o)
	testenv.Must(t, err)
	t.Cleanup(line.Close)
	for _, host := range []*Namespace{line.Left, line.Right} { // ask again soon if the forwarder was not yet there
		testenv.Must(t, host.Sysctl("ipv4/neigh/eth/retrans_time_ms", "100"), host.Sysctl("ipv6/neigh/eth/retrans_time_ms", "100"))
	}
	return line
}

// RunTool runs a program of a Debian package inside n.
func RunTool(t *testing.T, n *Namespace, debianPackage, program string, args ...string) (string, error) {
	t.Helper()
	var output bytes.Buffer
	cmd := exec.Command(testenv.Program(t, program, debianPackage), args...)
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := n.Run(cmd); err != nil {
		return output.String(), fmt.Errorf("%v: %w\n%s", cmd, err, &output)
	}
	return output.String(), nil
}

// CheckPing waits until an address answers, and then requires every answer to a few full-sized requests.
func CheckPing(t *testing.T, from *Namespace, address string) {
	t.Helper()
	testenv.Eventually(t, address+" answers", func() bool {
		_, err := RunTool(t, from, "iputils-ping", "ping", "-n", "-c1", "-W0.3", address)
		return err == nil
	})
	output, err := RunTool(t, from, "iputils-ping", "ping", "-n", "-c5", "-l5", "-W30", "-s1400", "-pc0ffee", address)
	if err != nil || !strings.Contains(output, " 5 received, 0% packet loss") || strings.Contains(output, "wrong data") {
		t.Fatalf("%v\n%s", err, output)
	}
}

// StreamLen is how many bytes CheckTCP sends.
const StreamLen = 8 << 20

// CheckTCP sends a stream to an address of the right host, which echoes it.
func CheckTCP(t *testing.T, line Line, address string) {
	t.Helper()
	endpoint := net.JoinHostPort(address, "7000")
	EchoStream(t, line, endpoint, endpoint, new(net.Dialer), StreamLen)
}

// EchoStream checks what comes back, and returns the client's address as the server saw it.
func EchoStream(t *testing.T, line Line, dial, listen string, dialer *net.Dialer, length int64) net.Addr {
	t.Helper()
	var listener net.Listener
	var client net.Conn
	testenv.Must(t, line.Right.Do(func() (err error) {
		listener, err = net.Listen("tcp", listen)
		return err
	}))
	defer listener.Close()
	dialer.Timeout = testenv.Patience
	testenv.Must(t, line.Left.Do(func() (err error) {
		client, err = dialer.Dial("tcp", dial)
		return err
	}))
	defer client.Close()
	deadline := time.Now().Add(testenv.Patience)
	testenv.Must(t, listener.(*net.TCPListener).SetDeadline(deadline))
	server, err := listener.Accept()
	testenv.Must(t, err)
	defer server.Close()
	testenv.Must(t, client.SetDeadline(deadline), server.SetDeadline(deadline))

	sent, received := sha256.New(), sha256.New()
	var errs [3]error
	var copies sync.WaitGroup
	copies.Go(func() { _, errs[0] = io.CopyN(io.MultiWriter(client, sent), rand.NewChaCha8([32]byte{}), length) })
	copies.Go(func() { _, errs[1] = io.CopyN(server, server, length) })
	_, errs[2] = io.CopyN(received, client, length)
	copies.Wait()
	testenv.Must(t, errors.Join(errs[:]...))
	if !bytes.Equal(sent.Sum(nil), received.Sum(nil)) {
		t.Error("the stream came back changed")
	}
	for _, host := range []*Namespace{line.Left, line.Right} {
		output, err := RunTool(t, host, "iproute2", "nstat", "--ignore", "--noupdate", "--zeros", "TcpInCsumErrors")
		if fields := strings.Fields(output); err != nil || len(fields) < 3 || fields[2] != "0" {
			t.Errorf("Linux saw bad checksums: %v\n%s", err, output)
		}
	}
	return server.RemoteAddr()
}
