// Package ringnet is the net_ring driver: ports whose link is a set of rings in
// this process. Packets are handed over as they are, without a copy, so what
// arrives keeps its pool, its metadata and its pending offloads, and a clone is
// still read-only.
//
// A port opened by name, as in "net_ring0", or by [Open] receives what it
// sends. [OpenPair] joins two ports, and [OpenRings] puts a port on the
// program's own rings. There are no keys.
//
// Transmit queue i feeds receive queue i, modulo their number, and a full ring
// makes Send take less. A port from Open or OpenPair whose [ethdev.Config] has
// an RSS, even an empty one, instead spreads what it receives by the Toeplitz
// hash, which it sets in each packet. Headers are read from the first segment.
package ringnet

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/kit"
	"github.com/gopmd/gopmd/ring"
)

const (
	driverName         = "net_ring"
	defaultDescriptors = 1024
)

// Options describes a ring port. The zero value works.
type Options struct {
	Name string // of the port; made up if empty
}

func init() {
	ethdev.Register(ethdev.Driver{Name: driverName, Needs: needs, Open: func(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
		if err := args.Err(); err != nil {
			return nil, err
		}
		return Open(rt, Options{Name: args.Name()}, config)
	}})
}

// Open opens a port that receives what it sends. Each of its rings holds
// config.Depth packets, 1024 by default.
func Open(rt *eal.Runtime, o Options, config ethdev.Config) (*ethdev.Port, error) {
	return ethdev.NewPort(rt, driverName, o.Name, config, func(s ethdev.Setup) (ethdev.Backend, error) {
		loop, err := newWire(s.Config)
		if err != nil {
			return nil, err
		}
		return newDevice(s, loop, loop), nil
	})
}

// OpenPair opens two ports, each of which receives what the other sends. Closing
// one takes the other's link down; that one still receives what was sent before.
func OpenPair(rt *eal.Runtime, first, second Options, config ethdev.Config) (a, b *ethdev.Port, err error) {
	var toA, toB *wire
	config = kit.Reserve(config, cmp.Or(config.Depth, defaultDescriptors)) // for the second port
	a, err = ethdev.NewPort(rt, driverName, first.Name, config, func(s ethdev.Setup) (_ ethdev.Backend, err error) {
		if toA, err = newWire(s.Config); err != nil {
			return nil, err
		}
		if toB, err = newWire(s.Config); err != nil {
			return nil, err
		}
		return half{newDevice(s, toA, toB)}, nil
	})
	if err != nil {
		return nil, nil, err
	}
	config.Pool = a.Pool()
	b, err = ethdev.NewPort(rt, driverName, second.Name, config, func(s ethdev.Setup) (ethdev.Backend, error) {
		return half{newDevice(s, toB, toA)}, nil
	})
	if err != nil {
		return nil, nil, errors.Join(err, a.Close())
	}
	return a, b, nil
}

// OpenRings opens a port with a receive queue on each ring of rx and a transmit
// queue on each of tx, whatever counts config gives. Either may be empty, for a
// port that receives nothing or whose Send takes nothing.
//
// The rings stay the caller's, with the packets left in them when the port
// closes. Each queue is one producer or consumer of its ring. Offloads are
// finished before packets are enqueued, and there is no RSS.
func OpenRings(rt *eal.Runtime, o Options, rx, tx []*ring.Ring[mbuf.Buf], config ethdev.Config) (*ethdev.Port, error) {
	config.RxQueues, config.TxQueues = cmp.Or(len(rx), 1), cmp.Or(len(tx), 1)
	in, out := borrow(rx), borrow(tx)
	return ethdev.NewPort(rt, driverName, o.Name, config, func(s ethdev.Setup) (ethdev.Backend, error) {
		if len(rx)+len(tx) == 0 || slices.Contains(rx, nil) || slices.Contains(tx, nil) {
			return nil, fmt.Errorf("%d receive and %d transmit rings: give at least one, and none that is nil", len(rx), len(tx))
		}
		if s.RxQueues != config.RxQueues || s.TxQueues != config.TxQueues {
			return nil, fmt.Errorf("its queues are the program's rings, and their number cannot change: %w", errors.ErrUnsupported)
		}
		return newDevice(s, in, out), nil
	})
}
