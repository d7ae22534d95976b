// Package tool builds gopmd once, and runs it as a user does.
package tool

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gopmd/gopmd/internal/testenv"
	"github.com/gopmd/gopmd/internal/testprog"
)

func TestMain(m *testing.M) { testprog.Main(m) }

// transcript is output that can be read while it is being written.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (s *transcript) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(data)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr transcript
	exited         chan struct{}
}

// start runs gopmd in an empty directory. The line is split at spaces, and more follows it.
func start(t *testing.T, line string, more ...string) *process {
	t.Helper()
	program := testprog.Build(t, "cmd/gopmd")
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	p := &process{t: t, cmd: exec.CommandContext(ctx, program, append(strings.Fields(line), more...)...), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = t.TempDir(), &p.stdout, &p.stderr
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = p.cmd.Wait() // expect reads the status
		close(p.exited)
	}()
	t.Cleanup(func() {
		cancel()
		<-p.exited
	})
	return p
}

// fwd starts forwarding on some devices, with JSON output.
func fwd(t *testing.T, options string, devices ...string) *process {
	t.Helper()
	var args []string
	for _, device := range devices {
		args = append(args, "--vdev", device)
	}
	return start(t, "fwd --no-huge --json "+options, args...)
}

func (p *process) expect(status int) *process {
	p.t.Helper()
	<-p.exited
	if p.cmd.ProcessState.ExitCode() != status {
		p.t.Fatalf("%q: %v, want status %d\n%s%s", p.cmd.Args[1:], p.cmd.ProcessState, status, &p.stdout, &p.stderr)
	}
	return p
}

func (p *process) signal(s os.Signal) *process {
	p.t.Helper()
	if err := p.cmd.Process.Signal(s); err != nil {
		p.t.Fatalf("%v\n%s", err, &p.stderr)
	}
	return p
}

// awaitRates waits for n lines of --stats-period, which show that polling has begun.
func (p *process) awaitRates(n int) *process {
	testenv.Eventually(p.t, "rates are printed", func() bool { return strings.Count(p.stderr.String(), " lost ") >= n })
	return p
}

// report spells out the documented JSON.
type report struct {
	Seconds float64 `json:"seconds"`
	Ports   []struct {
		Name      string `json:"name"`
		RxPackets uint64 `json:"rx_packets"`
		RxBytes   uint64 `json:"rx_bytes"`
		TxPackets uint64 `json:"tx_packets"`
		TxBytes   uint64 `json:"tx_bytes"`
		RxMissed  uint64 `json:"rx_missed"`
		RxErrors  uint64 `json:"rx_errors"`
		RxNoBuf   uint64 `json:"rx_nombuf"`
		TxDropped uint64 `json:"tx_dropped"`

		Rate *rateReport `json:"rate,omitempty"`
	} `json:"ports"`
	Latency *latencyReport `json:"latency,omitempty"`
}

// report requires standard output to be one object with exactly the documented keys.
func (p *process) report() (r report) {
	p.t.Helper()
	text := p.stdout.String()
	err := json.Unmarshal([]byte(text), &r)
	if again, _ := json.Marshal(r); err != nil || string(again)+"\n" != text {
		p.t.Fatalf("standard output is not a report (%v): %s", err, text)
	}
	return r
}

func memifPair(keys string) (server, client string) {
	socket := ",socket=gopmd-test-" + rand.Text()
	return "net_memif0,role=server" + socket, "net_memif0,role=client" + socket + keys
}

func outputFile(t *testing.T) string { return filepath.Join(t.TempDir(), "out.pcap") }
