package traffic

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestBucketsTileAllTimes(t *testing.T) {
	for bucket := range bucketCount {
		from, below := bucketStart(bucket), bucketStart(bucket+1)
		if bucketOf(from) != bucket || bucketOf(below-1) != bucket || below-from > max(from/128, 1) {
			t.Fatalf("bucket %d is from %d to %d", bucket, from, below)
		}
	}
	if bucketStart(0) != 0 || bucketStart(bucketCount) != LongestTime+1 {
		t.Errorf("buckets run from %d to %d", bucketStart(0), bucketStart(bucketCount))
	}
}

func TestPercentilesAgreeWithSorting(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, draw := range map[string]func() time.Duration{
		"constant": func() time.Duration { return 12345 },
		"tiny":     func() time.Duration { return time.Duration(random.IntN(256)) },
		"tail":     func() time.Duration { return time.Duration(2000 * math.Exp(random.ExpFloat64())) },
		"any":      func() time.Duration { return time.Duration(random.Int64N(LongestTime+1) >> random.IntN(TimeBits)) },
	} {
		for _, n := range []int{1, 2, 9, 10, 99, 100, 999, 1000, 9999, 10000, 54321} {
			var whole Histogram
			var parts [3]Histogram // the last stays empty
			times := make([]time.Duration, n)
			for i := range times {
				times[i] = draw()
				parts[i%2].Add(times[i])
			}
			for i := range parts {
				whole.Merge(&parts[i])
			}
			slices.Sort(times)
			r := whole.Latency()
			if r.Samples != uint64(n) || *r.Min != times[0] || *r.Max != times[n-1] {
				t.Errorf("%s, %d: %d samples from %v to %v", name, n, r.Samples, r.Min, r.Max)
			}
			for per10000, got := range map[int]*time.Duration{5000: r.P50, 9000: r.P90, 9900: r.P99, 9990: r.P999, 9999: r.P9999} {
				exact, enough := times[(n*per10000+9999)/10000-1], n*(10000-per10000) >= 10000
				if (got != nil) != enough || enough && (*got < exact || *got > min(exact+exact/128, times[n-1])) {
					t.Errorf("%s, %d: %d in 10000 is %v, by sorting %v", name, n, per10000, got, exact)
				}
			}
			for _, b := range r.Histogram {
				if times[0] < b.From || times[b.Count-1] >= b.Below {
					t.Fatalf("%s, %d: %+v holds %v", name, n, b, times[:b.Count])
				}
				times = times[b.Count:]
			}
			if len(times) > 0 {
				t.Errorf("%s, %d: %d times are in no bucket", name, n, len(times))
			}
		}
	}
}
