// Package null is the net_null driver: a port that always has packets to
// receive and discards what is sent. It measures a program without any device.
//
// Each packet is really allocated, filled with zeros and freed.
//
// The keys are size, copy, no-rx and no-clear, as in [Options].
package null

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	driverName  = "net_null"
	defaultSize = 64
)

// Options describes a null port. The zero value works.
type Options struct {
	Name string // of the port; made up if empty
	Size int    // of received packets: 64 bytes by default, at most the pool's data room
	Copy bool   // read sent packets
	NoRx bool   // receive nothing
	// NoClear saves filling received packets, as DPDK does, unless Copy is set.
	// They then hold parts of earlier packets, and must not leave the program.
	NoClear bool
}

func init() {
	ethdev.Register(ethdev.Driver{Name: driverName, Needs: needs, Open: func(rt *eal.Runtime, args *eal.DeviceArgs, config ethdev.Config) (*ethdev.Port, error) {
		o := Options{Name: args.Name()}
		args.AllowOctal()
		args.Int("size", &o.Size, 1, kit.MaxMTU)
		args.Bool("copy", &o.Copy)
		args.Bool("no-rx", &o.NoRx)
		args.Bool("no-clear", &o.NoClear)
		if err := args.Err(); err != nil {
			return nil, err
		}
		return Open(rt, o, config)
	}})
}

// Open opens a null port.
func Open(rt *eal.Runtime, o Options, config ethdev.Config) (*ethdev.Port, error) {
	return ethdev.NewPort(rt, driverName, o.Name, config, func(s ethdev.Setup) (ethdev.Backend, error) {
		o.Size = cmp.Or(o.Size, defaultSize)
		if o.Size < 0 || o.Size > s.Pool.DataRoom() {
			return nil, fmt.Errorf("size %d does not fit a buffer: choose 1 to %d, or a pool with more data room", o.Size, s.Pool.DataRoom())
		}
		if o.Copy && o.NoRx {
			return nil, errors.New("copy and no-rx exclude each other: drop one")
		}
		return &device{
			Settings: kit.NewSettings(ethdev.Info{RSSFields: packet.HashAll}),
			options:  o,
			port:     s.Port,
			rss:      kit.DefaultRSS(s.RxQueues),
		}, nil
	})
}

type device struct {
	kit.Settings
	options Options
	port    uint16
	rss     ethdev.RSS // kept only to be read back, as there are no flows to spread
}

func (d *device) Link() ethdev.Link { return ethdev.Link{Up: true} }
func (d *device) Stop() error       { return nil }
func (d *device) Close() error      { return nil }
func (d *device) RSS() ethdev.RSS   { return d.rss }

func (d *device) SetRSS(rss ethdev.RSS) error {
	d.rss = rss
	return nil
}

func (d *device) Receiver(int) ethdev.Receiver { return d.newQueue() }
func (d *device) Sender(int) ethdev.Sender     { return d.newQueue() }

func (d *device) newQueue() *queue {
	q := &queue{size: d.options.Size, port: d.port, silent: d.options.NoRx, clears: d.options.Copy || !d.options.NoClear}
	if d.options.Copy {
		q.scratch = make([]byte, q.size)
	}
	return q
}

type queue struct {
	size    int
	port    uint16
	silent  bool
	clears  bool
	scratch []byte // where sent packets are copied to; nil without Copy
}

func (n *queue) Receive(q *ethdev.Queue, bufs []mbuf.Buf) (count, bytes int) {
	if n.silent {
		return 0, 0
	}
	if n.size > q.MaxFrame() {
		q.Count(ethdev.RxTooLong, len(bufs))
		return 0, 0
	}
	if count = q.Cache().AllocPackets(bufs, n.port, n.size); count < len(bufs) {
		q.Count(ethdev.RxNoBuffer, 1)
	}
	if n.clears {
		for _, b := range bufs[:count] {
			clear(b.Bytes())
		}
	}
	return count, count * n.size
}

func (n *queue) Send(q *ethdev.Queue, bufs []mbuf.Buf) int {
	if n.scratch != nil {
		for _, b := range bufs {
			b.CopyTo(n.scratch, 0)
		}
	}
	q.Cache().Free(bufs...)
	return len(bufs)
}
