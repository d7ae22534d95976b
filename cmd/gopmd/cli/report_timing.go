package cli

import (
	"fmt"
	"io"
	"math/bits"
	"strings"
	"time"

	"github.com/gopmd/gopmd/internal/monitor/traffic"
	"github.com/gopmd/gopmd/internal/tool/forward"
)

// writeCaveats says where a run fell short of --rate or --latency.
func writeCaveats(w io.Writer, report forward.Report) {
	var sent uint64
	for _, p := range report.Ports {
		sent += p.TxPackets
		switch r := p.Rate; {
		case r == nil || r.Reached:
		case r.Due == 0:
			fmt.Fprintf(w, "%s: the rate was not reached: the link never came up.\n", p.Name)
		default:
			fmt.Fprintf(w, "%s: the rate was not reached: it sent %d of the %d packets due at %s (%.1f%%).\n",
				p.Name, p.TxPackets, r.Due, perSecond(1, 1/r.Target, "pps"), 100*float64(p.TxPackets)/float64(r.Due))
		}
	}
	switch l := report.Latency; {
	case l == nil:
	case sent == 0:
		fmt.Fprintln(w, "No latency was measured: nothing was sent, so nothing came back. Is the peer running?")
	case l.Lost == sent:
		fmt.Fprintf(w, "No latency was measured: nothing came back of the %d frames sent. The peer must return them, as --forward-mode=macswap does.\n", sent)
	case l.Samples == 0:
		fmt.Fprintln(w, "No latency was measured: nothing came back after --latency-warmup.")
	case l.Lost > 0:
		fmt.Fprintf(w, "%d of %d frames did not come back, and are in no percentile.\n", l.Lost, sent)
	}
}

func writeLatency(w io.Writer, l *forward.LatencyReport) {
	if l.Samples > 0 {
		writePercentiles(w, "Round-trip latency", &l.Latency)
	}
	if l.Ignored > 0 {
		fmt.Fprintf(w, "%d received packets were not timed: they were not of this run, or were repeats.\n", l.Ignored)
	}
}

// writePercentiles needs a sample.
func writePercentiles(w io.Writer, title string, l *traffic.Latency) {
	fmt.Fprintf(w, "\n%s, %d samples:\n", title, l.Samples)
	for _, row := range []struct {
		name  string
		time  *time.Duration
		needs int
	}{
		{"min", l.Min, 1}, {"p50", l.P50, 2}, {"p90", l.P90, 10}, {"p99", l.P99, 100},
		{"p99.9", l.P999, 1000}, {"p99.99", l.P9999, 10000}, {"max", l.Max, 1},
	} {
		if row.time == nil {
			fmt.Fprintf(w, "  %-6s  too few samples: it needs %d\n", row.name, row.needs)
		} else {
			fmt.Fprintf(w, "  %-6s  %9s\n", row.name, shortTime(*row.time))
		}
	}
	writeHistogram(w, l)
}

// writeHistogram draws a row for each doubling of time.
func writeHistogram(w io.Writer, l *traffic.Latency) {
	const fullBar = 40
	rowOf := func(t time.Duration) int { return bits.Len64(uint64(t)) }
	var counts [64]uint64
	for _, b := range l.Histogram {
		counts[rowOf(b.From)] += b.Count
	}
	fmt.Fprintf(w, "\n  %9s  %9s  %12s  %8s\n", "from", "below", "samples", "share")
	for row := rowOf(*l.Min); row <= rowOf(*l.Max); row++ {
		below, share := time.Duration(1)<<row, float64(counts[row])/float64(l.Samples)
		line := fmt.Sprintf("  %9s  %9s  %12d  %7.3f%%  %s", shortTime(below/2), shortTime(below), counts[row], 100*share,
			strings.Repeat("#", int(share*fullBar+0.5)))
		fmt.Fprintln(w, strings.TrimRight(line, " "))
	}
}

// shortTime formats a time as in "12.35 µs".
func shortTime(t time.Duration) string {
	switch {
	case t < time.Microsecond:
		return fmt.Sprintf("%d ns", t)
	case t < time.Millisecond:
		return fmt.Sprintf("%.2f µs", t.Seconds()*1e6)
	case t < time.Second:
		return fmt.Sprintf("%.2f ms", t.Seconds()*1e3)
	}
	return fmt.Sprintf("%.2f s", t.Seconds())
}
