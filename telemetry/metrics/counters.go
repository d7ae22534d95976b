package metrics

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/device/accel"
)

var (
	programEvents = counter("program_events", "The program's own counters.", "counter")
	programDrops  = counter("program_drops", "Packets that the program has discarded, by reason.", "reason")
	ofAccelerator = counter("accelerator", "The counters of crypto and regex devices.", "class", "device", "counter")
)

// label quotes a name that is not UTF-8, and any that looks quoted, as distinct names must stay so.
func label(name string) string {
	if !utf8.ValidString(name) || strings.HasPrefix(name, `"`) {
		return strconv.Quote(name)
	}
	return name
}

func collectCounters(out chan<- prometheus.Metric, rt *eal.Runtime) {
	for _, c := range rt.Counters() {
		f := programEvents
		if c.IsDropReason() {
			f = programDrops
		}
		out <- f.with(float64(c.Total()), label(c.Name()))
	}
	for _, r := range accel.Readings(rt) {
		for i, counter := range r.Counters {
			out <- ofAccelerator.with(float64(r.Values[i]), r.Name, label(r.Device), counter)
		}
	}
}
