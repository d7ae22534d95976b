package mlx5net

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/netdev"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	defaultDescriptors = 512
	minDescriptors     = 64
)

// device is the control side of a port.
type device struct {
	adapter *mlx5.Device
	options Options
	setup   ethdev.Setup
	limits  limits
	poolKey uint32
	clock   *mlx5.Clock // nil unless frames get the adapter's timestamps

	kit.LinkState
	watcher io.Closer

	mu        sync.Mutex // between the Port's calls and the watcher
	info      ethdev.Info
	port      portSettings
	domain    mlx5.Object
	tises     []uint32
	counters  mlx5.Object // nil if firmware had none to give
	hostRules mlx5.Closers
	receivers []*receiver
	senders   []*sender
	steering  steering
	rules     flowRules
	restore   mlx5.Closers // the port's settings, by Stop
	parts     mlx5.Closers // what outlives the queues

	outOfBuffer kit.Counter32
	missed      uint64 // in rings that no queue came to
	tooLong     struct {
		atOpen, last uint64
		readable     bool
	}
}

func (d *device) open() (err error) {
	if d.limits, err = findLimits(d.adapter, d.options, d.setup.Config); err != nil {
		return err
	}
	if err := d.adapter.ControlNetdev(netdev.Open); err != nil {
		return err
	}
	if err := d.describe(); err != nil {
		return err
	}
	d.findClock()
	if d.options.MultiPacketReceive && d.limits.rows.count == 0 {
		d.setup.Log.Warn().Msg("the port has too few queues for mprq_en to apply: lower rxqs_min_mprq")
	}
	if d.poolKey, err = d.adapter.PoolKey(d.setup.Pool); err != nil {
		return fmt.Errorf("registering the pool: %w", err)
	}
	if err := d.makeShared(); err != nil {
		return err
	}
	for i := range d.setup.RxQueues {
		if err := d.addReceiver(); err != nil {
			return fmt.Errorf("receive queue %d: %w", i, err)
		}
	}
	for i := range d.setup.TxQueues {
		if err := d.addSender(); err != nil {
			return fmt.Errorf("transmit queue %d: %w", i, err)
		}
	}
	if err := d.setPortMTU(d.info.MTU); err != nil {
		return err
	}
	if err := d.joinHost(); err != nil {
		return err
	}
	if err := d.startSteering(); err != nil {
		return err
	}
	if n, err := d.adapter.FramesTooLong(); err != nil {
		d.setup.Log.Debug().Err(err).Msg("frames over the MTU will not be counted")
	} else {
		d.tooLong.atOpen, d.tooLong.last, d.tooLong.readable = n, n, true
	}
	if err := d.adapter.Port().SetUp(true); err != nil {
		return err
	}
	return d.startFollowing()
}

func (d *device) describe() error {
	port := d.adapter.Port()
	mac, err := port.MAC()
	if err != nil {
		return err
	}
	if d.port.mac = mac; mac == (packet.MAC{}) { // a virtual function that was given none
		mac = packet.RandomMAC()
	}
	mtu, largest, err := port.MTU()
	if err != nil {
		return err
	}
	d.port.mtu, d.port.othersMTU = mtu, mtu
	d.restore.Push(mlx5.CloserFunc(func() error { return port.SetMTU(d.port.othersMTU) }))
	d.info = ethdev.Info{
		MAC: mac, RSSFields: packet.HashAll, Offloads: mbuf.OffloadVLAN, OneTag: d.secondTag() == 0,
		MaxMTU: min(largest-d.secondTag(), cmp.Or(d.limits.rows.bytes(), d.limits.scatter*d.setup.Pool.DataRoom())-ethdev.FrameOverhead),
	}
	if d.info.MaxMTU < 1 {
		return fmt.Errorf("no frame fits buffers of %d bytes and a port MTU of %d: use a pool with more data room", d.setup.Pool.DataRoom(), largest)
	}
	// Starting at the wanted MTU saves making the rings twice. ethdev refuses a bad one.
	if wanted := d.setup.MTU; wanted > mtu && wanted <= d.info.MaxMTU {
		d.info.MTU = wanted
	} else {
		d.info.MTU = min(mtu, d.info.MaxMTU)
	}
	if d.limits.checksum {
		d.info.Offloads |= mbuf.OffloadChecksum
	}
	if d.limits.tsoPayload > 0 {
		d.info.Offloads |= mbuf.OffloadSegmentation
		d.info.CutsTunnels = d.limits.tunnels.cut
	}
	return nil
}

// findClock leaves timestamps to software if the adapter's clock cannot be read.
func (d *device) findClock() {
	if !d.setup.Timestamps {
		return
	}
	clock, err := d.adapter.NewClock()
	if err != nil {
		d.setup.Log.Warn().Err(err).Msg("timestamps will be taken in software")
		return
	}
	// A compressed session has only one timestamp.
	d.clock, d.info.Timestamps, d.limits.compress = &clock, true, false
}

// makeShared makes the objects that all queues name.
func (d *device) makeShared() (err error) {
	if d.domain, err = d.adapter.NewTransportDomain(); err != nil {
		return err
	}
	d.parts.Push(d.domain)
	if err := d.makeTISes(); err != nil {
		return err
	}
	// An adapter has few of these, and may give a virtual function none.
	if d.counters, err = d.create(&d.parts, prm.In.Command(prm.OpAllocQCounter, 0)); err != nil && !errors.Is(err, mlx5.ErrTimeout) {
		d.setup.Log.Warn().Err(err).Msg("frames that find no buffer will not be counted")
		return d.adapter.Err()
	}
	return err
}

func (d *device) create(owner *mlx5.Closers, in []byte) (mlx5.Object, error) {
	object, err := d.adapter.Create(in, nil)
	if err == nil {
		owner.Push(object)
	}
	return object, err
}

func (d *device) newUAR() (*mlx5.UAR, error) {
	uar, err := d.adapter.NewUAR()
	if err == nil {
		d.parts.Push(uar)
	}
	return uar, err
}

func (d *device) Info() ethdev.Info {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.info
}

func (d *device) Receiver(queue int) ethdev.Receiver { return d.receivers[queue] }
func (d *device) Sender(queue int) ethdev.Sender     { return d.senders[queue] }

func (d *device) Drops() map[ethdev.DropReason]uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.tooLong.readable {
		if n, err := d.adapter.FramesTooLong(); err == nil {
			d.tooLong.last = max(d.tooLong.last, n)
		}
	}
	return map[ethdev.DropReason]uint64{
		ethdev.RxMissed: d.missed + d.readOutOfBuffer(), ethdev.RxTooLong: d.tooLong.last - d.tooLong.atOpen, ethdev.RxRuleDrop: d.rules.dropped(),
	}
}

// SetMTU never lets the port admit a frame that the rings cannot hold.
func (d *device) SetMTU(mtu int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	first, second := d.fitRings, d.setPortMTU
	if mtu < d.info.MTU {
		first, second = second, first
	}
	if err := first(mtu); err != nil {
		return err
	}
	if err := second(mtu); err != nil {
		return errors.Join(err, first(d.info.MTU))
	}
	d.info.MTU = mtu
	return nil
}

func (d *device) setPortMTU(mtu int) error {
	mtu += d.secondTag()
	err := d.adapter.Port().SetMTU(mtu)
	if err == nil {
		d.port.mtu = mtu
	}
	return err
}

// secondTag is what the adapter's MTU adds to ours. The kernel's interface gets
// none, as its host would then send packets longer than the network's MTU.
func (d *device) secondTag() int {
	if d.adapter.SharesPort() {
		return 0
	}
	return packet.VLANLen
}

// fitRings replaces the receive rings if frames of that MTU need another number
// of buffers, since a ring's stride is fixed.
func (d *device) fitRings(mtu int) (err error) {
	stride := kit.StrideFor(d.setup.Pool, mtu)
	if d.limits.rows.count > 0 || stride == d.receivers[0].newest.Stride {
		return nil
	}
	var rings []*rxRing
	var undo mlx5.Closers
	defer undo.CloseIfFailed(&err)
	for _, r := range d.receivers {
		ring, err := d.newRxRing(r, stride)
		if err != nil {
			return fmt.Errorf("making receive rings for MTU %d: %w", mtu, err)
		}
		undo.Push(ring)
		rings = append(rings, ring)
	}
	if err := d.point(rings); err != nil {
		return errors.Join(err, d.point(d.rings()))
	}
	for i, r := range d.receivers {
		d.missed += r.replace(rings[i])
	}
	return nil
}

func (d *device) rings() (rings []*rxRing) {
	for _, r := range d.receivers {
		rings = append(rings, r.newest)
	}
	return rings
}

func (d *device) Stop() error {
	var errs []error
	if d.watcher != nil {
		errs = append(errs, d.watcher.Close())
	}
	d.awaitSends()
	errs = append(errs, d.stopSteering(), d.hostRules.Close())
	for _, r := range d.receivers {
		errs = append(errs, r.newest.queue.Close())
	}
	for _, s := range d.senders {
		errs = append(errs, s.queue.Close())
	}
	if err := d.restore.Close(); !errors.Is(d.adapter.Err(), mlx5.ErrFailed) {
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (d *device) Close() error {
	var errs []error
	for _, r := range d.receivers {
		errs = append(errs, r.close())
	}
	for _, s := range d.senders {
		errs = append(errs, s.close())
	}
	return errors.Join(append(errs, d.parts.Close(), d.adapter.Close())...)
}

func descriptors(config ethdev.Config) int {
	return max(cmp.Or(config.Depth, defaultDescriptors), minDescriptors)
}
