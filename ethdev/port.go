package ethdev

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/device/lease"
	"github.com/gopmd/gopmd/internal/device/registry"
	"github.com/gopmd/gopmd/internal/device/rules"
	"github.com/gopmd/gopmd/internal/sys/netspace"
	"github.com/gopmd/gopmd/internal/workers"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// ErrClosed is wrapped by the errors of a closed port; match it with [errors.Is].
// Opening a port of a closed runtime gives [eal.ErrClosed] instead.
var ErrClosed = errors.New("the port is closed")

// Port is an open Ethernet device.
type Port struct {
	rt      *eal.Runtime
	name    string
	driver  string
	id      uint16
	opener  func(Setup) (Backend, error)
	space   netspace.Space // in which the device was opened
	crew    *workers.Crew
	rules   *rules.Table // guarded by mu
	log     zerolog.Logger
	stale   atomic.Bool // the driver has reported a change that is not yet read
	stopped atomic.Bool // changes under mu
	closed  atomic.Bool // life.Closed, for those without mu
	member  atomic.Pointer[Member]

	mu            sync.Mutex
	released      sync.Cond // a lease has ended
	life          lease.Life
	config        Config // as of the last Start or Stop
	pool          *mbuf.Pool
	poolLease     *mbuf.Cache // keeps the pool mapped for as long as the device may use it
	rx, tx        []*Queue    // replaced only while none is leased
	device        Backend     // nil after a failed Start, or once closed and no queue is leased
	deviceStopped bool
	info          Info
	mirror        *Mirror // set while the port is captured

	filter                   Filter
	filterSet, filterInexact bool

	loggedLink          Link
	setDown, deviceDown bool                         // the program's wish, and whether the device shows it
	watchers            map[*linkWatcher]func() bool // with what unhooks each from its context

	lost, lostAtReset [dropReasons]uint64 // the device's own drops
	lostBefore        [dropReasons]uint64 // by the devices of earlier starts
	retired           tally               // of queues that no longer exist
	deviceCounters    map[string]deviceCounter
}

// NewPort checks config, gives it a pool if it has none, calls open,
// and wraps the device in a Port. It is how
// a driver's typed constructor ends. Without a name, the port is called after the
// driver and its own number, as in "net_null0", or the next that is free.
//
// If open fails it must leave nothing behind. Its error gains the port's name.
// [Port.Start] calls it again, after closing the device, unless that is a [Restarter].
func NewPort(rt *eal.Runtime, driver, name string, config Config, open func(Setup) (Backend, error)) (*Port, error) {
	if _, err := pci.ParseName(name); err == nil { // the device has a say in the pool's addresses
		if _, err := rt.LookupPCI(name); err != nil && !errors.Is(err, pci.ErrNotFound) {
			return nil, err
		}
	}
	needs := func(config Config) []Needs { return []Needs{needsByName(rt, driver, config)} }
	return withPool(rt, purpose{driver: driver, name: name, peer: config.peer, needs: needs}, config, func(config Config) (*Port, error) { return newPort(rt, driver, name, config, open) })
}

func newPort(rt *eal.Runtime, driver, name string, config Config, open func(Setup) (Backend, error)) (*Port, error) {
	p := &Port{
		rt: rt, name: name, driver: driver, opener: open, crew: eal.Shared[workers.Crew](rt), rules: rules.New(),
		watchers: map[*linkWatcher]func() bool{}, deviceCounters: map[string]deviceCounter{},
	}
	p.released.L = &p.mu
	if err := p.open(config); err != nil {
		if p.name == "" {
			p.name = driver
		}
		return nil, errors.Join(p.named(err), p.Close())
	}
	eal.Shared[portList](rt).add(p)
	p.log.Debug().Int("rx_queues", config.rxQueues()).Int("tx_queues", config.txQueues()).Msg("port open")
	return p, nil
}

func (p *Port) open(config Config) error {
	config, err := config.withDefaults()
	if err != nil {
		return err
	}
	if err := p.start(config); err != nil {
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
	if err == nil && config.Filter != nil {
		err = p.changeFilter(func(f *Filter) { *f = *config.Filter })
	}
	return err
}

// start holds the lock throughout, as the runtime may close the port as soon as
// it is attached.
func (p *Port) start(config Config) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.attach(p.rt); err != nil {
		return err
	}
	if p.life.ID() >= mbuf.NoPort {
		return fmt.Errorf("%d devices are open, which is the limit", mbuf.NoPort)
	}
	p.id, p.config = uint16(p.life.ID()), config
	p.log = p.rt.Logger("ethdev").With().Str("port", p.name).Logger()
	var err error
	if p.space, err = netspace.Current(); err != nil {
		return err
	}
	if err := p.openDevice(config); err != nil {
		return err
	}
	p.life.Opened(func() error {
		defer p.holdPool(nil)
		p.eachQueue(p.settle)
		return p.closeDevice()
	})
	p.makeQueues(config)
	p.filter = firstFilter(p.device)
	p.refresh()
	p.rebaseDeviceCounters()
	p.loggedLink = p.device.Link()
	return p.attachRules(config.Isolated)
}

func (p *Port) setup(config Config) Setup {
	log := p.rt.Logger(lease.Component(p.driver)).With().Str("port", p.name).Logger()
	return Setup{Config: config, Name: p.name, Port: p.id, Log: log, Changed: p.changed}
}

func (p *Port) openDevice(config Config) error {
	device, err := p.opener(p.setup(config))
	if err == nil {
		p.device, p.deviceStopped, p.deviceDown, p.lostBefore = device, false, false, p.lost
		p.holdPool(config.Pool)
	}
	return err
}

func (p *Port) closeDevice() (err error) {
	if p.device != nil {
		err, p.device = p.device.Close(), nil
	}
	return err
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
func (p *Port) Pool() *mbuf.Pool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.pool
}

// QueueCounts returns how many receive and transmit queues the port has.
func (p *Port) QueueCounts() (rx, tx int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.rx), len(p.tx)
}

// Close stops the port. Queues that are still leased, even those in the middle
// of a burst, stay safe to use and move no more packets; what they need is
// freed when the last is released. Counters stay readable.
func (p *Port) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.readDeviceDrops()
	p.readDeviceCounters()
	p.closed.Store(true)
	p.space.Close()
	p.released.Broadcast()
	p.announce(closedLink)
	for w := range p.watchers {
		p.endWatcher(w)
	}
	return p.named(p.life.Close(func() error {
		p.eachQueue((*Queue).shut)
		if p.mirror != nil {
			p.mirror.end()
		}
		return p.stopDevice()
	}))
}
