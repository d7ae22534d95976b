package cli

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// column is part of a table. Its least width keeps changing figures from moving the graphs.
type column struct {
	heading string
	width   int
	figures bool // aligned to the right
}

// render returns a frame whose lines are at most width characters, each one cell wide.
func (h *history) render(width int) []string {
	lines := []string{time.Now().Format(time.TimeOnly) + "  " + h.title}
	table := func(rows []topRow, columns ...column) {
		if len(rows) > 0 {
			lines = append(append(lines, ""), h.table(rows, columns, width)...)
		}
	}
	if len(h.ports) == 0 {
		lines = append(lines, "", "No port is open.")
	}
	table(h.ports, column{heading: "PORT"}, column{"LINK", 4, false}, column{}, column{"PACKETS", 11, true}, column{"BITS", 13, true})
	for _, port := range h.last.ports {
		if port.link.Reason != "" {
			lines = append(lines, fmt.Sprintf("%s is down: %s", printable(port.name), escaped(port.link.Reason)))
		}
	}
	if len(h.ports) > 0 && len(h.drops) == 0 {
		lines = append(lines, "", "No drops.")
	}
	table(h.drops, column{heading: "DROPS"}, column{heading: "REASON"}, column{"RATE", 11, true}, column{"TOTAL", 12, true})
	table(h.rules, column{heading: "RULES"}, column{"ID", 2, true}, column{heading: "PLACE"}, column{"RATE", 11, true}, column{"TOTAL", 12, true}, column{})
	table(h.counters, column{heading: "COUNTER"}, column{"RATE", 11, true}, column{"TOTAL", 12, true})
	table(h.devices, column{heading: "DEVICE"}, column{heading: "CLASS"}, column{"RATE", 12, true}, column{"TOTAL", 12, true}, column{"FAILED", 8, true})
	table(h.pools, column{heading: "POOL"}, column{"USED", 7, true}, column{"SIZE", 7, true}, column{"SHARE", 6, true})
	table(h.workers, column{heading: "WORKER"}, column{"BUSY", 6, true})
	for i, line := range lines {
		lines[i] = clip(line, width)
	}
	return lines
}

func (h *history) table(rows []topRow, columns []column, width int) (lines []string) {
	var headings topRow
	for _, c := range columns {
		headings.cells = append(headings.cells, c.heading)
	}
	rows = slices.Insert(slices.Clone(rows), 0, headings)
	for _, row := range rows {
		for i, cell := range row.cells {
			columns[i].width = max(columns[i].width, len(cell))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, c := range columns {
			if c.figures {
				fmt.Fprintf(&line, "%*s  ", c.width, row.cells[i])
			} else {
				fmt.Fprintf(&line, "%-*s  ", c.width, row.cells[i])
			}
		}
		line.WriteString(sparkline(h.graphs[row.key], row.full, width-line.Len()))
		lines = append(lines, strings.TrimRight(line.String(), " "))
	}
	return lines
}

// sparkline draws the newest points that fit, up to full, or to the highest of
// them if that is 0. Only zero gets the lowest bar, so that a trickle shows.
func sparkline(points []float64, full float64, width int) string {
	bars := []rune("▁▂▃▄▅▆▇█")
	points = points[len(points)-min(len(points), max(width, 0)):]
	for _, point := range points {
		full = max(full, point)
	}
	var line strings.Builder
	for _, point := range points {
		height := 0
		if point > 0 {
			height = max(int(math.Round(point/full*float64(len(bars)-1))), 1)
		}
		line.WriteRune(bars[height])
	}
	return line.String()
}

// escaped spells a peer's text in printable ASCII, which cannot command a
// terminal, reorder a line or take two cells.
func escaped(text string) string {
	quoted := strconv.QuoteToASCII(text)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}

// printable is escaped for a name, which must leave room for the figures.
func printable(name string) string {
	const longest = 28
	if name = escaped(name); len(name) > longest {
		return name[:longest-1] + "~"
	}
	return name
}

// clip cuts a line between words, as part of a figure would read as a smaller one.
func clip(line string, width int) string {
	if utf8.RuneCountInString(line) <= width {
		return line
	}
	line = fmt.Sprintf("%.*s", width+1, line)
	return strings.TrimRight(line[:strings.LastIndexByte(line, ' ')+1], " ")
}

// fitHeight replaces the lines that do not fit with a count of them.
func fitHeight(lines []string, width, height int) []string {
	if len(lines) > height {
		lines = slices.DeleteFunc(lines, func(line string) bool { return line == "" })
	}
	if len(lines) <= height {
		return lines
	}
	note := fmt.Sprintf("(%d more lines: enlarge the window, or use --count 1)", len(lines)-height+1)
	return append(lines[:height-1], clip(note, width))
}
