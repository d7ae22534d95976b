package kit

// Counter32 widens a device's counter that starts at 0 and wraps at 32 bits.
type Counter32 struct {
	Total uint64
	last  uint32
}

// Update adds what was counted since the last reading, which must be less than 2³².
func (c *Counter32) Update(reading uint32) {
	c.Total += uint64(reading - c.last)
	c.last = reading
}
