package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gopmd/gopmd/telemetry"
)

// historyLen is the most points in a graph.
const historyLen = 60

// history is the last two readings, and a graph for each row that they have.
type history struct {
	title    string
	readings int
	last     reading

	ports, drops, rules, counters, devices, pools, workers []topRow
	graphs                                                 map[string][]float64 // by topRow.key
}

// topRow is a line of a table.
type topRow struct {
	key   string // the same from frame to frame
	cells []string
	point float64 // the graph's newest, if known
	known bool
	full  float64 // the value that fills the graph; 0 for its highest point
}

func (h *history) add(now reading) {
	h.ports, h.drops, h.rules, h.counters, h.devices, h.pools, h.workers = nil, nil, nil, nil, nil, nil, nil
	for _, port := range now.ports {
		was := port // a new port has no rates yet
		if i := slices.IndexFunc(h.last.ports, func(p portReading) bool { return p.id == port.id && p.name == port.name }); i >= 0 {
			was = h.last.ports[i]
		}
		h.addPort(was, port)
	}
	h.addCounters(now)
	for _, pool := range now.pools {
		used := pool.Size - min(pool.Cached+*pool.Common, pool.Size)
		share := float64(used) / float64(pool.Size)
		h.pools = append(h.pools, topRow{key: "pool " + pool.Name, point: share, known: true, full: 1,
			cells: []string{printable(pool.Name), fmt.Sprint(used), fmt.Sprint(pool.Size), percentage(share)}})
	}
	for i, w := range now.workers {
		row := topRow{key: fmt.Sprint("cpu ", w.cpu), full: 1, cells: []string{fmt.Sprint("cpu ", w.cpu), "-"}}
		if was := h.last.workers; i < len(was) && was[i].cpu == w.cpu && w.total > was[i].total {
			row.point, row.known = min(float64(increase(was[i].busy, w.busy))/float64(w.total-was[i].total), 1), true
			row.cells[1] = percentage(row.point)
		}
		h.workers = append(h.workers, row)
	}

	graphs := map[string][]float64{} // without the rows that have gone
	for _, row := range slices.Concat(h.ports, h.drops, h.counters, h.devices, h.pools, h.workers) {
		if old := h.graphs[row.key]; row.known {
			graphs[row.key] = append(old[max(len(old)+1-historyLen, 0):], row.point)
		}
	}
	h.graphs, h.last = graphs, now
	h.readings++
}

func (h *history) addPort(was, now portReading) {
	seconds := now.at.Sub(was.at).Seconds()
	label := fmt.Sprint(now.id, " ", printable(now.name))
	gain := func(counter string) uint64 { return increase(was.counters[counter], now.counters[counter]) }
	rate := func(n uint64, unit string) string {
		if seconds <= 0 {
			return "-"
		}
		return perSecond(n, seconds, unit)
	}
	row := func(counter string, cells ...string) topRow {
		return topRow{key: label + " " + counter, cells: cells, point: float64(gain(counter)) / seconds, known: seconds > 0}
	}
	name, link := label, printable(strings.ToLower(now.link.Status))
	for _, way := range []string{"rx", "tx"} {
		packets := way + "_good_packets"
		h.ports = append(h.ports, row(packets, name, link, way, rate(gain(packets), "pps"), rate(8*gain(way+"_good_bytes"), "bit/s")))
		name, link = "", ""
	}
	h.addRules(label, was, now)
	for _, counter := range dropCounters(now.counters) {
		if total := now.counters[counter]; total > 0 {
			reason := printable(strings.TrimSuffix(counter, telemetry.DropsSuffix))
			h.drops = append(h.drops, row(counter, label, reason, rate(gain(counter), "pps"), fmt.Sprint(total)))
		}
	}
}

// dropCounters names the counters of each reason, or the few that DPDK has.
func dropCounters(counters map[string]uint64) []string {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(counters)), func(name string) bool { return !strings.HasSuffix(name, telemetry.DropsSuffix) })
	if len(names) == 0 {
		return []string{"rx_missed_errors", "rx_errors", "rx_mbuf_allocation_errors", "tx_errors"}
	}
	return names
}

// increase takes a counter that has fallen to have been reset.
func increase(was, now uint64) uint64 {
	if now < was {
		return now
	}
	return now - was
}

func percentage(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
