package cryptodev

import "github.com/gopmd/gopmd/internal/device/accel"

// Stats is a reading of counters.
type Stats struct {
	Enqueued uint64 `json:"enqueued"`
	Dequeued uint64 `json:"dequeued"` // whatever their status
	Bytes    uint64 `json:"bytes"`    // of the operations that were OK
	// The dequeued operations that had each status but OK.
	AuthFailed   uint64 `json:"auth_failed"`
	Invalid      uint64 `json:"invalid"` // any of the Bad statuses
	DeviceErrors uint64 `json:"device_errors"`
	Aborted      uint64 `json:"aborted"`
}

// Places in accel.Counters.
const (
	countEnqueued = iota
	countDequeued
	countBytes
	countAuthFailed
	countInvalid
	countDeviceErrors
	countAborted
)

var class = accel.Class{
	Name: "cryptodev", FirstFailure: countAuthFailed,
	Counters: []string{"enqueued", "dequeued", "bytes", "auth_failed", "invalid", "device_errors", "aborted"},
}

func statsOf(c accel.Counters) Stats {
	return Stats{c[countEnqueued], c[countDequeued], c[countBytes], c[countAuthFailed], c[countInvalid], c[countDeviceErrors], c[countAborted]}
}

// Stats returns the device's counters since it was opened or last reset.
func (d *Device) Stats() Stats { return statsOf(d.life.Counters(0, len(d.queues))) }

// QueueStats returns the counters of one queue pair.
func (d *Device) QueueStats(index int) Stats { return statsOf(d.life.Counters(index, index+1)) }

// ResetStats sets the counters to zero. Queue pairs may be running.
func (d *Device) ResetStats() { d.life.ResetCounters() }
