package netif

// Counters returns Linux's counters of the interface, by their names in sysfs after
// "linux_". It is nil if they cannot be read.
func (i *Interface) Counters() map[string]uint64 {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.Gone() || i.closed.Load() {
		return nil
	}
	link, _, err := i.read()
	if err != nil || link.Attrs().Statistics == nil {
		return nil
	}
	s := link.Attrs().Statistics
	return map[string]uint64{
		"linux_rx_packets": s.RxPackets, "linux_rx_bytes": s.RxBytes, "linux_rx_errors": s.RxErrors, "linux_rx_dropped": s.RxDropped,
		"linux_tx_packets": s.TxPackets, "linux_tx_bytes": s.TxBytes, "linux_tx_errors": s.TxErrors, "linux_tx_dropped": s.TxDropped,
		"linux_multicast": s.Multicast, "linux_collisions": s.Collisions,
		"linux_rx_length_errors": s.RxLengthErrors, "linux_rx_over_errors": s.RxOverErrors, "linux_rx_crc_errors": s.RxCrcErrors,
		"linux_rx_frame_errors": s.RxFrameErrors, "linux_rx_fifo_errors": s.RxFifoErrors, "linux_rx_missed_errors": s.RxMissedErrors,
		"linux_tx_carrier_errors": s.TxCarrierErrors, "linux_tx_fifo_errors": s.TxFifoErrors,
	}
}
