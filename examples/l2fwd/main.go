// L2fwd forwards frames between pairs of ports, as DPDK's l2fwd does.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/all" // links the drivers
	_ "github.com/gopmd/gopmd/sim/all" // for --sim
)

func main() {
	if err := eal.Main(os.Args[1:], run); err != nil {
		fmt.Fprintln(os.Stderr, "l2fwd:", err)
		os.Exit(eal.ExitStatus(err))
	}
}

// A path takes what one port receives to another. No two send to the same port.
type path struct{ from, to *ethdev.Port }

func run(ctx context.Context, rt *eal.Runtime, args []string) error {
	o, err := parse(args)
	if err != nil {
		return err
	}
	ports, err := ethdev.OpenAll(rt, ethdev.Config{})
	if err != nil {
		return err
	}
	paths, err := connect(ports, o)
	if err != nil {
		return err
	}
	perWorker := (len(paths) + rt.Workers() - 1) / rt.Workers()
	if o.portsPerWorker >= perWorker {
		perWorker = o.portsPerWorker
	} else if o.portsPerWorker != 0 {
		return fmt.Errorf("%w: not enough CPUs for %d ports: give -q %d, or more CPUs with -l", eal.ErrUsage, len(paths), perWorker)
	}
	for i, p := range paths {
		fmt.Printf("port %d (%s, %v) forwards to port %d on CPU %d\n", p.from.ID(), p.from.Name(), p.from.Info().MAC, p.to.ID(), rt.Config().CPUs[i/perWorker])
	}

	shares, done := slices.Collect(slices.Chunk(paths, perWorker)), make(chan error)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	h := &health{live: map[path]bool{}, stop: stop}
	for _, p := range paths {
		h.live[p] = true
	}
	go func() {
		done <- rt.Run(ctx, func(w *eal.Worker) error {
			if w.Index() >= len(shares) {
				return nil
			}
			return forward(w, shares[w.Index()], o.updateMACs, h)
		})
	}()
	for tick := time.Tick(o.period); ; { // a period of 0 never ticks
		select {
		case <-tick:
			printStats(paths)
		case err := <-done:
			printStats(paths)
			return errors.Join(err, h.failure)
		}
	}
}

// connect returns a path from each enabled port, and closes the others.
func connect(ports []*ethdev.Port, o options) (paths []path, err error) {
	peers, err := o.peers(len(ports))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", eal.ErrUsage, err)
	}
	for i, port := range ports {
		if peer, enabled := peers[i]; !enabled {
			err = port.Close()
		} else if paths = append(paths, path{port, ports[peer]}); o.promiscuous {
			err = port.SetPromiscuous(true)
		}
		if err != nil {
			return nil, err
		}
	}
	return paths, nil
}

// health stops the program once a path has failed and no other is left.
type health struct {
	mu      sync.Mutex
	live    map[path]bool
	failure error
	stop    func()
}

// pathEnded takes the error of a path's queue, which is io.EOF if it has no more input.
func (h *health) pathEnded(p path, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !errors.Is(err, io.EOF) {
		fmt.Fprintf(os.Stderr, "port %d no longer forwards to port %d: %v\n", p.from.ID(), p.to.ID(), err)
		h.failure = cmp.Or(h.failure, err)
	}
	if delete(h.live, p); len(h.live) == 0 && h.failure != nil {
		h.stop()
	}
}

func forward(w *eal.Worker, paths []path, updateMACs bool, h *health) error {
	type stream struct {
		rx                  *ethdev.RxQueue
		tx                  *ethdev.TxQueue
		source, destination packet.MAC
		rxEnded, txEnded    bool
	}
	var streams []stream
	for _, p := range paths {
		rx, rxErr := p.from.RxQueue(w, 0)
		tx, txErr := p.to.TxQueue(w, 0)
		if err := errors.Join(rxErr, txErr); err != nil {
			return err
		}
		streams = append(streams, stream{rx, tx, p.to.Info().MAC, packet.MAC{2, 0, 0, 0, 0, byte(p.to.ID())}, false, false})
	}

	burst := make([]mbuf.Buf, 32)
	for w.Running() {
		for i := range streams {
			s := &streams[i]
			n := s.rx.Receive(burst)
			if updateMACs {
				for _, b := range burst[:n] {
					frame := packet.Ethernet(b.Bytes())
					frame.SetDestination(s.destination)
					frame.SetSource(s.source)
				}
			}
			s.tx.SendOrDrop(burst[:n])
			if !s.txEnded && s.tx.Err() != nil {
				s.txEnded = true
				h.pathEnded(paths[i], s.tx.Err())
			}
			if n == 0 && !s.rxEnded && s.rx.Err() != nil {
				s.rxEnded = true
				h.pathEnded(paths[i], s.rx.Err())
			}
		}
	}
	return nil
}

func printStats(paths []path) {
	for _, p := range paths {
		s := p.from.Stats()
		fmt.Printf("port %d: received %d, sent %d, dropped %d, missed %d\n", p.from.ID(), s.RxPackets, s.TxPackets, s.TxDropped, s.RxMissed+s.RxErrors)
	}
}
