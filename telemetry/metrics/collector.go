// Package metrics shows a runtime to Prometheus: its ports' packets, bytes, links
// and drops by reason, its pools' use, how busy each worker is, and the program's own counters.
//
// [Serve] is all that most programs need. One that has a registry of its own
// registers [NewCollector] there. The packet path does no extra work, except
// that workers time their turns for five minutes after a scrape.
// [Liveness] and [Readiness] answer the probes of Kubernetes or a load balancer.
//
// docs/telemetry.md lists the metrics.
package metrics

import (
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/workers"
	"github.com/gopmd/gopmd/mbuf"
)

// family is the series of one name.
type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func counter(name, help string, labels ...string) family {
	return family{prometheus.NewDesc("gopmd_"+name+"_total", help, labels, nil), prometheus.CounterValue}
}

func gauge(name, help string, labels ...string) family {
	return family{prometheus.NewDesc("gopmd_"+name, help, labels, nil), prometheus.GaugeValue}
}

func (f family) with(value float64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(f.desc, f.kind, value, labels...)
}

var (
	rxPackets = counter("port_receive_packets", "Packets received.", "port")
	rxBytes   = counter("port_receive_bytes", "Bytes received, without FCS.", "port")
	txPackets = counter("port_transmit_packets", "Packets sent.", "port")
	txBytes   = counter("port_transmit_bytes", "Bytes sent, without FCS.", "port")
	dropped   = counter("port_drops", "Packets lost, by reason; for rx_no_buffer, times that the pool was empty.", "port", "reason")
	ofDevice  = counter("port_device", "The device's own counters, by the driver's names.", "port", "counter")
	linkUp    = gauge("port_link_up", "1 if the link is up, else 0.", "port")
	linkSpeed = gauge("port_link_speed_bytes_per_second", "Speed of a link that is up, where it is known.", "port")
	poolSize  = gauge("pool_buffers", "Buffers in the pool, free or not.", "pool")
	poolUsed  = gauge("pool_used_buffers", "Buffers that are neither in the pool nor in a cache.", "pool")
	watched   = counter("worker_watched_seconds", "Time during which the worker's turns were timed.", "worker", "cpu")
	busy      = counter("worker_busy_seconds", "Watched time in turns that moved packets.", "worker", "cpu")
	busyShare = gauge("worker_busy_ratio", "Busy share of the time since an earlier scrape, from 0 to 1.", "worker", "cpu")
)

type collector struct {
	rt    *eal.Runtime
	meter *workers.Meter

	mu sync.Mutex
	// Shares are since older, which stays a second or more in the past, however
	// closely the scrapes of several servers follow each other.
	older, newer usage
}

type usage struct {
	watched time.Duration
	busy    []time.Duration
}

// NewCollector returns a collector of the runtime's workers, and of the ports and
// pools that are open at each scrape. To register those of several runtimes
// together, give each a label with [prometheus.WrapRegistererWith].
func NewCollector(rt *eal.Runtime) prometheus.Collector { return newCollector(rt) }

func newCollector(rt *eal.Runtime) *collector {
	zero := usage{busy: make([]time.Duration, rt.Workers())}
	return &collector{rt: rt, meter: workers.NewMeter(eal.Shared[workers.Crew](rt), workers.Hold), older: zero, newer: zero}
}

// Describe does not collect, as registering must not start to time the workers.
func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, f := range []family{rxPackets, rxBytes, txPackets, txBytes, dropped, ofDevice, linkUp, linkSpeed, poolSize, poolUsed, watched, busy, busyShare, ruleCount, rulePackets, ruleBytes,
		programEvents, programDrops, ofAccelerator} {
		out <- f.desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	for _, port := range ethdev.Ports(c.rt) {
		c.collectPort(out, port)
	}
	for _, pool := range mbuf.Pools(c.rt.Memory()) {
		out <- poolSize.with(float64(pool.Size()), pool.Name())
		out <- poolUsed.with(float64(pool.Size()-pool.Available()), pool.Name())
	}
	collectCounters(out, c.rt)
	before, now := c.readUsage()
	for i, cpu := range c.rt.Config().CPUs {
		labels := []string{strconv.Itoa(i), strconv.Itoa(cpu)}
		out <- watched.with(now.watched.Seconds(), labels...)
		out <- busy.with(now.busy[i].Seconds(), labels...)
		out <- busyShare.with(min(float64(now.busy[i]-before.busy[i])/float64(max(now.watched-before.watched, 1)), 1), labels...)
	}
}

func (c *collector) readUsage() (before, now usage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now.watched, now.busy = c.meter.Usage(); now.watched-c.newer.watched >= time.Second {
		c.older, c.newer = c.newer, now
	}
	return c.older, now
}

func (c *collector) collectPort(out chan<- prometheus.Metric, port *ethdev.Port) {
	const bytesPerMegabit = 1e6 / 8
	name, link := label(port.Name()), port.Link()
	stats := port.Stats()
	out <- rxPackets.with(float64(stats.RxPackets), name)
	out <- rxBytes.with(float64(stats.RxBytes), name)
	out <- txPackets.with(float64(stats.TxPackets), name)
	out <- txBytes.with(float64(stats.TxBytes), name)
	for _, reason := range ethdev.DropReasons() {
		out <- dropped.with(float64(stats.Drops[reason]), name, reason.String())
	}
	for counter, n := range port.DeviceCounters() {
		out <- ofDevice.with(float64(n), name, strings.ToValidUTF8(counter, "?"))
	}
	collectRules(out, port, name)
	if !link.Up {
		out <- linkUp.with(0, name)
		return
	}
	out <- linkUp.with(1, name)
	if link.Mbps > 0 {
		out <- linkSpeed.with(float64(link.Mbps)*bytesPerMegabit, name)
	}
}
