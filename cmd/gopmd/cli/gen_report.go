package cli

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/gopmd/gopmd/gen"
)

// rateText formats a rate as in "14.88 Mpps".
func rateText(rate float64, unit string) string {
	const precision = 1000
	return perSecond(uint64(rate*precision+0.5), precision, unit)
}

func writeGenResult(w io.Writer, r gen.Result) error {
	var text strings.Builder
	fmt.Fprintf(&text, "Sent for %.3f s.\n", r.Seconds)
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "ports\tsent\treceived\tlost\tloss\tduplicates\treordered\tpacket rate\tbit rate\t")
	for _, d := range r.Directions {
		fmt.Fprintf(table, "%d to %d\t%d\t%d\t%d\t%.3g%%\t%d\t%d\t%s\t%s\t\n", d.From, d.To, d.Sent, d.Received, d.Lost,
			100*float64(d.Lost)/float64(max(d.Sent, 1)), d.Duplicates, d.Reordered, rateText(d.PPS, "pps"), rateText(d.BPS, "bit/s"))
	}
	_ = table.Flush() // a Builder takes everything
	for _, d := range r.Directions {
		if d.Latency.Samples > 0 {
			writePercentiles(&text, fmt.Sprintf("Latency from port %d to port %d", d.From, d.To), &d.Latency)
		}
	}
	writeGenCaveats(&text, r)
	_, err := io.WriteString(w, text.String())
	return err
}

// writeGenCaveats says where the generator fell short, and what is known of a loss.
func writeGenCaveats(w io.Writer, r gen.Result) {
	for _, d := range r.Directions {
		if !d.RateReached {
			fmt.Fprintf(w, "Port %d sent %s, not %s: the generator or its link was the limit.\n", d.From, rateText(d.PPS, "pps"), rateText(d.TargetPPS, "pps"))
		}
		if d.Received == 0 && d.Sent > 0 {
			fmt.Fprintf(w, "No test frame arrived at port %d. The device must forward or echo them to it.\n", d.To)
		}
	}
	if r.Lost > 0 && r.ICMPErrors > 0 {
		fmt.Fprintf(w, "%d ICMP errors came back. The last was %s.\n", r.ICMPErrors, r.LastICMPError)
	}
	if r.Lost > 0 && r.RxMissed+r.TxDropped > 0 {
		fmt.Fprintf(w, "The generator's own ports lost frames: %d in receiving, and %d in sending.\n", r.RxMissed, r.TxDropped)
	}
}

func writeTrial(w io.Writer, t gen.Trial) {
	target := "max"
	if t.TargetPPS > 0 {
		target = rateText(t.TargetPPS, "pps")
	}
	fmt.Fprintf(w, "size %-5v  tried %11s  sent %11s  lost %d of %d: %s\n", t.Size, target, rateText(t.PPS, "pps"), t.Lost, t.Sent, t.Verdict)
}

func writeThroughputs(w io.Writer, found []gen.Throughput) error {
	var text strings.Builder
	orDash := func(t *time.Duration) string {
		if t == nil {
			return "-"
		}
		return shortTime(*t)
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "size\tthroughput\tbit rate\tof line\tlatency p50\tp99\tlimit\t")
	for _, t := range found {
		share := "-"
		if t.LinePPS > 0 {
			share = fmt.Sprintf("%.1f%%", 100*t.PPS/t.LinePPS)
		}
		fmt.Fprintf(table, "%v\t%s\t%s\t%s\t%s\t%s\t%s\t\n", t.Size, rateText(t.PPS, "pps"), rateText(t.BPS, "bit/s"), share,
			orDash(t.Latency.P50), orDash(t.Latency.P99), t.Limit)
	}
	_ = table.Flush() // a Builder takes everything
	writeSearchCaveats(&text, found)
	_, err := io.WriteString(w, text.String())
	return err
}

func writeSearchCaveats(w io.Writer, found []gen.Throughput) {
	var sizes []string
	for _, t := range found {
		if t.Limit == gen.LimitGenerator {
			sizes = append(sizes, t.Size.String())
		}
	}
	if len(sizes) > 0 {
		fmt.Fprintf(w, "The generator itself was the limit at size %s, so the device may be faster. Give the generator idle CPUs with -l, and more --queues.\n", strings.Join(sizes, ", "))
	}
}

// searchReport is the JSON of a search. Its counts add up every trial.
type searchReport struct {
	Sent       uint64           `json:"sent"`
	Received   uint64           `json:"received"`
	Lost       uint64           `json:"lost"`
	Throughput []gen.Throughput `json:"throughput"`
}

func newSearchReport(found []gen.Throughput) searchReport {
	r := searchReport{Throughput: found}
	for _, size := range found {
		for _, t := range size.Trials {
			r.Sent, r.Received, r.Lost = r.Sent+t.Sent, r.Received+t.Received, r.Lost+t.Lost
		}
	}
	return r
}
