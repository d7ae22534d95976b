package afxdp

import (
	"maps"
	"slices"

	"github.com/gopmd/gopmd/ethdev"
)

// SetFilter leaves the exact filtering to the Port, as XDP gets whatever the interface
// lets in for anybody, and a virtual link has no filter at all.
func (d *device) SetFilter(f ethdev.Filter) (exact bool, err error) {
	if err := d.Admit(d.control, d.members, f); err != nil {
		return false, err
	}
	exact = f.Promiscuous && len(f.VLANs) == 0
	d.shared.Lock()
	defer d.shared.Unlock()
	old := d.rules.filter
	if d.rules.filter = &f; exact {
		d.rules.filter = nil
	}
	if old != d.rules.filter && len(d.rules.list) > 0 {
		err = d.reload()
	}
	return exact, err
}

// Counters returns those of Linux, of the interface's driver, and of the port's sockets.
func (d *device) Counters() map[string]uint64 {
	d.shared.Lock()
	counters := maps.Clone(d.closedCounters)
	for _, s := range slices.Concat(d.sockets, d.extras) {
		s.addCounters(counters)
	}
	d.shared.Unlock()
	maps.Copy(counters, d.AllCounters(d.control))
	return counters
}

func (s *socket) addCounters(counters map[string]uint64) {
	stats, _ := s.Statistics() // cannot fail on an open socket
	counters["xsk_rx_dropped"] += stats.Rx_dropped
	counters["xsk_rx_invalid_descs"] += stats.Rx_invalid_descs
	counters["xsk_rx_ring_full"] += stats.Rx_ring_full
	counters["xsk_rx_fill_ring_empty_descs"] += stats.Rx_fill_ring_empty_descs
	counters["xsk_tx_invalid_descs"] += stats.Tx_invalid_descs
	counters["xsk_tx_ring_empty_descs"] += stats.Tx_ring_empty_descs
}
