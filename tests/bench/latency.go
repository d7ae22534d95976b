package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gopmd/gopmd/internal/tool/forward"
	_ "github.com/gopmd/gopmd/pmd/net/memif"
	_ "github.com/gopmd/gopmd/pmd/net/vhost"
)

// One generator, ours, times round trips through each forwarder at one rate.
//
// In the suites with garbage, this process makes it during both sides' runs, but
// only our forwarder shares its heap. Both then lose the same CPU time to it, and
// what differs is the collector's effect on a worker.
func init() {
	for i, link := range []*latencyLink{{link: memifLink}, {link: vhostLink}} {
		var litter garbage
		register(suite{
			name: "latency-" + link.name, order: 40 + 2*i, rows: latencyRows(link.name + " round trip at half load"),
			ours: link.percentiles(gopmd{}), reference: link.percentiles(dpdk{}),
			prepare: link.findHalfLoad, conditions: link.load,
		}, suite{
			name: "latency-" + link.name + "-gc", order: 41 + 2*i, rows: latencyRows(link.name + " round trip at half load, with garbage"),
			ours: litter.during(link.percentiles(inProcess{})), reference: litter.during(link.percentiles(dpdk{})),
			prepare: link.findHalfLoad, conditions: litter.String,
		})
	}
}

func latencyRows(title string) (rows []row) {
	for _, percentile := range []string{"p50", "p99", "p99.99"} {
		rows = append(rows, row{title: title + ", " + percentile, lowerIsBetter: true, unit: "µs"})
	}
	return append(rows, row{title: title + ", frames lost", lowerIsBetter: true, unit: "ppm"})
}

// latencyLink is a kind of link between the generator and a forwarder.
type latencyLink struct {
	link
	halfLoad float64 // in Mpps; 0 until measured
}

func (k *latencyLink) load() string { return fmt.Sprintf("%.2f Mpps", k.halfLoad) }

// generate runs our generator through a forwarder, and returns its report.
func (k *latencyLink) generate(l *lab, forwarder server, length time.Duration, options ...string) (forward.Report, error) {
	near, far, err := k.ends(l, gopmd{})
	if err != nil {
		return forward.Report{}, err
	}
	stop, err := forwarder.serve(l, end{cpu: l.cpus[1], vdev: far.vdev, mode: "macswap"})
	if err != nil {
		return forward.Report{}, err
	}
	defer stop()
	return gopmd{}.report(l, end{cpu: l.cpus[0], vdev: near.vdev, mode: "flowgen", args: options}, length)
}

// findHalfLoad halves the slower forwarder's median rate at saturation. The
// generator does not stamp its frames here, lest it be what limits that rate.
func (k *latencyLink) findHalfLoad(l *lab) error {
	const rounds = 3
	if k.halfLoad > 0 {
		return nil
	}
	var rates [2][]float64
	for range rounds {
		for side, forwarder := range []server{gopmd{}, dpdk{}} {
			report, err := k.generate(l, forwarder, l.length())
			if err != nil {
				return err
			}
			rates[side] = append(rates[side], receivedMpps(report))
		}
	}
	if k.halfLoad = min(median(rates[0]), median(rates[1])) / 2; k.halfLoad == 0 {
		return errors.New("no packet came back")
	}
	fmt.Fprintf(os.Stderr, "bench: %s saturates at %.2f Mpps through gopmd and %.2f through DPDK\n", k.name, median(rates[0]), median(rates[1]))
	return nil
}

func (k *latencyLink) percentiles(forwarder server) measure {
	const warmup = 500 * time.Millisecond // in which the link settles and its pages are first touched
	return func(l *lab) ([]float64, error) {
		report, err := k.generate(l, forwarder, warmup+l.length(),
			fmt.Sprintf("--rate=%.0f", k.halfLoad*1e6), "--latency", fmt.Sprint("--latency-warmup=", warmup))
		if err != nil {
			return nil, err
		}
		times, port := report.Latency, report.Ports[0]
		if times.P9999 == nil {
			return nil, fmt.Errorf("%d frames came back, too few for p99.99: raise -seconds, or use a quieter machine", times.Samples)
		}
		if !port.Rate.Reached { // which flatters the percentiles
			fmt.Fprintf(os.Stderr, "bench: %s through %T: of %d frames due, %d were sent and %d of those lost\n",
				k.name, forwarder, port.Rate.Due, port.TxPackets, times.Lost)
		}
		return []float64{times.P50.Seconds() * 1e6, times.P99.Seconds() * 1e6, times.P9999.Seconds() * 1e6, 1e6 * float64(times.Lost) / float64(port.TxPackets)}, nil
	}
}

// inProcess is our forwarder, run in this process.
type inProcess struct{}

func (inProcess) serve(l *lab, e end) (func(), error) {
	rt, engine, err := openEngine(e, forward.PortConfig{Buffers: poolSize}, forward.Config{Burst: l.burst})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- engine.Run(ctx) }()
	time.Sleep(startUp)
	return func() {
		cancel()
		if err := errors.Join(<-done, rt.Close()); err != nil {
			fmt.Fprintln(os.Stderr, "bench: the forwarder:", err)
		}
	}, nil
}
