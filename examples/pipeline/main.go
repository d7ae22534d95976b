// Pipeline forwards between pairs of ports in three stages joined by rings:
// receive, several workers, and transmit. Software RSS keeps each flow in order.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	_ "github.com/gopmd/gopmd/pmd/all" // links the drivers
	_ "github.com/gopmd/gopmd/sim/all" // for --sim
)

const (
	synopsis   = "pipeline [EAL options] -- [--workers N]"
	maxWorkers = 128
)

func main() {
	if err := eal.Main(os.Args[1:], run); err != nil {
		fmt.Fprintln(os.Stderr, "pipeline:", err)
		os.Exit(eal.ExitStatus(err))
	}
}

func run(ctx context.Context, rt *eal.Runtime, args []string) error {
	flags := pflag.NewFlagSet("pipeline", pflag.ContinueOnError)
	workers := flags.Int("workers", min(max(rt.Workers()-2, 2), maxWorkers), "run `N` workers between receive and transmit")
	flags.Usage = func() {
		fmt.Printf("usage: %s\n\n%s\nEAL options:\n%s", synopsis, flags.FlagUsages(), eal.Usage())
		os.Exit(0)
	}
	if err := flags.Parse(args); err != nil {
		return fmt.Errorf("%w\n%w: %s", err, eal.ErrUsage, synopsis)
	}
	if flags.NArg() > 0 || *workers < 1 || *workers > maxWorkers {
		return fmt.Errorf("%w: %s, where N is 1 to %d", eal.ErrUsage, synopsis, maxWorkers)
	}
	ports, err := ethdev.OpenAll(rt, ethdev.Config{ExtraBuffers: *workers * 2 * (ringSize + burstSize)})
	if err != nil {
		return err
	}
	for _, port := range ports {
		if err := port.SetPromiscuous(true); err != nil {
			return err
		}
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	paths := newPaths(len(ports), stop)
	p, err := newPipeline(ports, paths, *workers)
	if err != nil {
		return err
	}
	stages := p.stages()
	cpus := min(rt.Workers(), len(stages))
	fmt.Printf("running %d stages on CPUs %v\n", len(stages), rt.Config().CPUs[:cpus])

	// With too few CPUs, neighbouring stages take turns on one.
	err = rt.Run(ctx, func(w *eal.Worker) error {
		if i := w.Index(); i < cpus {
			return poll(w, stages[i*len(stages)/cpus:(i+1)*len(stages)/cpus], func(bool) bool { return w.Running() })
		}
		return nil
	})
	// One CPU then sends on what is still between the stages.
	p.receiver.ports = nil
	err = errors.Join(err, rt.Run(context.WithoutCancel(ctx), func(w *eal.Worker) error {
		if w.Index() == 0 {
			return poll(w, stages, func(moved bool) bool { return moved })
		}
		return nil
	}))

	for i, worker := range p.workers {
		fmt.Printf("worker %d: %d packets, %d bytes\n", i, worker.packets, worker.bytes)
	}
	for _, port := range ports {
		s := port.Stats()
		fmt.Printf("port %d: received %d, sent %d, dropped %d, missed %d\n", port.ID(), s.RxPackets, s.TxPackets, s.TxDropped, s.RxMissed+s.RxErrors)
	}
	return errors.Join(err, paths.failure)
}

// poll steps stages in turn for as long as again, which is told whether the last
// turn moved a packet, says so.
func poll(w *eal.Worker, stages []stage, again func(moved bool) bool) error {
	var in inputs
	for _, s := range stages {
		if err := s.start(w, &in); err != nil {
			return err
		}
	}
	sleeper, err := ethdev.NewSleeper(w.Context(), in.queues...)
	if err != nil {
		return err
	}
	defer sleeper.Close()
	sleeper.Watch(in.rings...)
	for moved := true; again(moved); {
		moved = false
		work := 0
		for _, s := range stages {
			if s.step() > 0 {
				moved = true
				w.MarkBusy()
			}
			if moved || s.blocked() {
				work++
			}
		}
		sleeper.Polled(work)
	}
	return nil
}
