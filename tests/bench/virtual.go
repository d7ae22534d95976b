package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/gopmd/gopmd/internal/forward"
	_ "github.com/gopmd/gopmd/pmd/net/null"
)

func init() {
	register(suite{
		name: "null", order: 10,
		rows: []row{{title: "macswap on a null port", unit: "Mpps", wanted: "1.5x"}},
		ours: nullMACSwap(gopmd{}), reference: nullMACSwap(dpdk{}),
	}, suite{
		name: "null-gc", order: 11,
		rows: []row{{title: "the same, while a goroutine collects garbage nonstop", unit: "Mpps", against: "gopmd, quiet", wanted: "0.8x"}},
		ours: nullInProcess(true), reference: nullInProcess(false),
	}, suite{
		name: "memif", order: 20,
		rows: []row{{title: "memif, flowgen to macswap and back, both ends swapped", unit: "Mpps", wanted: "1.5x"}},
		ours: memifRoundTrip(gopmd{}, gopmd{}), reference: memifRoundTrip(dpdk{}, dpdk{}),
	}, suite{
		name: "memif-forwarder", order: 21,
		rows: []row{{title: "memif, DPDK's generator, only the forwarder swapped", unit: "Mpps", wanted: "1.0x"}},
		ours: memifRoundTrip(dpdk{}, gopmd{}), reference: memifRoundTrip(dpdk{}, dpdk{}),
	})
}

func (l *lab) nullDevice() string { return fmt.Sprint("net_null0,size=", l.size) }

func nullMACSwap(p program) measure {
	return single(func(l *lab) (float64, error) {
		return p.rate(l, end{cpu: l.cpus[1], vdev: l.nullDevice(), mode: "macswap"})
	})
}

func memifRoundTrip(generator, forwarder program) measure {
	return single(func(l *lab) (float64, error) {
		device := "net_memif0,socket=" + l.dir + ",role="
		return l.roundTrip(generator, forwarder, end{vdev: device + "client"}, end{vdev: device + "server"})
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
