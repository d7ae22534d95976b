package telemetry

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

func TestFlowRules(t *testing.T) {
	r := newRig(t, Config{}, ample)
	port := r.open("net_null0", ethdev.Config{})
	c, _ := r.dial()
	c.want(map[string]string{"/ethdev/flow_rules,0": `{"/ethdev/flow_rules":[]}`, "/ethdev/flow_rules,0,x": `{"/ethdev/flow_rules":null}`})

	const rules = 300
	for i := range rules {
		_, err := port.AddRule(flow.Rule{Drop: true, Count: i == 0, Place: flow.Software})
		testenv.Must(t, err)
	}
	rx, err := port.LeaseRx(0, pooltest.Cache(t, r.pool))
	testenv.Must(t, err)
	rx.Receive(make([]mbuf.Buf, 5))
	rx.Release()

	for next := 0; next < rules; {
		var reply map[string][]struct {
			ID                  int
			Rule, Place, Reason string
			Packets, Bytes      *int
		}
		testenv.Must(t, json.Unmarshal([]byte(c.ask(fmt.Sprint("/ethdev/flow_rules,0, ", next, ",70"))), &reply))
		page := reply["/ethdev/flow_rules"]
		if len(page) != min(70, rules-next) {
			t.Fatalf("%d rules from %d on", len(page), next)
		}
		for _, got := range page {
			rule, err := flow.Parse(got.Rule)
			if err != nil || !rule.Drop || got.ID != next || got.Place != "software" || got.Reason == "" || (got.Packets != nil) != (next == 0) {
				t.Fatalf("rule %d is %+v (%v)", next, got, err)
			}
			if next++; got.Packets != nil && (*got.Packets != 5 || *got.Bytes != 5*64) {
				t.Errorf("it counted %d packets and %d bytes", *got.Packets, *got.Bytes)
			}
		}
	}
}
