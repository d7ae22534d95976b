package metrics

import (
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/net/null"
)

func TestRuleCounts(t *testing.T) {
	rt := porttest.Runtime(t)
	s, err := Serve(rt, Config{Address: "0"})
	testenv.Must(t, err)
	port, err := ethdev.Open(rt, "net_null0", ethdev.Config{})
	testenv.Must(t, err)
	for i := range maxRules + 1 {
		_, err = port.AddRule(flow.Rule{Drop: true, Count: i != 1})
		testenv.Must(t, err)
	}
	rx, err := port.LeaseRx(0, pooltest.Cache(t, port.Pool()))
	testenv.Must(t, err)
	rx.Receive(make([]mbuf.Buf, 5))
	rx.Release()

	values := scrape(t, s)
	for key, want := range map[string]float64{
		"gopmd_port_flow_rules net_null0":               maxRules + 1,
		"gopmd_flow_rule_packets_total net_null0 0":     5,
		"gopmd_flow_rule_bytes_total net_null0 0":       5 * 64,
		"gopmd_port_drops_total net_null0 rx_rule_drop": 5,
	} {
		if values[key] != want {
			t.Errorf("%q is %v, want %v", key, values[key], want)
		}
	}
	for id, want := range map[string]bool{"1": false, "999": true, "1000": false} {
		if _, found := values["gopmd_flow_rule_packets_total net_null0 "+id]; found != want {
			t.Errorf("rule %s is reported: %t", id, found)
		}
	}
}
