package bonding

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
)

// recipe is the part of a device that outlasts a restart.
type recipe struct {
	rt      *eal.Runtime
	given   Options
	devices []string // further members, as ethdev.Open takes them
	primary string   // among devices

	owned      []*ethdev.Port // the members that close with the bond
	restarted  bool
	down       bool // the program has set the link down
	lostBefore map[ethdev.DropReason]uint64
}

func (d *device) open(s ethdev.Setup) (err error) {
	d.options, d.setup, d.cache, d.kick = d.given, s, s.Pool.NewCache(), make(chan struct{}, 1)
	d.status = new(status)
	if err := d.gather(); err != nil {
		return err
	}
	if err := d.options.check(); err != nil {
		return eal.UsageError(err)
	}
	for _, port := range d.options.Members {
		if err := d.enlist(port); err != nil {
			return err
		}
	}
	for i := range s.RxQueues {
		rx, err := newReceiver(d, i)
		if err != nil {
			return err
		}
		d.rx = append(d.rx, rx)
	}
	for i := range s.TxQueues {
		d.tx = append(d.tx, newSender(d, i))
	}
	return d.start()
}

// gather opens the named members that are not open yet.
func (d *device) gather() (err error) {
	s, o := d.setup, &d.options
	// The bond applies the rest of the Config itself, and so can undo it.
	config := ethdev.Config{Pool: s.Pool, RxQueues: s.RxQueues, TxQueues: s.TxQueues, Depth: s.Depth, Timestamps: s.Timestamps, PacketTypes: s.PacketTypes}
	if s.RSS != nil {
		config.RSS = new(ethdev.RSS)
	}
	defer holdNumbers(d.rt, len(ethdev.Devices(d.rt)))()
	for _, device := range d.devices {
		port := openPort(d.rt, device)
		if port == nil {
			if port, err = ethdev.Open(d.rt, device, config); err != nil {
				return err
			}
			d.owned = append(d.owned, port)
		}
		o.Members = append(o.Members, port)
	}
	if d.primary != "" {
		if o.Primary = openPort(d.rt, d.primary); o.Primary == nil {
			return eal.UsageError(fmt.Errorf("the primary, %q, is not among the members", d.primary))
		}
	}
	return nil
}

// holdNumbers keeps the first n port numbers from the members, as programs expect
// each port from [ethdev.OpenAll] to have the number of its place.
func holdNumbers(rt *eal.Runtime, n int) (release func()) {
	held, err := rt.Attach("", io.NopCloser(nil))
	if err != nil {
		return func() {}
	}
	if held.ID() >= n {
		held.Detach()
		return func() {}
	}
	rest := holdNumbers(rt, n)
	return func() { held.Detach(); rest() }
}

func (d *device) enlist(port *ethdev.Port) error {
	s := d.setup
	if d.restarted && port.Pool() == s.Pool {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if err := errors.Join(port.Stop(), port.Start(ctx, ethdev.QueueConfig{RxQueues: s.RxQueues, TxQueues: s.TxQueues, Depth: s.Depth})); err != nil {
			return err
		}
	}
	if port.Pool() != s.Pool {
		return fmt.Errorf("%s has another pool than the bond; open the bond and its members with one Config.Pool", port.Name())
	}
	if rx, tx := port.QueueCounts(); rx != s.RxQueues || tx != s.TxQueues {
		return fmt.Errorf("%s has %d receive and %d transmit queues, and the bond has %d and %d; give them all the same", port.Name(), rx, tx, s.RxQueues, s.TxQueues)
	}
	lease, err := port.LeaseAll(d.cache)
	if err != nil {
		return err
	}
	at := len(d.members)
	if port == d.options.Primary {
		at = 0
	}
	d.members = slices.Insert(d.members, at, &member{Member: lease, original: settingsOf(port), inbox: make(chan heard, 16)})
	return nil
}

func (d *device) start() (err error) {
	var running sync.WaitGroup
	ctx, cancel := context.WithCancel(context.Background())
	open := &eal.Shared[bonds](d.rt).byName
	d.dissolve = sync.OnceValue(func() error {
		cancel()
		running.Wait()
		open.Delete(d.setup.Name)
		return d.restore()
	})
	if err := d.configure(); err != nil {
		return err
	}
	d.monitor.start(d, time.Now())
	running.Go(func() { d.monitor.run(ctx) })
	for _, m := range d.members {
		running.Go(func() {
			for range m.LinkEvents(ctx) {
				d.wakeMonitor()
			}
		})
	}
	open.Store(d.setup.Name, d.status)
	// The runtime would close the members first, if they are newer.
	d.forget, err = d.rt.OnClose(d.dissolve)
	return err
}

// Restart restarts the members too. Its own are opened anew only for another pool.
func (d *device) Restart(s ethdev.Setup) error {
	d.restarted, d.lostBefore = true, d.Drops()
	err := d.halt()
	if s.Pool != d.setup.Pool {
		err = errors.Join(err, d.closeOwned())
	}
	err = errors.Join(err, d.Close())
	if *d = (device{recipe: d.recipe}); err != nil {
		d.setup = s
		return err
	}
	return d.open(s)
}

func (d *device) halt() error {
	if d.forget != nil {
		d.forget()
	}
	if d.dissolve == nil {
		return nil
	}
	return d.dissolve()
}

func (d *device) closeOwned() (err error) {
	for _, port := range slices.Backward(d.owned) {
		err = errors.Join(err, port.Close())
	}
	d.owned = nil
	return err
}

func (d *device) Stop() error { return errors.Join(d.halt(), d.closeOwned()) }

func (d *device) Close() error {
	for _, rx := range d.rx {
		rx.close()
	}
	for _, m := range d.members {
		m.Release()
	}
	if d.cache != nil {
		d.cache.Close()
	}
	return nil
}
