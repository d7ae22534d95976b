package testnet

import (
	"context"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
)

// RunPeer runs a second program, such as package gen's generator, at the other ends of the links. It
// lets time pass until that returns, and returns its error. The peer has a runtime of its own with
// one worker, and an open port for each link. It gets the frames that no [Host] takes.
func (n *Network) RunPeer(run func(ctx context.Context, rt *eal.Runtime, ports []*ethdev.Port) error) (err error) {
	n.t.Helper()
	peer := New(n.t, Config{Ports: n.config.Ports, Tick: n.config.Tick, Patience: n.config.Patience})
	peer.now.Store(n.now.Load())
	ports, err := ethdev.OpenAll(peer.rt, ethdev.Config{})
	if err != nil {
		return err
	}
	for i, port := range ports {
		if err := port.SetMAC(packet.MAC{2, 1, 0, byte(i), 0, 0}); err != nil {
			return err
		}
	}
	peer.Start(func(ctx context.Context, rt *eal.Runtime, _ []string) error {
		err = run(ctx, rt, ports)
		return nil
	})
	for n.exchange(peer); peer.program != nil; n.exchange(peer) {
		n.step(n.config.Tick)
		peer.now.Store(n.now.Load())
	}
	return err
}

// exchange settles both programs, until neither has a frame for the other.
func (n *Network) exchange(peer *Network) {
	n.t.Helper()
	for rounds := 0; ; rounds++ {
		if rounds == maxRounds {
			n.t.Fatalf("testnet: the program and its peer are still busy after %d exchanges in which no time passed", maxRounds)
		}
		n.carry(peer)
		if peer.Settle(); !peer.carry(n) {
			return
		}
		n.Settle()
	}
}

// carry moves the frames that no host has taken to the other ends of the links, and reports whether there were any.
func (n *Network) carry(to *Network) (moved bool) {
	n.t.Helper()
	for i, port := range n.ports {
		for _, frame := range port.others {
			to.ports[i].Send(ByRSS, frame)
		}
		moved, port.others = moved || len(port.others) > 0, nil
	}
	return moved
}
