package ethdev

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/device/lease"
	"github.com/gopmd/gopmd/internal/device/registry"
	"github.com/gopmd/gopmd/internal/workers"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// ErrClosed is wrapped by the errors of a closed port; match it with [errors.Is].
// Opening a port of a closed runtime gives [eal.ErrClosed] instead.
var ErrClosed = errors.New("the port is closed")

// Port is an open Ethernet device.
type Port struct {
	name   string
	driver string
	id     uint16
	pool   *mbuf.Pool
	crew   *workers.Crew
	log    zerolog.Logger
	rx, tx []*Queue
	stale  atomic.Bool // the driver has reported a change that is not yet read

	mu         sync.Mutex
	device     Backend // nil once closed and no queue is leased
	info       Info
	loggedLink Link
	life       lease.Life
	mirror     *Mirror // set while the port is captured

	lost, lostAtReset [dropReasons]uint64 // the device's own drops
}

// NewPort checks config, gives it a pool if it has none, calls open,
// and wraps the device in a Port. It is how
// a driver's typed constructor ends. Without a name, the port is called after the
// driver and its own number, as in "net_null0", or the next that is free.
//
// If open fails it must leave nothing behind. Its error gains the port's name.
func NewPort(rt *eal.Runtime, driver, name string, config Config, open func(Setup) (Backend, error)) (*Port, error) {
	layout := fit(rt, mbuf.PoolConfig{}, config, needsByName(rt, driver, config))
	return withPool(rt, purpose{[]string{driver, name}, layout}, config, func(config Config) (*Port, error) { return newPort(rt, driver, name, config, open) })
}

func newPort(rt *eal.Runtime, driver, name string, config Config, open func(Setup) (Backend, error)) (*Port, error) {
	p := &Port{name: name, driver: driver, crew: eal.Shared[workers.Crew](rt)}
	if err := p.open(rt, config, open); err != nil {
		if p.name == "" {
			p.name = driver
		}
		return nil, errors.Join(p.named(err), p.Close())
	}
	eal.Shared[portList](rt).add(p)
	p.log.Debug().Int("rx_queues", len(p.rx)).Int("tx_queues", len(p.tx)).Msg("port open")
	return p, nil
}

func (p *Port) open(rt *eal.Runtime, config Config, open func(Setup) (Backend, error)) error {
	config, err := config.withDefaults()
	if err != nil {
		return err
	}
	if err := p.start(rt, config, open); err != nil {
		return err
	}
	if config.MTU != 0 {
		err = p.setMTU(config.MTU)
	}
	if err == nil && config.MAC != (packet.MAC{}) {
		err = p.setMAC(config.MAC)
	}
	if err == nil && config.RSS != nil {
		err = p.setRSS(*config.RSS)
	}
	return err
}

// start holds the lock throughout, as the runtime may close the port as soon as
// it is attached.
func (p *Port) start(rt *eal.Runtime, config Config, open func(Setup) (Backend, error)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.attach(rt); err != nil {
		return err
	}
	if p.life.ID() >= mbuf.NoPort {
		return fmt.Errorf("%d devices are open, which is the limit", mbuf.NoPort)
	}
	p.id, p.pool = uint16(p.life.ID()), config.Pool
	p.log = rt.Logger("ethdev").With().Str("port", p.name).Logger()
	log := rt.Logger(lease.Component(p.driver)).With().Str("port", p.name).Logger()
	device, err := open(Setup{Config: config, Name: p.name, Port: p.id, Log: log, Changed: p.changed})
	if err != nil {
		return err
	}
	p.device = device
	poolLease := config.Pool.NewCache() // keeps the pool mapped for as long as the device may use it
	p.life.Opened(func() error {
		defer poolLease.Close()
		p.eachQueue((*Queue).readSent)
		p.device = nil
		return device.Close()
	})
	for i := range config.RxQueues {
		p.rx = append(p.rx, &Queue{port: p, index: i, receiver: device.Receiver(i)})
	}
	for i := range config.TxQueues {
		p.tx = append(p.tx, &Queue{port: p, index: i, sender: device.Sender(i)})
	}
	p.refresh()
	p.loggedLink = device.Link()
	return nil
}

// attach claims the port's name, making up a free one if it has none.
func (p *Port) attach(rt *eal.Runtime) error {
	if p.name != "" {
		return p.life.Attach(rt, p.name, p)
	}
	probe, err := rt.Attach("", p) // which tells the port's number
	if err != nil {
		return err
	}
	probe.Detach()
	p.name, err = p.life.AttachNumbered(rt, p.driver, probe.ID(), p)
	return err
}

func (p *Port) named(err error) error { return registry.Named(p.name, err) }

func (p *Port) eachQueue(f func(*Queue)) {
	for _, queues := range [][]*Queue{p.rx, p.tx} {
		for _, q := range queues {
			f(q)
		}
	}
}

// Name returns the port's name, such as "net_memif0".
func (p *Port) Name() string { return p.name }

// Driver returns the name of the port's driver, such as "net_memif".
func (p *Port) Driver() string { return p.driver }

// ID returns the port's number, which its received packets carry. Numbers are
// given out from 0, and reused after a port closes.
func (p *Port) ID() uint16 { return p.id }

// Pool returns the pool that received packets come from.
func (p *Port) Pool() *mbuf.Pool { return p.pool }

// QueueCounts returns how many receive and transmit queues the port has.
func (p *Port) QueueCounts() (rx, tx int) { return len(p.rx), len(p.tx) }

// Close stops the port. Queues that are still leased, even those in the middle
// of a burst, stay safe to use and move no more packets; what they need is
// freed when the last is released. Counters stay readable.
func (p *Port) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.readDeviceDrops()
	return p.named(p.life.Close(func() error {
		p.eachQueue((*Queue).shut)
		if p.mirror != nil {
			p.mirror.end()
		}
		return p.device.Stop()
	}))
}
