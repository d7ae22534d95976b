package mlx5model

import (
	"math/bits"
	"time"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// clock is the free-running timer, which counts at the advertised frequency.
func (m *Model) clock() uint64 {
	high, low := bits.Mul64(uint64(time.Since(m.epoch)), uint64(prm.CapDeviceFrequencyKHZ.Get(m.caps.general())))
	ticks, _ := bits.Div64(high, low, 1e6)
	return ticks
}

// realTime is seconds and nanoseconds. Nobody has set it, so it starts at power-on.
func (m *Model) realTime() uint64 {
	since := time.Since(m.epoch)
	return uint64(since/time.Second)<<32 | uint64(since%time.Second)
}

func (m *Model) timestamp(format uint32) uint64 {
	if format == prm.TSFreeRunning || prm.CapRQTSFormat.Get(m.caps.general()) == prm.CapOnlyFreeRunning {
		return m.clock()
	}
	return m.realTime()
}

func (c *call) checkTimestampFormat(format uint32) {
	offered := prm.CapRQTSFormat.Get(c.caps.general())
	require(format == prm.TSDefault || format == prm.TSFreeRunning && offered != prm.CapOnlyRealTime ||
		format == prm.TSRealTime && offered != prm.CapOnlyFreeRunning, "ts_format %d is not offered", format)
}
