package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/gopmd/gopmd/internal/tool/forward"
)

// runWatched runs the engine and returns its final counters, even with an error.
// Unless period is zero, it calls show with the readings at both ends of each.
func runWatched(ctx context.Context, engine *forward.Engine, period time.Duration, show func(before, now forward.Report)) (forward.Report, error) {
	const shortestPeriod = 10 * time.Millisecond
	done := make(chan struct{})
	var watcher sync.WaitGroup
	if period > 0 {
		before := engine.Report()
		watcher.Go(func() {
			ticker := time.NewTicker(max(period, shortestPeriod))
			defer ticker.Stop()
			for {
				select {
				case <-done:
					return
				case <-ticker.C:
				}
				if now := engine.Report(); now.Seconds > before.Seconds {
					show(before, now)
					before = now
				}
			}
		})
	}
	err := engine.Run(ctx)
	close(done)
	watcher.Wait()
	return engine.Report(), err
}

func writeRates(w io.Writer, before, now forward.Report) {
	seconds := now.Seconds - before.Seconds
	for i, p := range now.Ports {
		was := before.Ports[i]
		fmt.Fprintf(w, "%6.1fs  %-12s  rx %s  tx %s  lost %d\n", now.Seconds, p.Name,
			rates(p.RxPackets-was.RxPackets, p.RxBytes-was.RxBytes, seconds),
			rates(p.TxPackets-was.TxPackets, p.TxBytes-was.TxBytes, seconds), lost(p)-lost(was))
	}
}

func lost(p forward.PortReport) uint64 { return p.RxMissed + p.RxErrors + p.TxDropped }

func rates(packets, bytes uint64, seconds float64) string {
	return fmt.Sprintf("%11s %13s", perSecond(packets, seconds, "pps"), perSecond(8*bytes, seconds, "bit/s"))
}

// perSecond formats a rate as in "14.88 Mpps".
func perSecond(count uint64, seconds float64, unit string) string {
	rate, prefix := 0.0, ""
	if seconds > 0 {
		rate = float64(count) / seconds
	}
	for _, larger := range []string{"k", "M", "G", "T"} {
		if rate >= 1000 {
			rate, prefix = rate/1000, larger
		}
	}
	return fmt.Sprintf("%.2f %s%s", rate, prefix, unit)
}

func writeSummary(w io.Writer, report forward.Report) error {
	var text strings.Builder
	fmt.Fprintf(&text, "Ran for %.3f s.\n", report.Seconds)
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "port\t\tpackets\tbytes\tpacket rate\tbit rate\tlost\t")
	for _, p := range report.Ports {
		row := func(direction string, packets, bytes, lost uint64) {
			fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%s\t%s\t%d\t\n", p.Name, direction, packets, bytes,
				perSecond(packets, report.Seconds, "pps"), perSecond(8*bytes, report.Seconds, "bit/s"), lost)
		}
		row("rx", p.RxPackets, p.RxBytes, p.RxMissed+p.RxErrors)
		row("tx", p.TxPackets, p.TxBytes, p.TxDropped)
	}
	_ = table.Flush() // a Builder takes everything
	for _, p := range report.Ports {
		for _, reason := range slices.Sorted(maps.Keys(p.Drops)) {
			fmt.Fprintf(&text, "%s: %v %d\n", p.Name, reason, p.Drops[reason])
		}
		writeRules(&text, p)
	}
	if report.Latency != nil {
		writeLatency(&text, report.Latency)
	}
	writeCaveats(&text, report)
	_, err := io.WriteString(w, text.String())
	return err
}
