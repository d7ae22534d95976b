package cli

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"
)

// counterReading is an entry of /eal/counters. Its place in the list never changes.
type counterReading struct {
	Name  string `json:"name"`
	Drops bool   `json:"drops"`
	Total uint64 `json:"total"`
}

type deviceReading struct {
	class, name string
	Dequeued    uint64 `json:"dequeued_count"`
	Failed      uint64 `json:"dequeue_err_count"`
}

func (p *peer) readCounters(r *reading) {
	r.at = time.Now()
	r.counters = ask[[]counterReading](p, "/eal/counters", "")
	for _, class := range []string{"crypto", "regex"} {
		ids := ask[map[string]int](p, "/"+class+"dev/list", "")
		for _, name := range slices.Sorted(maps.Keys(ids)) {
			if d := ask[*deviceReading](p, "/"+class+"dev/stats", strconv.Itoa(ids[name])); d != nil {
				d.class, d.name = class, name
				r.devices = append(r.devices, *d)
			}
		}
	}
}

func (h *history) addCounters(now reading) {
	seconds := now.at.Sub(h.last.at).Seconds()
	row := func(key string, was, total uint64, unit string, names ...string) topRow {
		row := topRow{key: key, cells: append(names, "-", fmt.Sprint(total))}
		if row.known = h.readings > 0 && seconds > 0; row.known {
			gain := increase(was, total)
			row.point, row.cells[len(names)] = float64(gain)/seconds, perSecond(gain, seconds, unit)
		}
		return row
	}
	for i, c := range now.counters {
		var was counterReading
		if i < len(h.last.counters) {
			was = h.last.counters[i]
		}
		if key := fmt.Sprint("counter ", i); !c.Drops {
			h.counters = append(h.counters, row(key, was.Total, c.Total, "/s", printable(c.Name)))
		} else if c.Total > 0 {
			h.drops = append(h.drops, row(key, was.Total, c.Total, "pps", "program", printable(c.Name)))
		}
	}
	for _, d := range now.devices {
		var was deviceReading
		if i := slices.IndexFunc(h.last.devices, func(old deviceReading) bool { return old.class == d.class && old.name == d.name }); i >= 0 {
			was = h.last.devices[i]
		}
		device := row(d.class+" "+d.name, was.Dequeued, d.Dequeued, "op/s", printable(d.name), d.class)
		device.cells = append(device.cells, fmt.Sprint(d.Failed))
		h.devices = append(h.devices, device)
	}
}
