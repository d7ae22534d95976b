// Package meter colours packets by their rate, as the three-colour markers of RFC 2697
// and RFC 2698 do. A policer forwards green packets and drops red ones.
package meter

import (
	"fmt"
	"math/bits"
	"time"

	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// The limits of a meter: 8 Tbit/s and 4 GB.
const (
	MaxRate  uint64 = 1e12
	MaxBurst uint64 = 4e9
)

// Color is a meter's verdict on a packet.
type Color uint8

// The colours.
const (
	Green  Color = iota // within the committed rate
	Yellow              // over it, but within the excess burst or the peak rate
	Red
)

// String returns "green", "yellow" or "red".
func (c Color) String() string { return [...]string{"green", "yellow", "red"}[min(c, Red)] }

// SingleRate describes a meter of RFC 2697. Rate is in bytes a second, and the bursts in bytes.
// A packet that is longer than both bursts is always red.
type SingleRate struct{ Rate, Burst, ExcessBurst uint64 }

// TwoRate describes a meter of RFC 2698, in the same units.
type TwoRate struct{ Rate, Burst, PeakRate, PeakBurst uint64 }

// Meter measures one stream of packets, and starts with full buckets. It holds no pointer, so
// copy it to have one for each flow. One goroutine at a time may use it. Times are those of any
// monotonic clock, such as eal.Worker.Now.
type Meter struct {
	committed, second bucket // the excess bucket has no rate of its own
	last              time.Duration
}

// bucket counts billionths of a byte, so that nothing is rounded.
type bucket struct{ rate, size, tokens uint64 }

const perByte = uint64(time.Second)

func fullBucket(rate, burst uint64) bucket { return bucket{rate, burst * perByte, burst * perByte} }

// add returns the tokens that did not fit.
func (b *bucket) add(tokens uint64) uint64 {
	taken := min(tokens, b.size-b.tokens)
	b.tokens += taken
	return tokens - taken
}

func (b *bucket) earned(elapsed time.Duration) uint64 {
	if high, low := bits.Mul64(b.rate, uint64(elapsed)); high == 0 {
		return low
	}
	return 1<<64 - 1
}

// Meter returns a meter of this description.
func (c SingleRate) Meter() (Meter, error) {
	if c.Rate == 0 || c.Rate > MaxRate || c.Burst|c.ExcessBurst == 0 || max(c.Burst, c.ExcessBurst) > MaxBurst {
		return Meter{}, fmt.Errorf("meter: %+v: give a rate of 1 to %d bytes a second, and at least one burst of 1 to %d bytes", c, MaxRate, MaxBurst)
	}
	return Meter{committed: fullBucket(c.Rate, c.Burst), second: fullBucket(0, c.ExcessBurst)}, nil
}

// Meter returns a meter of this description.
func (c TwoRate) Meter() (Meter, error) {
	if c.Rate == 0 || c.Rate > c.PeakRate || c.PeakRate > MaxRate || min(c.Burst, c.PeakBurst) == 0 || max(c.Burst, c.PeakBurst) > MaxBurst {
		return Meter{}, fmt.Errorf("meter: %+v: give rates of 1 to %d bytes a second, the peak no lower than the other, and bursts of 1 to %d bytes", c, MaxRate, MaxBurst)
	}
	return Meter{committed: fullBucket(c.Rate, c.Burst), second: fullBucket(c.PeakRate, c.PeakBurst)}, nil
}

// Color measures a packet whose IP length is so many bytes. It is the RFCs' colour-blind mode.
func (m *Meter) Color(now time.Duration, length int) Color { return m.Recolor(now, length, Green) }

// Recolor is the colour-aware mode, in which a packet never gets a better colour than it had.
func (m *Meter) Recolor(now time.Duration, length int, had Color) Color {
	twoRate := m.second.rate != 0
	if elapsed := now - m.last; elapsed > 0 {
		overflow := m.committed.add(m.committed.earned(elapsed))
		if m.last = now; twoRate {
			overflow = m.second.earned(elapsed)
		}
		m.second.add(overflow)
	}
	cost := min(uint64(length), MaxBurst+1) * perByte
	switch {
	case had >= Red || twoRate && m.second.tokens < cost:
		return Red
	case had == Green && m.committed.tokens >= cost:
		if m.committed.tokens -= cost; twoRate {
			m.second.tokens -= cost
		}
		return Green
	case m.second.tokens >= cost:
		m.second.tokens -= cost
		return Yellow
	}
	return Red
}

// ColorBurst is Color for each frame, whose length it takes without the Ethernet header. A
// packet that is still to be segmented counts as one, so allow bursts of over 64 KiB.
func (m *Meter) ColorBurst(now time.Duration, bufs []mbuf.Buf, colors []Color) {
	for i, b := range bufs {
		colors[i] = m.Color(now, max(b.Len()-packet.EthernetLen, 0))
	}
}
