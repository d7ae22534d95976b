package ethdev

// deviceCounter turns a device's readings into a total that outlasts the device.
type deviceCounter struct{ last, total uint64 }

// DeviceCounters returns the device's own counters by name, such as "rx_crc_errors",
// since the port was opened or last reset. Each driver has its own names, and some have
// none. Where Linux shares the device, they include its traffic.
func (p *Port) DeviceCounters() map[string]uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.readDeviceCounters()
	totals := make(map[string]uint64, len(p.deviceCounters))
	for name, c := range p.deviceCounters {
		totals[name] = c.total
	}
	return totals
}

func (p *Port) readDeviceCounters() {
	for name, now := range p.readings() {
		c, known := p.deviceCounters[name]
		if known && now < c.last { // the device has started again from zero
			c.last = 0
		}
		if known {
			c.total += now - c.last
		}
		p.deviceCounters[name] = deviceCounter{now, c.total}
	}
}

// rebaseDeviceCounters leaves out whatever was counted since the last reading.
func (p *Port) rebaseDeviceCounters() {
	for name, now := range p.readings() {
		p.deviceCounters[name] = deviceCounter{now, p.deviceCounters[name].total}
	}
}

func (p *Port) resetDeviceCounters() {
	p.readDeviceCounters()
	for name, c := range p.deviceCounters {
		p.deviceCounters[name] = deviceCounter{last: c.last}
	}
}

func (p *Port) readings() map[string]uint64 {
	if d, ok := p.device.(CounterReader); ok && p.running() {
		return d.Counters()
	}
	return nil
}
