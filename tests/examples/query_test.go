package examples

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/monitor/rundir"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/internal/testing/testprog"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/null"
	"github.com/gopmd/gopmd/telemetry"
)

// checkQuery asks a program whose only port is net_ring0.
func checkQuery(t *testing.T, prefix string) {
	line := "query --file-prefix " + prefix
	start(t, nil, "cmd/gopmd", line).Expect(0, "/ethdev/xstats  ")
	start(t, nil, "cmd/gopmd", line+" /ethdev/list /ethdev/xstats,0 /ethdev/info 0 /help /info").
		Expect(0, `{"/ethdev/list":[0]}`+"\n", `"rx_good_packets":0,`, `"name":"net_ring0"`, `{"/help":{"/info":"`)
	start(t, nil, "cmd/gopmd", line+" /ethdev/stats,9 /none /ethdev/list").Expect(1, "wrong parameter", `no command "/none"`, `{"/ethdev/list":[0]}`)
	start(t, nil, "cmd/gopmd", line+" /info,"+strings.Repeat("x", 1024)).Expect(1, "may have 1023")

	cmd := exec.Command(testprog.Build(t, "cmd/gopmd"), strings.Fields(line)...)
	cmd.Stdin = strings.NewReader("\ufeff/ethdev/list\r\n\r\n# a comment\n ethdev/link_status , 0\nQuit\r\n/none")
	if got := testprog.Start(t, nil, cmd).Expect(0).Stdout(); strings.Count(got, "\n") != 2 || !strings.Contains(got, `"status":"UP"`) {
		t.Errorf("got %s", got)
	}
}

func TestTelemetryRepliesAreWhole(t *testing.T) {
	const queues, rules = 1024, 1000
	script := telemetryScript(t)
	testenv.RuntimeDirectory(t)
	rt := porttest.Runtime(t)
	server, err := telemetry.Serve(rt, telemetry.Config{})
	testenv.Must(t, err)
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 256})
	testenv.Must(t, err)
	_, err = null.Open(rt, null.Options{}, ethdev.Config{Queues: queues, Pool: pool})
	testenv.Must(t, err)
	port, err := null.Open(rt, null.Options{}, ethdev.Config{Pool: pool})
	testenv.Must(t, err)
	for range rules {
		_, err = port.AddRule(flow.Rule{Drop: true})
		testenv.Must(t, err)
	}
	testenv.Must(t, telemetry.Handle(server, "/long", "", func(params string) ([]string, error) {
		var n int
		_, err := fmt.Sscan(params, &n)
		return []string{"first", strings.Repeat("x", n-len(`{"/long":["first",""]}`))}, err
	}))

	for request, last := range map[string]string{"/ethdev/xstats,0": `"tx_q1023_bytes"`, "/ethdev/flow_rules,1": "999,"} {
		start(t, nil, "cmd/gopmd", "query "+request).Expect(0, last)
		if got := askDPDKScript(t, script, nil, request)[0]; !strings.Contains(string(got), last) {
			t.Errorf("dpdk-telemetry.py gets %d bytes for %s, without %s", len(got), request, last)
		}
	}
	for _, length := range []int{rundir.PartSize - 1, rundir.PartSize, 2 * rundir.PartSize, 5_000_000} {
		got := start(t, nil, "cmd/gopmd", fmt.Sprint("query /long,", length, " /ethdev/list")).Expect(0).Stdout()
		if first, second, _ := strings.Cut(got, "\n"); len(first) != length || !json.Valid([]byte(first)) || second != `{"/ethdev/list":[0,1]}`+"\n" {
			t.Errorf("got %d bytes of %d, and then %.80q", len(first), length, second)
		}
	}
	cmd := exec.Command(script)
	cmd.Stdin = strings.NewReader("/long,5000000\n")
	testprog.Start(t, nil, cmd).Expect(0, `{"/long": ["first"], "truncated": "the reply has 5000000 bytes`)
}
