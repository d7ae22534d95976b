package cli

import (
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/gopmd/gopmd/internal/monitor/rundir"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func portAt(second int64, name string, packets, dropped uint64) portReading {
	return portReading{name: name, at: time.Unix(second, 0), link: linkReading{Status: "UP"},
		counters: map[string]uint64{"rx_good_packets": packets, "rx_good_bytes": 100 * packets, "tx_full_drops": dropped, "rx_error_drops": 0}}
}

func TestTopFollowsResetsAndChangingPorts(t *testing.T) {
	h := new(history)
	for i, step := range []struct {
		reading
		want string
	}{
		{reading{ports: []portReading{portAt(0, "a", 500, 0)}, workers: []workerReading{{3, 100, 100}}}, `(?s)0 a +up +rx +- +-\n.*No drops.*cpu 3 +-$`},
		{reading{ports: []portReading{portAt(2, "a", 4500, 6)}, workers: []workerReading{{3, 500, 200}}},
			`(?s)rx +2.00 kpps +1.60 Mbit/s  █\n.*0 a +tx_full +3.00 pps +6  █\n\n.*cpu 3 +25.0%  ▃$`},
		{reading{ports: []portReading{portAt(3, "a", 10, 0)}}, `rx +10.00 pps +8.00 kbit/s  █▂\n`},
		{reading{ports: []portReading{portAt(4, "b", 9000, 0)}}, `0 b +up +rx +- +-\n`},
		{reading{}, `No port is open`},
	} {
		h.add(step.reading)
		if frame := strings.Join(h.render(80), "\n"); !regexp.MustCompile(step.want).MatchString(frame) {
			t.Errorf("frame %d lacks %q:\n%s", i, step.want, frame)
		}
	}
	if len(h.graphs) > 0 {
		t.Errorf("graphs outlive their rows: %v", h.graphs)
	}
}

func TestTopFitsAnyWindowAndPassesNoEscapes(t *testing.T) {
	const odd = "\x1b[2J\u009b\u202e\r\n漢\xff"
	h := &history{title: (&peer{}).title()}
	for second := range int64(2 * historyLen) {
		port := portAt(second, odd, uint64(second*second), 1234567)
		port.link, port.counters[odd+"_drops"] = linkReading{odd, odd}, 1
		h.add(reading{ports: []portReading{port}, pools: []poolReading{{Name: odd, Size: 8, Common: new(uint64)}}})
	}
	plain, partOfTotal := regexp.MustCompile(`^[ -~▁-█]*$`), regexp.MustCompile(` 123\d{0,3}$`)
	for width := 1; width < 200; width++ {
		height := 1 + width%20
		lines := fitHeight(h.render(width), width, height)
		if len(lines) > height {
			t.Errorf("%d lines in a window of %d", len(lines), height)
		}
		for _, line := range lines {
			if utf8.RuneCountInString(line) > width || !plain.MatchString(line) || partOfTotal.MatchString(line) {
				t.Fatalf("in %d columns: %q", width, line)
			}
		}
	}
	if n := len(h.graphs["pool "+odd]); n != historyLen {
		t.Errorf("a graph has %d points", n)
	}
}

func TestTopQuotesAStrangePeer(t *testing.T) {
	for greeting, want := range map[string]string{"\x1b[2J": `answered "\x1b[2J"`, "": "too many telemetry clients", `{"version":"\u001b[2J"}`: `pid 0, \x1b[2J`} {
		testenv.RuntimeDirectory(t)
		l, err := rundir.Listen("", rundir.TelemetryNetwork, rundir.TelemetryName)
		testenv.Must(t, err)
		go func() {
			if conn, err := l.AcceptUnix(); err == nil {
				_, _ = conn.Write([]byte(greeting))
				conn.Close()
			}
		}()
		if p, err := dialPeer(t.Context(), "", 0); err != nil {
			testenv.WantError(t, err, want)
		} else if p.title() != want {
			t.Errorf("got %q, want %q", p.title(), want)
		}
		l.Close()
	}
}
