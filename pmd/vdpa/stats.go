package vdpa

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/internal/device/registry"
)

// Stats is a reading of counters, named as the guest sees its rings.
type Stats struct {
	Rx RingStats `json:"rx"`
	Tx RingStats `json:"tx"`
}

// RingStats are what hardware counts in one direction.
type RingStats struct {
	Taken     uint64 `json:"taken"`     // buffers, from the guest
	Completed uint64 `json:"completed"` // and given back
	// The errors, by cause.
	BadDescriptors   uint64 `json:"bad_descriptors"`
	LongChains       uint64 `json:"long_chains"`
	InvalidBuffers   uint64 `json:"invalid_buffers"`
	CompletionErrors uint64 `json:"completion_errors"`
}

func (s *RingStats) add(now, zero RingStats) {
	s.Taken += now.Taken - zero.Taken
	s.Completed += now.Completed - zero.Completed
	s.BadDescriptors += now.BadDescriptors - zero.BadDescriptors
	s.LongChains += now.LongChains - zero.LongChains
	s.InvalidBuffers += now.InvalidBuffers - zero.InvalidBuffers
	s.CompletionErrors += now.CompletionErrors - zero.CompletionErrors
}

// Stats returns the device's counters since it was opened or last reset. They are
// read from the hardware, which can fail. Here and in QueueStats and ResetStats,
// the error wraps [errors.ErrUnsupported] if the driver counts nothing.
func (d *Device) Stats() (Stats, error) { return d.sum(0, d.QueueCount()) }

// QueueStats returns the counters of one pair of rings.
func (d *Device) QueueStats(index int) (Stats, error) {
	if index < 0 || index >= d.QueueCount() {
		return Stats{}, fmt.Errorf("%s: queue %d: the device has only %d", d.name, index, d.QueueCount())
	}
	return d.sum(index, index+1)
}

// ResetStats sets the counters to zero. Rings may be running.
func (d *Device) ResetStats() error {
	d.handler.mu.Lock()
	defer d.handler.mu.Unlock()
	totals, err := d.totals(0, d.QueueCount())
	copy(d.zero, totals)
	return err
}

func (d *Device) sum(from, to int) (sum Stats, err error) {
	d.handler.mu.Lock()
	defer d.handler.mu.Unlock()
	totals, err := d.totals(from, to)
	for i, total := range totals {
		sum.Rx.add(total.Rx, d.zero[from+i].Rx)
		sum.Tx.add(total.Tx, d.zero[from+i].Tx)
	}
	return sum, err
}

// totals asks the hardware about the queues from from to to-1.
func (d *Device) totals(from, to int) (totals []Stats, err error) {
	if d.handler.backend == nil {
		return nil, registry.Named(d.name, ErrClosed)
	}
	counter, ok := d.handler.backend.(RingCounter)
	if !ok {
		return nil, fmt.Errorf("%s: %w: the driver has no counters", d.name, errors.ErrUnsupported)
	}
	for i := from; i < to; i++ {
		rx, rxErr := counter.RingStats(2 * i)
		tx, txErr := counter.RingStats(2*i + 1)
		if err := errors.Join(rxErr, txErr); err != nil {
			return nil, fmt.Errorf("%s: counters of queue %d: %w", d.name, i, err)
		}
		totals = append(totals, Stats{Rx: rx, Tx: tx})
	}
	return totals, nil
}
