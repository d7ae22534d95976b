package capture_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/internal/monitor/capwire"
	"github.com/gopmd/gopmd/internal/monitor/cbpf"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// story stops a capture, and describes its records. It runs like ones together.
func (p program) story(client *capwire.Client) string {
	client.Stop()
	var lines []string
	for last := int64(0); ; {
		r, err := client.Next()
		testenv.Must(p, err)
		switch {
		case r.Kind == capwire.End:
			return strings.Join(slices.Compact(lines), ", ")
		case r.Lost > 0 || r.Kind < capwire.Closed && r.UnixNano < last:
			p.Errorf("%+v follows %d", r, last)
		case r.Kind < capwire.Closed:
			lines, last = append(lines, strings.TrimSpace(fmt.Sprint(client.Sources[r.Source], []string{1: " in ", " out ", " "}[r.Kind], r.Dropped))), r.UnixNano
		}
	}
}

func TestPortsAreMergedByTime(t *testing.T) {
	p := newProgram(t, eal.Config{})
	a, b, c := p.open("net_null0", 1), p.open("net_null1", 2), p.open("net_null2", 1)
	busy := p.dial(everything("2"))
	p.refused(everything("any"), "net_null2", "already being captured")
	p.story(busy)

	client := p.dial(everything("1, net_null0,1")) // the refusal has let them go
	testenv.Must(t, p.forward(a, 0, 1), p.forward(b, 1, 1), p.forward(c, 0, 1), p.forward(a, 0, 1))
	if got, want := p.story(client), "net_null0 in, net_null0 out, net_null1 in, net_null1 out, net_null0 in, net_null0 out"; got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}

	client = p.dial(everything("ALL"))
	testenv.Must(t, b.Close())
	if r, err := client.Next(); err != nil || r.Kind != capwire.Closed || client.Sources[r.Source] != "net_null1" {
		t.Fatalf("got %+v, %v", r, err)
	}
	testenv.Must(t, p.forward(c, 0, 1), a.Close(), c.Close())
	if captured, dropped := p.readAll(client); captured != 64 || dropped != 0 {
		t.Errorf("%d captured, %d dropped", captured, dropped)
	}
}

func TestDropsComeWithTheirReasons(t *testing.T) {
	p := newProgram(t, eal.Config{})
	a, b := p.open("net_null0", 1), p.open("net_null1", 1)
	_, err := b.AddRule(flow.Rule{Drop: true})
	testenv.Must(t, err)
	cache := p.pool.NewCache()
	defer cache.Close()
	frame := pooltest.Packet(t, cache, make([]byte, 60))
	defer cache.Free(frame)
	traffic := func() {
		testenv.Must(t, p.forward(a, 0, 1), p.forward(b, 0, 1))
		p.rt.Counter("no_drop").AddPacket(nil, frame)
		p.rt.DropReason("from_goroutine").AddPacket(nil, frame)
		testenv.Must(t, p.rt.Run(t.Context(), func(w *eal.Worker) error {
			p.rt.DropReason("from_worker").AddPacket(w, frame)
			return nil
		}))
	}
	const own = "program from_goroutine, program from_worker"
	first, second := everything("0"), everything("1")
	first.Drops, second.OnlyDrops = true, true
	one, other := p.dial(first), p.dial(second)
	traffic()
	if got, want := p.story(one)+"; "+p.story(other), "net_null0 in, net_null0 out, "+own+"; net_null1 in rx_rule_drop, "+own; got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
	plain := p.dial(everything("any"))
	if traffic(); p.story(plain) != "net_null0 in, net_null0 out" {
		t.Error("drops are recorded unasked")
	}
}

func TestFilterRunsBeforeTheCopy(t *testing.T) {
	p := newProgram(t, eal.Config{})
	port := p.open("net_null0", 1)
	request := everything("")
	request.Filter = []cbpf.Instruction{{Op: 5, K: 1<<32 - 1}}
	p.refused(request, "filter is refused", "backwards")
	request.Filter = make([]cbpf.Instruction, cbpf.MaxInstructions+1)
	p.refused(request, "filter is refused", "4096")

	request.Filter = slices.Repeat([]cbpf.Instruction{{Op: 6, Jt: 255, Jf: 255}}, cbpf.MaxInstructions) // the longest, which matches nothing
	client := p.dial(request)
	testenv.Must(t, p.forward(port, 0, 1000)) // many times what the rings hold
	client.Stop()
	if captured, dropped := p.readAll(client); captured != 0 || dropped != 0 {
		t.Errorf("%d captured, %d dropped", captured, dropped)
	}
}
