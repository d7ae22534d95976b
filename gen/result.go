package gen

import (
	"fmt"
	"time"

	"github.com/gopmd/gopmd/internal/monitor/traffic"
)

// Latency has the Min, P50, P90, P99, P999, P9999 and Max of so many Samples, and their Histogram.
// Each time is a *time.Duration, which is nil if there are too few samples for it.
type Latency = traffic.Latency

// Counts describes test frames, and no others.
type Counts struct {
	Sent uint64 `json:"sent"`
	// Received counts each frame once, however often it arrived.
	Received uint64 `json:"received"`
	Lost     uint64 `json:"lost"`
	// Duplicates counts the arrivals after a frame's first.
	Duplicates uint64 `json:"duplicates"`
	// Reordered counts the frames that arrived after one that was sent later.
	Reordered uint64 `json:"reordered"`

	// Seconds is how long sending took. PPS and BPS are what was sent in that time, with the FCS.
	Seconds float64 `json:"seconds"`
	PPS     float64 `json:"pps"`
	BPS     float64 `json:"bps"`
	// TargetPPS is what Config.Rate asked for, or 0 if frames had no even pace.
	TargetPPS float64 `json:"target_pps"`
	// RateReached is false if the generator or its link fell over 1% short of TargetPPS.
	RateReached bool `json:"rate_reached"`

	// Latency is from when a frame was made to when the generator took it from its port.
	Latency Latency `json:"latency"`
}

// Direction is the traffic from one port to another, or back to itself.
type Direction struct {
	From int `json:"from_port"`
	To   int `json:"to_port"`
	Counts
}

// Result is the outcome of a run. Its Counts add up the directions.
type Result struct {
	Counts
	Directions []Direction `json:"directions"`

	// Ignored counts the other frames that arrived, such as ARP. ICMPErrors are among them.
	Ignored       uint64 `json:"ignored"`
	ICMPErrors    uint64 `json:"icmp_errors"`
	LastICMPError string `json:"last_icmp_error,omitempty"` // as in "too big, from 192.0.2.1"
	// These count frames of any kind that the generator's own ports lost, and may explain Lost.
	RxMissed  uint64 `json:"rx_missed"`
	TxDropped uint64 `json:"tx_dropped"`
	// Interrupted says that the run ended early.
	Interrupted bool `json:"interrupted"`
}

func (t *trial) result() (result Result) {
	var all traffic.Histogram
	total := &result.Counts
	total.RateReached = true
	for _, c := range t.courses {
		d := Direction{From: c.from.index, To: c.to.index, Counts: c.counts(&all)}
		result.Directions = append(result.Directions, d)
		*total = Counts{
			Sent: total.Sent + d.Sent, Received: total.Received + d.Received, Lost: total.Lost + d.Lost,
			Duplicates: total.Duplicates + d.Duplicates, Reordered: total.Reordered + d.Reordered,
			Seconds: max(total.Seconds, d.Seconds), PPS: total.PPS + d.PPS, BPS: total.BPS + d.BPS,
			TargetPPS: total.TargetPPS + d.TargetPPS, RateReached: total.RateReached && d.RateReached,
		}
	}
	total.Latency = all.Latency()
	for _, s := range t.strangers {
		result.Ignored, result.ICMPErrors = result.Ignored+s.frames, result.ICMPErrors+s.icmpErrors
		if s.icmpErrors > 0 {
			result.LastICMPError = fmt.Sprint(s.problem, ", from ", s.from)
		}
	}
	return result
}

// counts also adds the course's latencies to all.
func (c *course) counts(all *traffic.Histogram) (n Counts) {
	var latency traffic.Histogram
	var bytes uint64
	for queue, s := range c.senders {
		r := c.receivers[queue]
		n.Sent, bytes, n.Seconds = n.Sent+s.sent.Load(), bytes+s.bytes, max(n.Seconds, s.elapsed().Seconds())
		n.Received, n.Duplicates, n.Reordered = n.Received+r.received, n.Duplicates+r.duplicates, n.Reordered+r.reordered
		latency.Merge(&r.latency)
	}
	all.Merge(&latency)
	if n.Received > n.Sent { // copies came too late to be known as such, or on other queues
		n.Received, n.Duplicates = n.Sent, n.Duplicates+n.Received-n.Sent
	}
	n.Lost, n.Latency = n.Sent-n.Received, latency.Latency()
	if n.Seconds > 0 {
		n.PPS, n.BPS = float64(n.Sent)/n.Seconds, 8*float64(bytes+fcsLen*n.Sent)/n.Seconds
	}
	if c.paced() {
		n.TargetPPS = c.pps
	}
	const grace = 10 * time.Millisecond // for the last frame of a short run
	n.RateReached = float64(n.Sent+1) >= 0.99*n.TargetPPS*(n.Seconds-grace.Seconds())
	return n
}
