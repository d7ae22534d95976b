package cli

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	_ "github.com/gopmd/gopmd/pmd/net/null"
	"github.com/gopmd/gopmd/telemetry"
)

func TestTopShowsRules(t *testing.T) {
	testenv.RuntimeDirectory(t)
	rt := porttest.Runtime(t)
	_, err := telemetry.Serve(rt, telemetry.Config{})
	testenv.Must(t, err)
	port, err := ethdev.Open(rt, "net_null0", ethdev.Config{})
	testenv.Must(t, err)
	for i := range topRules + 1 {
		_, err = port.AddRule(flow.Rule{Drop: true, Count: i == 0})
		testenv.Must(t, err)
	}
	rx, err := port.LeaseRx(0, pooltest.Cache(t, port.Pool()))
	testenv.Must(t, err)
	defer rx.Release()
	p, err := dialPeer(t.Context(), "", 0)
	testenv.Must(t, err)

	h := new(history)
	for second := range int64(2) {
		rx.Receive(make([]mbuf.Buf, 5))
		now, err := p.read()
		testenv.Must(t, err)
		now.ports[0].at = time.Unix(second, 0)
		h.add(now)
	}
	const want = `(?s)0 net_null0 +0 +software +5.00 pps +10 +eth => [a-z /]*drop.*\n0 net_null0 +1 +software +- +- +eth => drop\n.*\n0 net_null0 +\.\.\. +gopmd query /ethdev/flow_rules,0\n`
	if frame := strings.Join(h.render(100), "\n"); !regexp.MustCompile(want).MatchString(frame) {
		t.Errorf("the frame lacks %q:\n%s", want, frame)
	}
}
