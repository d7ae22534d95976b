package traffic

import (
	"math/bits"
	"time"
)

// A stamp holds TimeBits of a clock, which wrap after three days.
const (
	TimeBits    = 48
	LongestTime = 1<<TimeBits - 1
)

// A histogram splits every doubling of time into 1<<stepBits buckets, so none is
// wider than 1/128 of what it holds. Up to 255 ns it is exact.
const (
	stepBits    = 7
	bucketCount = (TimeBits - stepBits + 1) << stepBits
)

// Histogram counts times from 0 to LongestTime. The zero value is empty.
type Histogram struct {
	samples  uint64
	min, max time.Duration
	counts   [bucketCount]uint64
}

func bucketOf(t time.Duration) int {
	shift := bits.Len64(uint64(t) >> (stepBits + 1))
	return shift<<stepBits + int(t>>shift)
}

// bucketStart returns the shortest time in a bucket.
func bucketStart(bucket int) time.Duration {
	shift := max(bucket>>stepBits-1, 0)
	return time.Duration(bucket-shift<<stepBits) << shift
}

// Add counts one time.
func (h *Histogram) Add(t time.Duration) {
	if t < h.min || h.samples == 0 {
		h.min = t
	}
	h.max = max(h.max, t)
	h.samples++
	h.counts[bucketOf(t)]++
}

// Merge adds the times of other.
func (h *Histogram) Merge(other *Histogram) {
	if other.samples > 0 && (other.min < h.min || h.samples == 0) {
		h.min = other.min
	}
	h.max = max(h.max, other.max)
	h.samples += other.samples
	for i, n := range &other.counts {
		h.counts[i] += n
	}
}

// exceededByOneIn returns the time that at most one sample in n exceeds: p99 for
// 100. It rounds up within a bucket, and returns nil for fewer than n samples.
func (h *Histogram) exceededByOneIn(n uint64) *time.Duration {
	if h.samples < n {
		return nil
	}
	bucket, rank := 0, h.samples-h.samples/n
	for ; h.counts[bucket] < rank; bucket++ {
		rank -= h.counts[bucket]
	}
	return new(min(bucketStart(bucket+1)-1, h.max))
}

// Bucket counts the times that are at least From and less than Below.
type Bucket struct {
	From  time.Duration `json:"from_ns"`
	Below time.Duration `json:"below_ns"`
	Count uint64        `json:"count"`
}

// buckets returns those that are not empty, in order.
func (h *Histogram) buckets() []Bucket {
	list := []Bucket{}
	for i, n := range &h.counts {
		if n > 0 {
			list = append(list, Bucket{bucketStart(i), bucketStart(i + 1), n})
		}
	}
	return list
}

// Latency sums up a histogram. A time is nil if there are too few samples for it.
type Latency struct {
	Samples uint64 `json:"samples"`

	Min   *time.Duration `json:"min_ns"`
	P50   *time.Duration `json:"p50_ns"`
	P90   *time.Duration `json:"p90_ns"`
	P99   *time.Duration `json:"p99_ns"`
	P999  *time.Duration `json:"p99_9_ns"`
	P9999 *time.Duration `json:"p99_99_ns"`
	Max   *time.Duration `json:"max_ns"`

	Histogram []Bucket `json:"histogram"`
}

// Latency returns the percentiles and the buckets.
func (h *Histogram) Latency() Latency {
	l := Latency{
		Samples: h.samples, P50: h.exceededByOneIn(2), P90: h.exceededByOneIn(10), P99: h.exceededByOneIn(100),
		P999: h.exceededByOneIn(1000), P9999: h.exceededByOneIn(10000), Histogram: h.buckets(),
	}
	if h.samples > 0 {
		l.Min, l.Max = new(h.min), new(h.max)
	}
	return l
}
