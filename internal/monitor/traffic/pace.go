package traffic

import (
	"strconv"
	"strings"
	"time"
)

// The rates that a Pacer keeps, in frames a second.
const MinRate, MaxRate = 1, 1e10

// UsualLag is a new Pacer's MaxLag.
const UsualLag = 100 * time.Millisecond

// Pacer says when a queue's frames are due. Each time is computed from the
// frame's number, so no error adds up.
type Pacer struct {
	Next int64 // the number of the next frame, which the caller advances
	// MaxLag bounds the catching up after a stall: frames that are later are skipped.
	MaxLag time.Duration

	first, end time.Duration
	gap        float64 // in nanoseconds
}

// NewPacer gives one of a port's queues its turns, so that the port's frames are evenly spaced.
func NewPacer(start, end time.Duration, rate float64, queue, queues int) Pacer {
	gap := float64(time.Second) / rate
	return Pacer{MaxLag: UsualLag, first: start + time.Duration(gap*float64(queue)), end: end, gap: gap * float64(queues)}
}

// TimeOf returns when a frame is due.
func (p *Pacer) TimeOf(frame int64) time.Duration {
	return p.first + time.Duration(float64(frame)*p.gap)
}

// DueBy returns how many frames fall due up to now.
func (p *Pacer) DueBy(now time.Duration) int64 {
	if now = min(now, p.end-1); now < p.first {
		return 0
	}
	return int64(float64(now-p.first)/p.gap) + 1
}

// Owed returns how many frames to send now, at most limit. The last that fell
// due is never skipped.
func (p *Pacer) Owed(now time.Duration, limit int) int {
	late := now - p.TimeOf(p.Next)
	if late < 0 {
		return 0
	}
	due := p.DueBy(now)
	if late > p.MaxLag {
		p.Next = max(p.Next, min(p.DueBy(now-p.MaxLag), due-1))
	}
	return int(min(due-p.Next, int64(limit)))
}

// ParseAmount reads a number such as "10k", "1.5 M" or "2e6" in any letter case, which unit may follow.
// No rate is below one, so "m" is mega too.
func ParseAmount(text, unit string) (float64, error) {
	number := strings.TrimSpace(strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), unit))
	for prefix, exponent := range map[string]string{"k": "e3", "m": "e6", "g": "e9"} {
		if digits, found := strings.CutSuffix(number, prefix); found {
			number = strings.TrimSpace(digits) + exponent
		}
	}
	return strconv.ParseFloat(number, 64)
}
