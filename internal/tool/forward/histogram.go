package forward

import (
	"math/bits"
	"time"
)

// A histogram splits every doubling of time into 1<<stepBits buckets, so none is
// wider than 1/128 of what it holds. Up to 255 ns it is exact.
const (
	stepBits    = 7
	longestTime = 1<<timeBits - 1
	bucketCount = (timeBits - stepBits + 1) << stepBits
)

// histogram counts times from 0 to longestTime. The zero value is empty.
type histogram struct {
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

func (h *histogram) add(t time.Duration) {
	if t < h.min || h.samples == 0 {
		h.min = t
	}
	h.max = max(h.max, t)
	h.samples++
	h.counts[bucketOf(t)]++
}

func (h *histogram) merge(other *histogram) {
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
func (h *histogram) exceededByOneIn(n uint64) *time.Duration {
	if h.samples < n {
		return nil
	}
	bucket, rank := 0, h.samples-h.samples/n
	for ; h.counts[bucket] < rank; bucket++ {
		rank -= h.counts[bucket]
	}
	return new(min(bucketStart(bucket+1)-1, h.max))
}

// Bucket counts the round trips that took at least From and less than Below.
type Bucket struct {
	From  time.Duration `json:"from_ns"`
	Below time.Duration `json:"below_ns"`
	Count uint64        `json:"count"`
}

// buckets returns those that are not empty, in order.
func (h *histogram) buckets() []Bucket {
	list := []Bucket{}
	for i, n := range &h.counts {
		if n > 0 {
			list = append(list, Bucket{bucketStart(i), bucketStart(i + 1), n})
		}
	}
	return list
}
