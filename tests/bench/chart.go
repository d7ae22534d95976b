package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The chart's geometry, in pixels. Its axis is logarithmic, so that a loss by
// half is as long as a win by double.
const (
	chartWidth   = 1020
	labelsEnd    = 540
	parityAt     = 710 // where the ratio is 1
	perDoubling  = 80
	rowHeight    = 22
	chartTop     = 52
	lowestRatio  = 0.25
	highestRatio = 8.0
)

func chartX(ratio float64) float64 {
	return parityAt + perDoubling*math.Log2(min(max(ratio, lowestRatio), highestRatio))
}

// chart draws each result as a bar from parity, rightwards for a win, with a
// line for its interval. It shows the packet rates that are compared with DPDK.
func chart(results []result) []byte {
	results = slices.DeleteFunc(slices.Clone(results), func(r result) bool { return r.Unit != "Mpps" || !strings.HasPrefix(r.Against, "DPDK") })
	var svg bytes.Buffer
	bottom := chartTop + rowHeight*len(results)
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">`+"\n", chartWidth, bottom+10)
	fmt.Fprintln(&svg, `<rect width="100%" height="100%" fill="white"/>`)
	fmt.Fprintf(&svg, `<text x="%d" y="18" text-anchor="middle" font-size="14">How many times better gopmd is than its reference: the median ratio and its interval</text>`+"\n", chartWidth/2)
	for ratio := lowestRatio; ratio <= highestRatio; ratio *= 2 {
		colour := "#ddd"
		if ratio == 1 {
			colour = "#000"
		}
		fmt.Fprintf(&svg, `<path d="M%.0f %dV%d" stroke="%s"/><text x="%.0[1]f" y="%[5]d" text-anchor="middle">%gx</text>`+"\n",
			chartX(ratio), chartTop-4, bottom, colour, chartTop-10, ratio)
	}
	for i, r := range results {
		gain, from, to := r.Ratio, r.Low, r.High
		if r.LowerIsBetter {
			gain, from, to = 1/gain, 1/to, 1/from
		}
		colour := "#3b7dbd"
		if gain < 1 {
			colour = "#d9531e"
		}
		y := chartTop + rowHeight*i + rowHeight/2
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labelsEnd, y+4, html.EscapeString(r.Title))
		fmt.Fprintf(&svg, `<path d="M%d %dH%.1f" stroke="%s" stroke-width="14"/>`, parityAt, y, chartX(gain), colour)
		fmt.Fprintf(&svg, `<path d="M%.1f %dH%.1f" stroke="#000"/>`, chartX(from), y, chartX(to))
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end" fill="%s" font-weight="bold">%.2fx</text>`+"\n", chartWidth-10, y+4, colour, gain)
	}
	fmt.Fprintln(&svg, "</svg>")
	return svg.Bytes()
}
