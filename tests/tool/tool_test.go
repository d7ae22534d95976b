// Package tool builds gopmd once, and runs it as a user does.
package tool

import (
	"crypto/rand"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testprog"
)

func TestMain(m *testing.M) { testprog.Main(m) }

type process struct {
	*testprog.Process
	t *testing.T
}

// start runs gopmd in an empty directory. The line is split at spaces, and more follows it.
func start(t *testing.T, line string, more ...string) *process {
	t.Helper()
	cmd := exec.Command(testprog.Build(t, "cmd/gopmd"), append(strings.Fields(line), more...)...)
	cmd.Dir = t.TempDir()
	return &process{testprog.Start(t, nil, cmd), t}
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
	p.Expect(status)
	return p
}

func (p *process) signal(s os.Signal) *process {
	p.t.Helper()
	p.Signal(s)
	return p
}

// awaitRates waits for n lines of --stats-period, which show that polling has begun.
func (p *process) awaitRates(n int) *process {
	p.t.Helper()
	p.AwaitCount(" lost ", n)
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

		RxFiltered uint64 `json:"rx_filtered"`

		Rate *rateReport `json:"rate,omitempty"`
	} `json:"ports"`
	Latency *latencyReport `json:"latency,omitempty"`
}

// report requires standard output to be one object with exactly the documented keys.
func (p *process) report() (r report) {
	p.t.Helper()
	text := p.Stdout()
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
