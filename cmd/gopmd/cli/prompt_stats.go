package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/tool/forward"
)

// snapshot is all of a port's counters at one time. The zero value is its opening.
type snapshot struct {
	ethdev.Stats
	named map[string]uint64 // those of its queues and its device
	at    time.Time
}

func (p *prompt) read(port *promptPort) snapshot {
	r := snapshot{Stats: p.session.Stats(port.number), named: map[string]uint64{}, at: time.Now()}
	rx, tx := port.QueueCounts()
	for q := range max(rx, tx) {
		stats := port.QueueStats(q)
		if q < rx {
			r.named[fmt.Sprintf("rx_q%d_packets", q)], r.named[fmt.Sprintf("rx_q%d_bytes", q)] = stats.RxPackets, stats.RxBytes
		}
		if q < tx {
			r.named[fmt.Sprintf("tx_q%d_packets", q)], r.named[fmt.Sprintf("tx_q%d_bytes", q)] = stats.TxPackets, stats.TxBytes
		}
	}
	for name, n := range port.DeviceCounters() {
		r.named["device_"+name] = n
	}
	return r
}

// forgetGone drops the counters of queues that no longer exist, as those would
// come back at zero.
func (r snapshot) forgetGone(now snapshot) {
	maps.DeleteFunc(r.named, func(name string, _ uint64) bool { _, kept := now.named[name]; return !kept })
}

func (p *prompt) clearStats(args []string) error {
	return onPorts(func(p *prompt, port *promptPort, _ []string) error {
		port.cleared = p.read(port)
		p.printf("\n  NIC statistics for port %d cleared\n", port.number)
		return nil
	})(p, args[1:])
}

func (p *prompt) showStats(port *promptPort, _ []string) error {
	const border = "########################"
	now := snapshot{Stats: p.session.Stats(port.number), at: time.Now()}
	s, lately, seconds := forward.Since(port.cleared.Stats, now.Stats), forward.Since(port.shown.Stats, now.Stats), now.at.Sub(port.shown.at).Seconds()
	first := port.shown.at.IsZero()
	rate := func(n uint64) uint64 {
		if first || seconds <= 0 {
			return 0
		}
		return uint64(float64(n) / seconds)
	}
	port.shown = now
	p.printf(`
  %s NIC statistics for port %-2d %[1]s
  RX-packets: %-10[3]d RX-missed: %-10d RX-bytes:  %d
  RX-errors: %d
  RX-nombuf:  %d
  TX-packets: %-10d TX-errors: %-10d TX-bytes:  %d
%s
  Throughput (since last show)
  Rx-pps: %12d          Rx-bps: %12d
  Tx-pps: %12d          Tx-bps: %12d
  %[1]s############################%[1]s
`, border, port.number, s.RxPackets, s.RxMissed, s.RxBytes, s.RxErrors, s.RxNoBuf, s.TxPackets, s.TxDropped, s.TxBytes, dropLines(s),
		rate(lately.RxPackets), rate(8*lately.RxBytes), rate(lately.TxPackets), rate(8*lately.TxBytes))
	return nil
}

func dropLines(s ethdev.Stats) (lines string) {
	for _, reason := range slices.Sorted(maps.Keys(s.Drops)) {
		lines += fmt.Sprintf("  %v: %d\n", reason, s.Drops[reason])
	}
	return lines
}

func (p *prompt) showExtendedStats(port *promptPort, _ []string) error {
	now := p.read(port)
	s := forward.Since(port.cleared.Stats, now.Stats)
	var text strings.Builder
	fmt.Fprintf(&text, `###### NIC extended statistics for port %-2d
rx_good_packets: %d
tx_good_packets: %d
rx_good_bytes: %d
tx_good_bytes: %d
rx_missed_errors: %d
rx_errors: %d
tx_errors: %d
rx_mbuf_allocation_errors: %d
`, port.number, s.RxPackets, s.TxPackets, s.RxBytes, s.TxBytes, s.RxMissed, s.RxErrors, s.TxDropped, s.RxNoBuf)
	for _, reason := range ethdev.DropReasons() {
		fmt.Fprintf(&text, "%v_drops: %d\n", reason, s.Drops[reason])
	}
	for _, name := range slices.Sorted(maps.Keys(now.named)) {
		fmt.Fprintf(&text, "%s: %d\n", name, now.named[name]-port.cleared.named[name])
	}
	p.printf("%s", &text)
	return nil
}

func (p *prompt) restartRunStats() {
	for _, port := range p.ports {
		port.runStart = p.session.Stats(port.number)
	}
}

func (p *prompt) clearRunStats([]string) error {
	p.restartRunStats()
	return nil
}

func (p *prompt) showRunStats([]string) error {
	p.printRunStats()
	return nil
}

func (p *prompt) printRunStats() {
	const dashes, pluses = "----------------------", "+++++++++++++++"
	rows := func(s ethdev.Stats) string {
		rxLost := s.RxMissed + s.RxErrors
		return fmt.Sprintf("  RX-packets: %-14d RX-dropped: %-13d RX-total: %d\n  TX-packets: %-14d TX-dropped: %-13d TX-total: %d\n",
			s.RxPackets, rxLost, s.RxPackets+rxLost, s.TxPackets, s.TxDropped, s.TxPackets+s.TxDropped)
	}
	var all ethdev.Stats
	for _, number := range p.counted {
		s := forward.Since(p.ports[number].runStart, p.session.Stats(number))
		p.printf("\n  %s Forward statistics for port %-2d %[1]s\n%[3]s%s  %[1]s--------------------------------%[1]s\n", dashes, number, rows(s), dropLines(s))
		all.RxPackets, all.RxMissed, all.RxErrors = all.RxPackets+s.RxPackets, all.RxMissed+s.RxMissed, all.RxErrors+s.RxErrors
		all.TxPackets, all.TxDropped = all.TxPackets+s.TxPackets, all.TxDropped+s.TxDropped
	}
	p.printf("\n  %s Accumulated forward statistics for all ports%[1]s\n%s  %[1]s%[3]s%[1]s\n", pluses, rows(all), strings.Repeat("+", 46))
}

// shownRun returns the ports and configuration of the present run, or else of the next.
func (p *prompt) shownRun() ([]int, forward.Config, error) {
	if p.run != nil {
		return p.counted, p.run.config, nil
	}
	return p.nextRun(false)
}

func (p *prompt) showForwarding([]string) error {
	numbers, config, err := p.shownRun()
	if err == nil {
		p.printStreams(numbers, config)
	}
	return err
}

func (p *prompt) printStreams(numbers []int, config forward.Config) {
	queue := func(direction string, port, queue int) string {
		if queue < 0 {
			return "no " + direction
		}
		return fmt.Sprintf("%s P=%d/Q=%d", direction, port, queue)
	}
	var text strings.Builder
	cores, total := 0, 0
	for worker, streams := range p.session.Streams(numbers, config) {
		if len(streams) > 0 {
			cores, total = cores+1, total+len(streams)
			fmt.Fprintf(&text, "Logical Core %d forwards packets on %d streams:\n", p.rt.Config().CPUs[worker], len(streams))
		}
		for _, s := range streams {
			if s.Peer != "" {
				s.Peer = " peer=" + strings.ToUpper(s.Peer)
			}
			fmt.Fprintf(&text, "  %s -> %s%s\n", queue("RX", s.Input, s.RxQueue), queue("TX", s.Output, s.TxQueue), s.Peer)
		}
	}
	p.printf("%s packet forwarding%s - ports=%d - cores=%d - streams=%d\n%s\n",
		config.Mode, map[bool]string{true: " with retry"}[config.Retry], len(numbers), cores, total, &text)
}

func (p *prompt) showQueues([]string) error {
	numbers, config, err := p.shownRun()
	if err != nil {
		return err
	}
	p.printf("  %s packet forwarding packets/burst=%d\n  nb forwarding ports=%d\n", config.Mode, config.Burst, len(numbers))
	for _, port := range p.ports {
		rx, tx := port.QueueCounts()
		p.printf("  port %d: RX queue number: %d Tx queue number: %d\n", port.number, rx, tx)
	}
	return nil
}
