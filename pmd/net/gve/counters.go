package gve

import "github.com/gopmd/gopmd/ethdev"

// The device writes its statistics into a report, as often as it was asked to.
const (
	reportHeaderLen, statisticLen = 8, 16
	reportMilliseconds            = 20000 // as Linux and DPDK ask
	// statisticsPerQueue includes those that a driver may write, which come first (gve.h).
	statisticsPerQueue = 6
)

// statistics are the device's, from enum gve_stat_names.
var statistics = map[uint32]string{
	65: "rx_queue_drop_cnt", 66: "rx_no_buffers_posted", 67: "rx_drops_packet_over_mru", 68: "rx_drops_invalid_checksum",
}

func (d *device) startReport() error {
	length := reportHeaderLen + statisticLen*statisticsPerQueue*(d.setup.RxQueues+d.setup.TxQueues)
	if err := d.alloc(&d.report, length); err != nil {
		return err
	}
	return optional(d.run("asking for statistics", opReportStats, fields{}.u64(uint64(length)).u64(d.report.iova).u64(reportMilliseconds)))
}

// Counters sums each statistic over the queues.
func (d *device) Counters() map[string]uint64 {
	totals := map[string]uint64{}
	for _, name := range statistics {
		totals[name] = 0
	}
	for _, entry := range entries[[statisticLen]byte](d.report.bytes[reportHeaderLen:]) {
		if name, known := statistics[be.Uint32(entry[:])]; known {
			totals[name] += be.Uint64(entry[8:])
		}
	}
	return totals
}

// Drops leaves out rx_queue_drop_cnt, which may be the sum of the others.
func (d *device) Drops() map[ethdev.DropReason]uint64 {
	c := d.Counters()
	return map[ethdev.DropReason]uint64{
		ethdev.RxMissed: c["rx_no_buffers_posted"], ethdev.RxTooLong: c["rx_drops_packet_over_mru"], ethdev.RxError: c["rx_drops_invalid_checksum"],
	}
}
