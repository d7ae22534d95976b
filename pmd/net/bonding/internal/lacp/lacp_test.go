package lacp

import (
	"bytes"
	"encoding/hex"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/packet"
)

const tick = 10 * time.Millisecond

// world is some systems and their cables, on a clock of its own.
type world struct {
	now     time.Time
	systems []*System
	peer    map[*Port]*Port
	mute    map[*Port]bool
	sent    map[*Port][]time.Time
}

func newWorld() *world {
	return &world{now: time.Unix(1e9, 0), peer: map[*Port]*Port{}, mute: map[*Port]bool{}, sent: map[*Port][]time.Time{}}
}

func (w *world) system(ports int, short bool) *System {
	s := NewSystem(packet.MAC{2, 0, 0, 0, 0, byte(1 + len(w.systems))}, make([]packet.MAC, ports), short)
	w.systems = append(w.systems, s)
	return s
}

func (w *world) join(a, b *Port, mbps int) {
	w.peer[a], w.peer[b] = b, a
	a.Up, b.Up, a.Mbps, b.Mbps = true, true, mbps, mbps
}

func (w *world) pair(short bool) (a, b *System) {
	a, b = w.system(2, short), w.system(2, short)
	w.join(a.Ports[0], b.Ports[0], 0)
	w.join(a.Ports[1], b.Ports[1], 0)
	return a, b
}

func (w *world) run(d time.Duration) {
	for end := w.now.Add(d); w.now.Before(end); w.now = w.now.Add(tick) {
		for _, s := range w.systems {
			s.Step(w.now)
			for _, p := range s.Ports {
				if frame := p.Transmit(w.now); frame != nil {
					if w.sent[p] = append(w.sent[p], w.now); w.peer[p] != nil && !w.mute[p] {
						w.peer[p].Receive(w.now, frame)
					}
				}
			}
		}
	}
}

// after runs the world, and then requires which ports distribute, as in "+-".
func (w *world) after(t *testing.T, d time.Duration, s *System, want string) {
	t.Helper()
	w.run(d)
	got := ""
	for _, p := range s.Ports {
		got += map[bool]string{true: "+", false: "-"}[p.Actor.State.Has(Distributing)]
		if (p.Problem() == "") != p.Actor.State.Has(Distributing) {
			t.Errorf("state %08b has the problem %q", p.Actor.State, p.Problem())
		}
	}
	if got != want {
		t.Fatalf("the ports are %s, want %s", got, want)
	}
}

func TestPeriodsAndTimeouts(t *testing.T) {
	for short, period := range map[bool]time.Duration{true: time.Second, false: 30 * time.Second} {
		w := newWorld()
		a, b := w.pair(short)
		w.after(t, 100*time.Millisecond, a, "++")
		w.after(t, 2*time.Second, b, "++")
		clear(w.sent)
		w.after(t, 10*period, a, "++")
		sent := w.sent[b.Ports[0]]
		if len(sent) != 10 {
			t.Errorf("%d LACPDUs in ten periods of %v", len(sent), period)
		}
		w.mute[b.Ports[0]] = true
		w.after(t, sent[len(sent)-1].Add(3*period).Sub(w.now)-tick, a, "++")
		w.after(t, 3*tick, a, "-+")
		if state := a.Ports[0].Actor.State; !state.Has(Expired) {
			t.Errorf("state %08b after the timeout", state)
		}
		w.after(t, 3*time.Second, b, "-+")
		if p := a.Ports[0]; p.Actor.State&(Defaulted|Expired|InSync) != Defaulted || p.Partner.System != (packet.MAC{}) {
			t.Errorf("%+v and %+v after the second timeout", p.Actor, p.Partner)
		}
		clear(w.mute)
		w.after(t, 2*time.Second, a, "++")
	}
}

func TestPartnerSetsThePeriod(t *testing.T) {
	w := newWorld()
	slow, fast := w.system(1, false), w.system(1, true)
	w.join(slow.Ports[0], fast.Ports[0], 0)
	w.run(2 * time.Second)
	clear(w.sent)
	if w.after(t, time.Minute, fast, "+"); len(w.sent[slow.Ports[0]]) != 60 || len(w.sent[fast.Ports[0]]) != 2 {
		t.Errorf("in a minute they sent %d and %d", len(w.sent[slow.Ports[0]]), len(w.sent[fast.Ports[0]]))
	}
}

func TestOverrunPutsOffTheTimeout(t *testing.T) {
	w := newWorld()
	a, b := w.pair(true)
	overloaded := true
	a.Ports[0].Overrun = func() bool { return overloaded }
	w.run(time.Second)
	w.mute[b.Ports[0]] = true
	w.after(t, time.Minute, a, "++")
	overloaded = false
	w.after(t, 3*time.Second+tick, a, "-+")
}

func TestLinkDownAndLeaving(t *testing.T) {
	w := newWorld()
	a, b := w.pair(false)
	w.run(2 * time.Second)
	a.Ports[0].Up = false
	w.after(t, tick, a, "-+")
	a.Ports[0].Up = true
	w.after(t, 100*time.Millisecond, a, "++")
	b.Ports[1].Receive(w.now, a.Ports[1].Leave())
	w.mute[a.Ports[1]] = true
	w.after(t, tick, b, "+-")
}

func TestNewAddressIsAgreedAtOnce(t *testing.T) {
	w := newWorld()
	a, b := w.pair(false)
	w.run(2 * time.Second)
	a.SetID(packet.MAC{2, 9})
	if w.after(t, 100*time.Millisecond, a, "++"); b.Ports[1].Partner != a.Ports[1].Actor {
		t.Errorf("the partner knows %+v as %+v", a.Ports[1].Actor, b.Ports[1].Partner)
	}
}

func TestLinksThatMustNotCarryTraffic(t *testing.T) {
	w := newWorld()
	a, b := w.system(4, false), w.system(1, false)
	w.join(a.Ports[0], b.Ports[0], 0)
	w.join(a.Ports[1], a.Ports[2], 0) // a loop
	a.Ports[3].Up = true              // nobody answers
	w.after(t, aggregateWait-2*tick, a, "----")
	w.after(t, 100*time.Millisecond, a, "+---")
	w.after(t, 2*time.Minute, a, "+---")

	// The partner is in sync, but with another port.
	wrong := a.Ports[0].Actor
	wrong.Port++
	w.mute[b.Ports[0]] = true
	a.Ports[0].Receive(w.now, pdu{b.Ports[0].Actor, wrong}.frame(packet.MAC{}))
	w.after(t, tick, a, "----")
}

func TestAggregatorSelection(t *testing.T) {
	for _, c := range []struct {
		stable, byCount bool
		want            string
	}{{true, false, "+---"}, {false, false, "-+--"}, {false, true, "--++"}} {
		w := newWorld()
		a, first, fastest, widest := w.system(4, true), w.system(1, true), w.system(1, true), w.system(2, true)
		a.Stable, a.ByCount = c.stable, c.byCount
		w.join(a.Ports[0], first.Ports[0], 1000)
		w.after(t, time.Second, a, "+---")
		w.join(a.Ports[1], fastest.Ports[0], 100000)
		w.join(a.Ports[2], widest.Ports[0], 10000)
		w.join(a.Ports[3], widest.Ports[1], 10000)
		w.after(t, 5*time.Second, a, c.want)
		w.mute[first.Ports[0]], w.mute[fastest.Ports[0]] = true, true
		w.after(t, 7*time.Second, a, "--++")
		w.after(t, 0, fastest, "-")
	}
}

func TestPartnersKeysAndIndividualPortsDivideLinks(t *testing.T) {
	for _, change := range []func(*End){
		func(e *End) { e.Key = e.Port },
		func(e *End) { e.State &^= Aggregatable },
	} {
		w := newWorld()
		a, b := w.pair(true)
		change(&b.Ports[0].Actor)
		change(&b.Ports[1].Actor)
		w.after(t, 5*time.Second, a, "+-")
	}
}

func TestAtMostThreeFramesASecond(t *testing.T) {
	w := newWorld()
	a, b := w.pair(true)
	for range 500 {
		b.Ports[0].Actor.Key++
		a.Ports[0].Receive(w.now, pdu{actor: b.Ports[0].Actor}.frame(packet.MAC{}))
		w.run(tick)
	}
	sent := w.sent[a.Ports[0]]
	for i := 3; i < len(sent); i++ {
		if gap := sent[i].Sub(sent[i-3]); gap < time.Second {
			t.Fatalf("four LACPDUs in %v", gap)
		}
	}
	if len(sent) < 5 {
		t.Errorf("only %d LACPDUs in five seconds", len(sent))
	}
}

func padded(text string) []byte {
	frame, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return append(frame, make([]byte, FrameLen-len(frame))...)
}

var marker = padded("0180c2000002 020000000009 8809 0201 0110 0007 020000000008 deadbeef")

func TestMarker(t *testing.T) {
	p, now := &Port{Source: packet.MAC{2, 0, 0, 0, 0, 1}}, time.Unix(1e9, 0)
	want := padded("0180c2000002 020000000001 8809 0201 0210 0007 020000000008 deadbeef")
	if answer, ok := p.Receive(now, want); !ok || answer != nil {
		t.Errorf("a response got the answer %x", answer)
	}
	for i := range 10 {
		if answer, ok := p.Receive(now, marker); !ok || bytes.Equal(answer, want) != (i < len(p.echoes)) {
			t.Fatalf("marker %d got the answer %x", i, answer)
		}
	}
}

func FuzzReceive(f *testing.F) {
	f.Add(marker)
	f.Add(pdu{End{1, packet.MAC{2}, 3, 4, 5, 0x3f}, End{Port: 1}}.frame(packet.MAC{}))
	f.Fuzz(func(t *testing.T, frame []byte) {
		w := newWorld()
		a, _ := w.pair(true)
		w.run(10 * tick)
		answer, ok := a.Ports[0].Receive(w.now, frame)
		if answer != nil && (len(answer) != FrameLen || !isMarker(answer) || answer[markerAt] != markerResponse) {
			t.Errorf("the answer is %x", answer)
		}
		if got, isPDU := parse(frame); isPDU {
			if again, _ := parse(got.frame(packet.MAC{})); again != got || !ok {
				t.Errorf("%+v became %+v", got, again)
			}
			w.after(t, 4*time.Second, a, "++") // the real partner sets it right
		}
	})
}
