package examples

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/monitor/rundir"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testpmd"
	"github.com/gopmd/gopmd/internal/testing/testprog"
)

// startObserved starts gopmd fwd with one worker, and returns once it serves and polls.
func startObserved(t *testing.T, options string) *testprog.Process {
	t.Helper()
	return start(t, nil, "cmd/gopmd", "fwd --no-huge --nb-cores=1 --duration=120 --stats-period=50ms "+options).Await(" lost ")
}

// askDPDKScript has dpdk-telemetry.py send requests, and returns the value in each reply.
func askDPDKScript(t *testing.T, script string, options []string, requests ...string) (values []json.RawMessage) {
	t.Helper()
	cmd := exec.Command(script, options...)
	cmd.Stdin = strings.NewReader(strings.Join(requests, "\n") + "\n")
	replies := json.NewDecoder(strings.NewReader(testprog.Start(t, nil, cmd).Expect(0).Stdout()))
	for _, request := range requests {
		var reply map[string]json.RawMessage
		command, _, _ := strings.Cut(request, ",")
		if err := replies.Decode(&reply); err != nil || len(reply) != 1 || reply[command] == nil {
			t.Fatalf("%s: got %s, %v", request, reply, err)
		}
		values = append(values, reply[command])
	}
	return values
}

// telemetryScript is Debian's dpdk-telemetry.py, or the one that GOPMD_DPDK_TELEMETRY names.
func telemetryScript(t *testing.T) string {
	if script := os.Getenv("GOPMD_DPDK_TELEMETRY"); script != "" {
		return script
	}
	return testenv.Program(t, "dpdk-telemetry.py", "dpdk")
}

func TestTelemetry(t *testing.T) {
	script := telemetryScript(t)
	testenv.RuntimeDirectory(t)
	first := startObserved(t, "--vdev net_null0 --vdev net_null1")
	startObserved(t, "--vdev net_ring0 --idle=sleep")
	var cpus []int
	testenv.Must(t, json.Unmarshal(askDPDKScript(t, script, nil, "/eal/lcore/list")[0], &cpus))
	patterns := map[string]string{
		"/":                                     `^\["/", .*"/mempool/list", .*"/regexdev/stats"\]$`,
		"/info":                                 fmt.Sprintf(`"gopmd.*"pid": %d,`, first.Cmd.Process.Pid),
		"/ethdev/list":                          `^\[0, 1\]$`,
		"/ethdev/stats,1":                       `"ipackets": \d+, "opackets": \d+`,
		"/ethdev/xstats,1":                      `"tx_full_drops": 0`,
		"/ethdev/info,1":                        `"name": "net_null1"`,
		"/mempool/info,pool0":                   `"common_pool_count": [1-9]`,
		"/eal/lcore/usage":                      `^{"lcore_ids": \[.+\], "total_cycles": \[[1-9].*\], "busy_cycles": \[.+\], "usage_ratio": \["\d+\.\d\d%"`,
		fmt.Sprint("/eal/lcore/info,", cpus[0]): fmt.Sprintf(`^{"lcore_id": %d, "socket": \d+, "role": "RTE", "cpuset": \[%[1]d\], "total_cycles": [1-9]`, cpus[0]),
	}
	requests := slices.Sorted(maps.Keys(patterns))
	for i, got := range askDPDKScript(t, script, nil, requests...) {
		if want := patterns[requests[i]]; !regexp.MustCompile(want).Match(got) {
			t.Errorf("%s: got %s, want %s", requests[i], got, want)
		}
	}
	if got := askDPDKScript(t, script, []string{"-i", "1"}, "/ethdev/info,0")[0]; !strings.Contains(string(got), "net_ring0") {
		t.Errorf("the second program answers %s", got)
	}
	first.Stop()
	if _, err := os.Stat(filepath.Join(rundir.Dir(""), rundir.TelemetryName)); !os.IsNotExist(err) {
		t.Errorf("the socket is left: %v", err)
	}
}

// jsonShape is a value without its figures and text.
func jsonShape(value json.RawMessage) string {
	var members map[string]json.RawMessage
	var elements []json.RawMessage
	switch {
	case string(value) == "null" || string(value) == "{}":
		return string(value)
	case json.Unmarshal(value, &members) == nil:
		return "object"
	case json.Unmarshal(value, &elements) == nil && len(elements) > 0:
		return "array of " + jsonShape(elements[0])
	case value[0] == '"':
		return "string"
	}
	return regexp.MustCompile(`^\d+$`).ReplaceAllString(string(value), "number")
}

func TestTelemetryAnswersAsTestpmdDoes(t *testing.T) {
	script := telemetryScript(t)
	dir := testenv.RuntimeDirectory(t)
	ours := startObserved(t, "--file-prefix ours --vdev net_ring0 --idle=sleep")
	var cpus []int
	testenv.Must(t, json.Unmarshal(askDPDKScript(t, script, []string{"-f", "ours"}, "/eal/lcore/list")[0], &cpus))
	testpmd.Run(t, testpmd.Options{CPU: cpus[0], EAL: []string{"--file-prefix=theirs", "--vdev=net_ring0"}, Start: func(cmd *exec.Cmd) error {
		cmd.Args = slices.DeleteFunc(cmd.Args, func(arg string) bool { return arg == "--no-telemetry" })
		cmd.Env = append(cmd.Env, "RUNTIME_DIRECTORY="+dir)
		return cmd.Start()
	}})
	// DPDK's replies about a port or a pool go on to what is particular to it.
	partial := []string{"/ethdev/info,0", "/mempool/info,POOL"}
	requests := append(strings.Fields(`/ /info /help /help,/info /help,/none /none /INFO /ethdev/list /ethdev/list,7
		/ethdev/stats,0 /ethdev/stats,0x0 /ethdev/stats,0,more /ethdev/stats /ethdev/stats, /ethdev/stats,9 /ethdev/stats,-1 /ethdev/stats,x
		/ethdev/xstats,0 /ethdev/xstats,9 /ethdev/link_status,0 /ethdev/link_status /ethdev/info,9
		/mempool/list /mempool/info /mempool/info,none`), partial...)
	ask := func(prefix, pool string) []json.RawMessage {
		return askDPDKScript(t, script, []string{"-f", prefix}, strings.Fields(strings.ReplaceAll(strings.Join(requests, " "), "POOL", pool))...)
	}
	// DPDK 22.11 lacks the last two.
	extra := regexp.MustCompile(`_drops$|^total_cache_count$|^common_pool_count$`)
	got, want := ask("ours", "pool0"), ask("theirs", "mb_pool_0")
	for i, request := range requests {
		if jsonShape(got[i]) != jsonShape(want[i]) {
			t.Errorf("%s: got %s, DPDK gives %s", request, got[i], want[i])
		}
		var gotMembers, wantMembers map[string]json.RawMessage
		if json.Unmarshal(got[i], &gotMembers) != nil || json.Unmarshal(want[i], &wantMembers) != nil {
			continue
		}
		for name, value := range gotMembers {
			if theirs, found := wantMembers[name]; found && jsonShape(theirs) != jsonShape(value) || !found && !extra.MatchString(name) {
				t.Errorf("%s: %s is %s, and in DPDK %q", request, name, value, theirs)
			}
		}
		for name := range wantMembers {
			if gotMembers[name] == nil && !slices.Contains(partial, request) {
				t.Errorf("%s: %s is missing", request, name)
			}
		}
	}
	checkQuery(t, "ours")
	checkQuery(t, "theirs")
	ours.Stop()
	start(t, nil, "cmd/gopmd", "top --file-prefix theirs --count 1 --interval 50ms").Expect(0, "DPDK", "0 net_ring0  up    rx     0.00 pps")
}

func TestTelemetryIsOptional(t *testing.T) {
	const line = "fwd --no-huge --vdev net_null0 --duration=10ms "
	dir := testenv.RuntimeDirectory(t)
	start(t, nil, "cmd/gopmd", line+"--no-telemetry").Expect(0)
	if made, _ := os.ReadDir(dir); len(made) > 0 {
		t.Errorf("made %v", made)
	}
	testenv.Must(t, os.WriteFile(filepath.Join(dir, "dpdk"), nil, 0o600))
	start(t, nil, "cmd/gopmd", line).Expect(0, "WRN", "RUNTIME_DIRECTORY", "Ran for")
	start(t, nil, "cmd/gopmd", line+"--metrics 99999").Expect(2, "write a port")
}

func TestTelemetryBusyShare(t *testing.T) {
	for options, want := range map[string]float64{"--vdev net_ring0": 0, "--vdev net_ring0 --idle=sleep": 0, "--vdev net_null0": 1} {
		testenv.RuntimeDirectory(t)
		p := startObserved(t, options+" --metrics :0")
		url := regexp.MustCompile(`http://127\.0\.0\.1:\d+/metrics`).FindString(p.Stderr())
		// The other workers have nothing to do, so the highest share is the forwarder's.
		near := func(pattern, text string, scale float64) bool {
			highest := -1.0
			for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
				share, err := strconv.ParseFloat(match[1], 64)
				testenv.Must(t, err)
				highest = max(highest, share/scale)
			}
			return math.Abs(highest-want) < 0.05
		}
		// A worker that has no CPU at first is timed only from its next turn.
		testenv.Eventually(t, fmt.Sprint("with ", options, " the share is near ", want), func() bool {
			frame := start(t, nil, "cmd/gopmd", "top --count 1 --interval 200ms").Expect(0).Stdout()
			reply, err := http.Get(url)
			testenv.Must(t, err)
			scraped, err := io.ReadAll(reply.Body)
			testenv.Must(t, err, reply.Body.Close())
			return near(`cpu \d+ +([\d.]+)%`, frame, 100) && near(`gopmd_worker_busy_ratio{.*} (.*)`, string(scraped), 1)
		})
		p.Stop()
	}
}
