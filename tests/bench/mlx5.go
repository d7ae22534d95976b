package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/net/mlx5net"
	"github.com/gopmd/gopmd/sim"
	_ "github.com/gopmd/gopmd/sim/mlx5sim"
)

func init() {
	const against = "gopmd, macswap on a null port"
	register(suite{
		name: "mlx5", order: 60,
		rows: []row{{title: "net_mlx5 receive and send, the model's time left out", unit: "Mpps", against: against, wanted: "0.5x"}},
		ours: mlx5Forwarding(""), reference: nullInProcess(false),
	}, suite{
		name: "mlx5-inline", order: 61,
		rows: []row{{title: "the same, with packets copied into their requests", unit: "Mpps", against: against}},
		ours: mlx5Forwarding(",txqs_min_inline=0"), reference: nullInProcess(false),
	})
}

// mlx5InFlight is how many frames circle through the model: half a default ring.
const mlx5InFlight = 256

// mlx5Forwarding takes turns with a model in loopback, on one CPU. It times all
// of each turn of its own, the reading of the clock included.
func mlx5Forwarding(keys string) measure {
	return single(func(l *lab) (mpps float64, err error) {
		host := sim.New(sim.Config{})
		defer func() { err = errors.Join(err, host.Close()) }()
		rt, err := eal.Init(eal.Config{CPUs: l.cpus[1:], Host: host, Sim: []string{"mlx5,profile=cx6dx,loopback=1" + keys}})
		if err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, rt.Close()) }()
		pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{})
		if err != nil {
			return 0, err
		}
		port, err := ethdev.Open(rt, rt.Config().Devices[0], ethdev.Config{Pool: pool})
		if err != nil {
			return 0, err
		}
		model := host.Devices()[0]
		model.SetManual(true)
		defer model.SetManual(false)
		err = rt.Run(context.Background(), func(w *eal.Worker) (err error) {
			mpps, err = l.circulate(w, port, model)
			return err
		})
		return mpps, err
	})
}

func (l *lab) circulate(w *eal.Worker, port *ethdev.Port, model *sim.Device) (mpps float64, err error) {
	if l.size < packet.EthernetLen || l.size > packet.EthernetLen+port.Info().MTU {
		return 0, fmt.Errorf("-size %d is not that of an ordinary frame", l.size)
	}
	rx, tx, err := port.Queues(w)
	if err != nil {
		return 0, err
	}
	frames := make([]mbuf.Buf, mlx5InFlight)
	frames = frames[:w.Cache(port.Pool()).AllocPackets(frames, mbuf.NoPort, l.size)]
	for _, b := range frames {
		clear(b.Bytes())
		packet.Ethernet(b.Bytes()).Encode(packet.EthernetFields{Destination: port.Info().MAC})
	}
	tx.SendOrDrop(frames)

	burst := make([]mbuf.Buf, l.burst)
	var spent time.Duration
	var packets int
	for begin := time.Now(); time.Since(begin) < time.Duration(l.seconds)*time.Second; packets += mlx5InFlight {
		for model.Step() {
		}
		start := time.Since(begin)
		for left := mlx5InFlight; left > 0; {
			n := rx.Receive(burst)
			if n == 0 {
				return 0, fmt.Errorf("%d frames did not come back: %+v", left, port.Stats())
			}
			tx.SendOrDrop(burst[:n])
			left -= n
		}
		spent += time.Since(begin) - start
	}
	return float64(packets) / spent.Seconds() / 1e6, nil
}
