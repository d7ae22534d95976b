package intel

import (
	"maps"
	"math"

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
func (c *Counters) Rebase(regs vfio.Registers) { c.read(regs, 0) }

// Update adds what was counted since the last reading.
func (c *Counters) Update(regs vfio.Registers) {
	if c.Stale == nil || !c.Stale() {
		c.read(regs, math.MaxUint64)
	}
}

func (c *Counters) read(regs vfio.Registers, keep uint64) {
	if c.totals == nil {
		c.last, c.totals = make([]uint64, len(c.List)), map[string]uint64{}
	}
	for i, counter := range c.List {
		now := uint64(regs.Read32(counter.At))
		if now == math.MaxUint32 { // the device is gone
			continue
		}
		if counter.Bits > 32 {
			now |= uint64(regs.Read32(counter.At+4)) << 32
		}
		c.totals[counter.Name] += (now - c.last[i]) & (1<<max(counter.Bits, 32) - 1) & keep
		if c.Running {
			c.last[i] = now
		}
	}
}

// Totals returns a copy of the totals by name, as of the last Update.
func (c *Counters) Totals() map[string]uint64 { return maps.Clone(c.totals) }
