package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// filter is the code under test. It knows nothing of mocks: its devices come
// from the runtime that it is given.
type filter struct {
	ports   []*ethdev.Port
	block   uint16
	blocked uint64 // read it once run has returned
}

func openFilter(rt *eal.Runtime, block uint16) (*filter, error) {
	ports, err := ethdev.OpenAll(rt, ethdev.Config{})
	if err != nil {
		return nil, err
	}
	if len(ports) != 2 {
		return nil, fmt.Errorf("%w: name two ports, not %d, as in --sim virtio --sim virtio", eal.ErrUsage, len(ports))
	}
	return &filter{ports: ports, block: block}, errors.Join(ports[0].SetPromiscuous(true), ports[1].SetPromiscuous(true))
}

// run forwards until ctx ends, or fails once a link that was up goes down or a queue fails.
func (f *filter) run(ctx context.Context, rt *eal.Runtime) error {
	for _, port := range f.ports {
		if err := port.WaitLink(ctx); err != nil {
			return err
		}
	}
	ctx, stop := context.WithCancel(ctx)
	failure := make(chan error)
	go func() {
		err := f.watchLinks(ctx)
		stop()
		failure <- err
	}()
	err := rt.Run(ctx, f.forward)
	stop()
	return errors.Join(err, <-failure)
}

func (f *filter) watchLinks(ctx context.Context) error {
	for tick := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-tick {
		for _, port := range f.ports {
			if link := port.Link(); !link.Up {
				return fmt.Errorf("%s is down: %s", port.Name(), link.Reason)
			}
		}
	}
	return nil
}

func (f *filter) forward(w *eal.Worker) (err error) {
	if w.Index() > 0 {
		return nil
	}
	var rx [2]*ethdev.RxQueue
	var tx [2]*ethdev.TxQueue
	for i, port := range f.ports {
		if rx[i], tx[i], err = port.Queues(w); err != nil {
			return err
		}
	}
	cache, burst := w.Cache(f.ports[0].Pool()), make([]mbuf.Buf, 32)
	for w.Running() {
		for from := range 2 {
			out := tx[1-from]
			for _, b := range burst[:rx[from].Receive(burst)] {
				if f.blocks(b.Bytes()) {
					f.blocked++
					cache.Free(b)
				} else {
					out.Buffer(b)
				}
			}
			out.Flush()
			if err := cmp.Or(out.Err(), rx[from].Err()); err != nil && !errors.Is(err, io.EOF) {
				return err
			}
		}
	}
	return nil
}

func (f *filter) blocks(frame packet.Ethernet) bool {
	kind, network := frame.Network()
	ip := packet.IPv4(network)
	return kind == packet.EtherTypeIPv4 && ip.Protocol() == packet.ProtocolUDP && ip.FragmentOffset() == 0 &&
		packet.UDP(ip.Payload()).DestinationPort() == f.block
}
