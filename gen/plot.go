package gen

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
)

// The plot's layout, in pixels, and its colours.
const (
	panelWidth, panelHeight = 420, 260
	plotLeft, plotTop       = 70, 90
	panelGap                = 80

	deviceColour, heldColour, rateColour, boundColour = "#1f6fb2", "#56b4e9", "#009e73", "#e69f00"
	lineColour, gridColour                            = "#444444", "#dddddd"
)

// WriteSVG draws the throughput of each size, in frames and in bits a second, beside what the link could carry.
func WriteSVG(w io.Writer, found []Throughput) error {
	var svg bytes.Buffer
	width := max(panelWidth, 60*len(found))
	whole, height := plotLeft+2*width+panelGap+20, plotTop+panelHeight+60
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12">`+"\n", whole, height)
	fmt.Fprintf(&svg, `<rect width="%d" height="%d" fill="white"/>`+"\n", whole, height)
	fmt.Fprintf(&svg, `<text x="%d" y="28" font-size="17" font-weight="bold">RFC 2544 throughput, in each direction</text>`+"\n", plotLeft)
	x := plotLeft
	key := func(colour, text string, height int, used func(Throughput) bool) {
		if slices.ContainsFunc(found, used) {
			fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="14" height="%d" fill="%s"/><text x="%d" y="52">%s</text>`+"\n", x, 48-height/2, height, colour, x+20, text)
			x += 40 + 6*len(text)
		}
	}
	key(deviceColour, "The device was the limit", 12, func(t Throughput) bool { return t.Limit == LimitDevice })
	key(heldColour, "Backpressure", 12, func(t Throughput) bool { return t.Limit == LimitBackpressure })
	key(rateColour, "Passed at the highest rate tried", 12, func(t Throughput) bool { return t.Limit == LimitRate })
	key(boundColour, "The generator was the limit", 12, func(t Throughput) bool { return t.Limit == LimitGenerator })
	key(lineColour, "Line rate", 2, Throughput.nearLine)
	drawPanel(&svg, found, plotLeft, width, "pps", func(t Throughput) float64 { return t.PPS })
	drawPanel(&svg, found, plotLeft+width+panelGap, width, "bit/s", func(t Throughput) float64 { return t.BPS })
	svg.WriteString("</svg>\n")
	_, err := w.Write(svg.Bytes())
	return err
}

// nearLine reports whether drawing the line rate leaves the throughput's bar readable.
func (t Throughput) nearLine() bool { return t.PPS > 0 && t.LinePPS > 0 && t.LinePPS < 10*t.PPS }

func drawPanel(svg *bytes.Buffer, found []Throughput, left, width int, unit string, value func(Throughput) float64) {
	const bottom = plotTop + panelHeight
	line := func(t Throughput) float64 {
		if !t.nearLine() {
			return 0
		}
		return value(t) * t.LinePPS / t.PPS
	}
	top := 1.0
	for _, t := range found {
		top = max(top, value(t), line(t))
	}
	thousands := min(int(math.Log10(top))/3, 4)
	scale := math.Pow10(3 * thousands)
	step := gridStep(top)
	steps := math.Floor(top*1.06/step) + 1 // with room for a label
	y := func(v float64) float64 { return bottom - v/(steps*step)*panelHeight }
	for i := range int(steps) + 1 {
		v := float64(i) * step
		fmt.Fprintf(svg, `<line x1="%d" x2="%d" y1="%.1f" y2="%.1[3]f" stroke="%s"/><text x="%d" y="%.1f" text-anchor="end">%.4g</text>`+"\n",
			left, left+width, y(v), gridColour, left-8, y(v)+4, v/scale)
	}
	fmt.Fprintf(svg, `<text x="%d" y="%d" text-anchor="end" font-weight="bold">%s%s</text>`+"\n", left-8, plotTop-14, []string{"", "k", "M", "G", "T"}[thousands], unit)
	fmt.Fprintf(svg, `<text x="%d" y="%d" text-anchor="middle">Frame size in bytes, with the FCS</text>`+"\n", left+width/2, bottom+42)
	slot := float64(width) / float64(max(len(found), 1))
	for i, t := range found {
		middle, bar, v := float64(left)+slot*(float64(i)+0.5), min(slot*0.6, 70), value(t)
		colour := cmp.Or(map[Limit]string{LimitGenerator: boundColour, LimitRate: rateColour, LimitBackpressure: heldColour}[t.Limit], deviceColour)
		fmt.Fprintf(svg, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s"/>`+"\n", middle-bar/2, y(v), bar, bottom-y(v), colour)
		label := y(v) - 6
		if at := y(line(t)); t.nearLine() {
			fmt.Fprintf(svg, `<rect x="%.1f" y="%.1f" width="%.1f" height="2" fill="%s"/>`+"\n", middle-bar/2-4, at-1, bar+8, lineColour)
			if label-at < 14 {
				label = min(label, at-6)
			}
		}
		fmt.Fprintf(svg, `<text x="%.1f" y="%.1f" text-anchor="middle">%.4g</text><text x="%.1[1]f" y="%[4]d" text-anchor="middle">%v</text>`+"\n",
			middle, label, v/scale, bottom+18, t.Size)
	}
}

// gridStep returns 1, 2 or 5 times a power of ten, so that a few steps reach top.
func gridStep(top float64) float64 {
	power := math.Pow10(int(math.Floor(math.Log10(top))))
	switch lead := top / power; {
	case lead < 1.5:
		return power / 5
	case lead < 3:
		return power / 2
	case lead < 6:
		return power
	}
	return 2 * power
}
