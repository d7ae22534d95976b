package regexdev

import "github.com/gopmd/gopmd/internal/device/accel"

// Stats is a reading of counters.
type Stats struct {
	Enqueued uint64 `json:"enqueued"`
	Dequeued uint64 `json:"dequeued"` // whatever their status
	// Of the operations that were OK.
	Bytes     uint64 `json:"bytes"`
	Matches   uint64 `json:"matches"`
	Overflows uint64 `json:"overflows"`
	// The dequeued operations that had each other status.
	Invalid      uint64 `json:"invalid"` // any of the Bad statuses
	DeviceErrors uint64 `json:"device_errors"`
	Aborted      uint64 `json:"aborted"`
}

// Places in accel.Counters.
const (
	countEnqueued = iota
	countDequeued
	countBytes
	countMatches
	countOverflows
	countInvalid
	countDeviceErrors
	countAborted
)

var class = accel.Class{
	Name: "regexdev", FirstFailure: countInvalid,
	Counters: []string{"enqueued", "dequeued", "bytes", "matches", "overflows", "invalid", "device_errors", "aborted"},
}

func statsOf(c accel.Counters) Stats {
	return Stats{
		c[countEnqueued], c[countDequeued], c[countBytes], c[countMatches], c[countOverflows],
		c[countInvalid], c[countDeviceErrors], c[countAborted],
	}
}

// Stats returns the device's counters since it was opened or last reset.
func (d *Device) Stats() Stats { return statsOf(d.life.Counters(0, len(d.engines))) }

// QueueStats returns the counters of one queue pair.
func (d *Device) QueueStats(index int) Stats { return statsOf(d.life.Counters(index, index+1)) }

// ResetStats sets the counters to zero. Queue pairs may be running.
func (d *Device) ResetStats() { d.life.ResetCounters() }
