package mlx5

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/abi/mlx5abi"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const (
	// clockPeriod is how long one comparison of the two clocks is used.
	clockPeriod = 100 * time.Millisecond
	// maxDrift is more than any crystal and NTP together cause. Beyond it, a clock was set.
	maxDrift = 1e-3
	// maxJitter is the most that a new comparison is expected to correct.
	maxJitter = int64(time.Millisecond)
)

// Clock turns the timestamps of received frames into the system's time, by comparing
// the adapter's clock with it now and then. Each queue needs a copy of its own.
type Clock struct {
	read     func(offset int) uint32 // in prm.ClockPage
	realTime bool
	nominal  float64 // nanoseconds a tick

	rate    float64
	ticks   int64 // the adapter's clock,
	at      time.Time
	atNanos int64 // at this time
	last    int64
}

// NewClock returns a clock that is good until the function closes. It prefers the
// free-running one, which nobody sets.
func (d *Device) NewClock() (Clock, error) {
	c := Clock{realTime: prm.CapRQTSFormat.Get(d.caps.Page(prm.CapTypeGeneral)) == prm.CapOnlyRealTime, nominal: 1}
	if !c.realTime {
		if d.caps.General.ClockKHz == 0 {
			return c, errors.New("firmware does not give the clock's frequency")
		}
		c.nominal = 1e6 / float64(d.caps.General.ClockKHz)
	}
	var err error
	if c.read, err = d.backend.clockPage(); err == nil {
		c.rate = c.nominal
		c.compare()
	}
	return c, err
}

// Format returns the prm.RqcTSFormat of the timestamps that Time takes.
func (c *Clock) Format() uint32 {
	if c.realTime {
		return prm.TSRealTime
	}
	return prm.TSFreeRunning
}

// Time returns a completion's timestamp in nanoseconds since 1970.
func (c *Clock) Time(stamp uint64) int64 {
	ticks := c.toTicks(stamp)
	if math.Abs(float64(ticks-c.ticks)*c.rate) > float64(clockPeriod) && time.Since(c.at) > clockPeriod {
		c.compare()
	}
	// A new comparison must not put a frame before the one that it followed.
	if t := c.atNanos + int64(float64(ticks-c.ticks)*c.rate); t > c.last || t < c.last-maxJitter {
		c.last = t
	}
	return c.last
}

func (c *Clock) toTicks(stamp uint64) int64 {
	if c.realTime {
		return int64(stamp>>32)*1e9 + int64(uint32(stamp))
	}
	return int64(stamp)
}

// compare keeps the quickest of a few readings, as the thread may be interrupted in any.
func (c *Clock) compare() {
	before, offset := *c, prm.FreeRunningAt
	if c.realTime {
		offset = prm.RealTimeAt
	}
	quickest := time.Duration(math.MaxInt64)
	for range 3 {
		high, start := c.read(offset), time.Now()
		low := c.read(offset + 4)
		if took := time.Since(start); took < quickest && c.read(offset) == high {
			quickest, c.ticks, c.at = took, c.toTicks(uint64(high)<<32|uint64(low)), start.Add(took/2)
		}
	}
	c.atNanos = c.at.UnixNano()
	if rate := float64(c.atNanos-before.atNanos) / float64(cmp.Or(c.ticks-before.ticks, 1)); math.Abs(rate/c.nominal-1) < maxDrift {
		c.rate = rate
	}
}

func (v *vfioBackend) clockPage() (func(int) uint32, error) {
	return func(offset int) uint32 { return v.registers.Read32(prm.ClockPage + offset) }, nil
}

// clockPage fails if the system's pages are larger than the clocks'.
func (b *devx) clockPage() (func(int) uint32, error) {
	size := os.Getpagesize()
	mapped, err := b.verbs.Mmap(uint64(mlx5abi.CoreClockPage*size), size, unix.PROT_READ)
	if err != nil {
		return nil, b.explain(err)
	}
	b.hold(func() error { return b.verbs.Munmap(mapped) }, nil)
	page, err := barrier.NewRegion(mapped, binary.BigEndian)
	return page.Read32, err
}
