package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/gopmd/gopmd/internal/tool/forward"
	_ "github.com/gopmd/gopmd/pmd/net/null"
)

// headline registers a comparison with DPDK three times: as the flags say, with
// full-sized frames, and with short bursts.
func headline(name, title, wanted string, order int, ours, reference measure) {
	register(suite{
		name: name, order: order, ours: ours, reference: reference,
		rows: []row{{title: title, unit: "Mpps", wanted: wanted}},
	}, suite{
		name: name + "-1500", order: order, ours: ours, reference: reference, size: 1500,
		rows: []row{{title: title + ", 1500 bytes", unit: "Mpps", wanted: "1.0x"}},
	}, suite{
		name: name + "-burst4", order: order, ours: ours, reference: reference, burst: 4,
		rows: []row{{title: title + ", bursts of 4", unit: "Mpps", wanted: "1.0x"}},
	})
}

func init() {
	headline("null", "macswap on a null port", "1.1x", 10, nullMACSwap(gopmd{}), nullMACSwap(dpdk{}))
	register(suite{
		name: "collecting", order: 11,
		rows: []row{{title: "null macswap while a goroutine collects garbage nonstop", unit: "Mpps", against: "gopmd, quiet", wanted: "0.8x"}},
		ours: nullInProcess(true), reference: nullInProcess(false),
	})
}

func (l *lab) nullDevice() string { return fmt.Sprint("net_null0,size=", l.size) }

func nullMACSwap(p server) measure {
	return single(func(l *lab) (float64, error) {
		return l.rate(p, end{cpu: l.cpus[1], vdev: l.nullDevice(), mode: "macswap"})
	})
}

func nullInProcess(collecting bool) measure {
	return single(func(l *lab) (_ float64, err error) {
		rt, engine, err := openEngine(end{cpu: l.cpus[1], vdev: l.nullDevice(), mode: "macswap"},
			forward.PortConfig{}, forward.Config{Burst: l.burst, Duration: l.length()})
		if err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, rt.Close()) }()
		ctx, cancel := context.WithCancel(context.Background())
		var collector sync.WaitGroup
		collector.Go(func() {
			for collecting && ctx.Err() == nil {
				runtime.GC()
			}
		})
		err = engine.Run(ctx)
		cancel()
		collector.Wait()
		return receivedMpps(engine.Report()), err
	})
}
