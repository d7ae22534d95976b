package intel

import (
	"maps"
	"math"
	"slices"

	"github.com/gopmd/gopmd/eal/vfio"
)

// A Counter is a statistics register. Several may share a name, and are then added up.
type Counter struct {
	Name string
	At   int
	Bits int // over 32 if the register after it has the high ones
}

// Counters keeps the totals of a device's counters. Update it every second or so, as a
// counter of 36 bits holds under a minute of bytes at 10 Gbit/s.
type Counters struct {
	List []Counter
	// Running says that the registers wrap around, as a virtual function's do. Otherwise
	// reading clears them.
	Running bool
	// Stale, if not nil, reports that a reset may have cleared such registers since the last
	// Rebase, which would look like wrapping around.
	Stale  func() bool
	last   []uint64
	totals map[string]uint64
}

// Rebase ignores what was counted since the last Update. Call it after each reset.
func (c *Counters) Rebase(regs vfio.Registers) { c.add(c.read(regs.Read32), 0) }

// Update adds what was counted since the last reading.
func (c *Counters) Update(regs vfio.Registers) { c.update(regs.Read32) }

func (c *Counters) update(read32 func(int) uint32) {
	// Stale is asked last, as the reset may come during the reading.
	if values := c.read(read32); c.Stale == nil || !c.Stale() {
		c.add(values, math.MaxUint64)
	}
}

func (c *Counters) read(read32 func(int) uint32) []uint64 {
	if c.totals == nil {
		c.last, c.totals = make([]uint64, len(c.List)), map[string]uint64{}
	}
	values := slices.Clone(c.last)
	for i, counter := range c.List {
		low := read32(counter.At)
		if low == math.MaxUint32 { // the device is gone
			continue
		}
		if values[i] = uint64(low); counter.Bits > 32 {
			values[i] |= uint64(read32(counter.At+4)) << 32
		}
	}
	return values
}

func (c *Counters) add(values []uint64, keep uint64) {
	for i, counter := range c.List {
		c.totals[counter.Name] += (values[i] - c.last[i]) & (1<<max(counter.Bits, 32) - 1) & keep
	}
	if c.Running {
		c.last = values
	}
}

// Totals returns a copy of the totals by name, as of the last Update.
func (c *Counters) Totals() map[string]uint64 { return maps.Clone(c.totals) }
