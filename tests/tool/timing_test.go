package tool

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testpmd"
)

// rateReport and latencyReport spell out the documented JSON.
type rateReport struct {
	Target  float64 `json:"target_pps"`
	Due     uint64  `json:"due_packets"`
	Reached bool    `json:"reached"`
}

type latencyReport struct {
	Lost      uint64 `json:"lost"`
	Ignored   uint64 `json:"ignored"`
	Samples   uint64 `json:"samples"`
	Min       *int64 `json:"min_ns"`
	P50       *int64 `json:"p50_ns"`
	P90       *int64 `json:"p90_ns"`
	P99       *int64 `json:"p99_ns"`
	P999      *int64 `json:"p99_9_ns"`
	P9999     *int64 `json:"p99_99_ns"`
	Max       *int64 `json:"max_ns"`
	Histogram []struct {
		From  int64  `json:"from_ns"`
		Below int64  `json:"below_ns"`
		Count uint64 `json:"count"`
	} `json:"histogram"`
}

func TestRateSpellings(t *testing.T) {
	for text, want := range map[string]float64{
		"1": 1, "1000": 1000, "1.1k": 1100, "10K": 1e4, "1.5M": 1.5e6, "1.5mpps": 1.5e6, " 1.5 MPPS ": 1.5e6, "2e6": 2e6, "2E6pps": 2e6, "1g": 1e9,
	} {
		r := start(t, "fwd --no-huge --json --vdev net_null0 --forward-mode=txonly --duration=10ms --rate", text).expect(0).report()
		if p := r.Ports[0]; p.Rate.Target != want || float64(p.TxPackets) > want/100+1 || r.Latency != nil {
			t.Errorf("%q: sent %d, rate %+v", text, p.TxPackets, p.Rate)
		}
	}
}

func TestPlainRunHasNoTimingKeys(t *testing.T) {
	if r := fwd(t, "--forward-mode=flowgen --duration=10ms", "net_null0").expect(0).report(); r.Latency != nil || r.Ports[0].Rate != nil {
		t.Errorf("report %+v", r)
	}
}

// interruptAfter ends a generator once it has printed so many periods in which packets came.
func (p *process) interruptAfter(periods int) *process {
	received := regexp.MustCompile(` rx +[1-9]`)
	testenv.Eventually(p.t, "packets come back", func() bool { return len(received.FindAllString(p.Stderr(), -1)) >= periods })
	return p.signal(syscall.SIGINT).expect(0)
}

func TestLatencyThroughMACSwap(t *testing.T) {
	for name, forwarder := range map[string]func(t *testing.T, device string){
		"gopmd": func(t *testing.T, device string) { fwd(t, "--forward-mode=macswap --idle=sleep", device) },
		"testpmd": func(t *testing.T, device string) {
			testpmd.Run(t, testpmd.Options{CPU: oneCPU(t), EAL: []string{"--vdev", device}, Args: []string{"--forward-mode=macswap"}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			server, client := memifPair("")
			forwarder(t, server)
			p := fwd(t, "--forward-mode=flowgen --rate=20k --latency --stats-period=20ms", client).interruptAfter(10)
			r := p.report()
			l, port := r.Latency, r.Ports[0]
			times, counted := []int64{1}, uint64(0)
			for _, time := range []*int64{l.Min, l.P50, l.P90, l.P99, l.P999, l.P9999, l.Max} {
				if time != nil {
					times = append(times, *time)
				}
			}
			for _, b := range l.Histogram {
				counted += b.Count
			}
			if l.P50 == nil || !slices.IsSorted(times) || l.Samples != port.RxPackets || counted != l.Samples || l.Lost != port.TxPackets-l.Samples {
				t.Errorf("report %s", p.Stdout())
			}
		})
	}
}

// testpmd's generator reuses the buffers of our frames, and leaves their payloads in place.
func TestAnotherGeneratorsFramesAreNotTimed(t *testing.T) {
	server, client := memifPair("")
	testpmd.Run(t, testpmd.Options{CPU: oneCPU(t), EAL: []string{"--vdev", server}, Args: []string{"--forward-mode=flowgen", "--txpkts=68"}})
	r := fwd(t, "--forward-mode=flowgen --latency --stats-period=20ms", client).interruptAfter(5).report()
	if l := r.Latency; l.Samples != 0 || l.Ignored != r.Ports[0].RxPackets || l.Min != nil {
		text, _ := json.Marshal(r)
		t.Errorf("report %s", text)
	}
}

func TestTimingSummaries(t *testing.T) {
	lonely, _ := memifPair("")
	for options, lines := range map[string][]string{
		"--vdev net_ring0 --rate=200": {`latency, \d+ samples`, `min +[\d.]+ .?s\n`, `p50 +\d`, `p99.99 +too few samples: it needs 10000`, `%  #+\n`},
		"--vdev net_null0 --rate=10G": {`rate was not reached: it sent \d+ of the \d+ packets due at 10.00 Gpps`, `nothing came back of the \d+`, `\d+ received packets were not timed`},
	} {
		text := start(t, "fwd --no-huge --forward-mode=flowgen --latency --stats-period=20ms "+options).interruptAfter(5).Stdout()
		for _, want := range lines {
			if !regexp.MustCompile(want).MatchString(text) {
				t.Errorf("%q is not in:\n%s", want, text)
			}
		}
	}
	p := fwd(t, "--forward-mode=flowgen --latency --rate=1k --duration=20ms", lonely).expect(0)
	if text := p.Stderr(); p.report().Ports[0].Rate.Reached || !strings.Contains(text, "link never came up") || !strings.Contains(text, "nothing came back") {
		t.Errorf("printed %s%s", p.Stdout(), text)
	}
}
