package vmxnet3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"sync"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/vfio"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/kit"
)

const (
	// newestRevision adds RSS on UDP ports. Later ones add more queues and a pass-through
	// mode, and the device goes on offering the earlier ones.
	newestRevision     = 4
	defaultMTU, maxMTU = 1500, 9000
	gone               = 1<<32 - 1 // what a register of an absent device reads as
)

var errGone = errors.New("the device does not answer: it may have been removed")

// The areas of device.control.
const (
	sharedArea = iota
	queuesArea
	rssArea
	groupsArea
)

type device struct {
	kit.Settings // the device is told the largest MTU, as it takes a new one only with a reset
	kit.LinkState
	setup    ethdev.Setup
	function *vfio.Device
	revision int // 0 until the registers are known to be there

	commands  sync.Mutex // from a command to its result
	registers vfio.Registers
	doorbells barrier.Region

	control, txRings, rxRings *kit.Rings
	shared                    []byte
	tx                        []sender
	rx                        []receiver // a power of two, of which the port may use fewer
	rss                       ethdev.RSS

	stopWatching context.CancelFunc
	watching     sync.WaitGroup
	stopped      bool
}

// open follows vmxnet3_probe_device and vmxnet3_activate_dev.
func (d *device) open(rt *eal.Runtime) error {
	depth, room := cmp.Or(d.setup.Depth, defaultDepth), min(d.setup.Pool.DataRoom(), lengthMask)
	switch {
	case d.setup.Queues > maxQueues:
		return fmt.Errorf("%d queues: the device has %d each way", d.setup.Queues, maxQueues)
	case depth < minDepth || depth > maxDepth:
		return fmt.Errorf("%d descriptors: choose %d to %d", depth, minDepth, maxDepth)
	case room < minRxBuffer:
		return fmt.Errorf("the device needs buffers of %d bytes: raise the pool's DataRoom", minRxBuffer)
	}
	if err := d.negotiate(); err != nil {
		return err
	}
	info := ethdev.Info{
		MTU: defaultMTU, MaxMTU: min(maxMTU, (maxDescriptors-1)*room-ethdev.FrameOverhead),
		Offloads: mbuf.OffloadChecksum | mbuf.OffloadSegmentation | mbuf.OffloadVLAN,
	}
	le.PutUint32(info.MAC[:], d.query(cmdGetMACLow))
	le.PutUint16(info.MAC[4:], uint16(d.query(cmdGetMACHigh)))
	if err := d.makeQueues(rt, depth, room); err != nil {
		return err
	}
	d.describe(info.MaxMTU)
	if d.setup.RxQueues > 1 { // like Linux and DPDK
		info.RSSFields = d.describeRSS()
	}
	d.Settings = kit.NewSettings(info)
	if err := d.activate(); err != nil {
		return err
	}
	var ctx context.Context
	ctx, d.stopWatching = context.WithCancel(context.Background())
	d.watching.Go(func() {
		if err := kit.Watch(ctx, nil, watchPeriod, d.check); err != nil {
			d.fail(err)
		}
	})
	return nil
}

// negotiate chooses a revision, and resets the device: it may have the rings of a killed process.
func (d *device) negotiate() error {
	doorbells, err := d.function.BAR(0)
	if err != nil {
		return err
	}
	if d.doorbells, err = doorbells.Map(0, doorbellsLen, le); err != nil {
		return err
	}
	registers, err := d.function.BAR(1)
	if err != nil {
		return err
	}
	d.registers = registers.Registers(le)
	offered, upt := d.registers.Read32(regRevision), d.registers.Read32(regUPTVersion)
	revision := bits.Len32(offered & (1<<newestRevision - 1))
	if offered == gone {
		return cmp.Or(d.registers.Err(), errGone)
	} else if revision == 0 || upt&1 == 0 {
		return fmt.Errorf("the device offers revisions %#b and UPT versions %#b, but the driver needs a revision up to %d and version 1: use net_af_xdp", offered, upt, newestRevision)
	}
	d.revision = revision
	d.registers.Write32(regRevision, 1<<(revision-1))
	d.registers.Write32(regUPTVersion, 1)
	d.command(cmdReset)
	d.setup.Log.Debug().Int("revision", revision).Uint32("offered", offered).Msg("chose a revision")
	return d.registers.Err()
}

// command has the device carry out a command, which it does before the write returns.
func (d *device) command(code uint32) {
	d.commands.Lock()
	defer d.commands.Unlock()
	d.registers.Write32(regCommand, code)
}

// query is command for those that have a result.
func (d *device) query(code uint32) uint32 {
	d.commands.Lock()
	defer d.commands.Unlock()
	d.registers.Write32(regCommand, code)
	return d.registers.Read32(regCommand)
}

// queue returns the description of a queue. The transmit queues come first.
func (d *device) queue(n int) []byte {
	all, _ := d.control.Area(0, queuesArea)
	return all[n*queueLen:][:queueLen]
}

// makeQueues allocates and describes the rings, and fills those that receive. Every
// ring's length is a multiple of 512 bytes, so each is aligned as the device requires.
func (d *device) makeQueues(rt *eal.Runtime, depth, room int) (err error) {
	// Up to revision 5 the number of receive queues is a power of two. No frame goes to the spare ones.
	txCount, rxCount, ringLen := d.setup.TxQueues, 1<<bits.Len(uint(d.setup.RxQueues-1)), depth*descriptorLen
	if d.control, err = kit.NewRings(rt.Memory(), 1, false, sharedLen, (txCount+rxCount)*queueLen, rssLen, maxGroups*6); err != nil {
		return err
	}
	if d.txRings, err = kit.NewRings(rt.Memory(), txCount, false, ringLen, depth*dataSlotLen, ringLen); err != nil {
		return err
	}
	if d.rxRings, err = kit.NewRings(rt.Memory(), rxCount, false, ringLen, ringLen, 2*ringLen); err != nil {
		return err
	}
	d.tx, d.rx = make([]sender, txCount), make([]receiver, rxCount)
	for i := range d.tx {
		s, queue := &d.tx[i], d.queue(i)
		areas := describeRings(queue, d.txRings, i, depth, depth, depth)
		le.PutUint16(queue[queueDataSize:], dataSlotLen)
		s.ring, s.completions.entries = newRing(areas[0], d.doorbells, regTxProducer+i*registerStep), entries[completion](areas[2])
		s.data, s.dataAddress = d.txRings.Area(i, 1)
		s.device, s.deferred, s.threshold = d, wordAt(queue, queueDeferred), wordAt(queue, queueThreshold)
	}
	cache := d.setup.Pool.NewCache()
	defer cache.Close()
	for i := range d.rx {
		r, queue, doorbell := &d.rx[i], d.queue(txCount+i), regRxProducer+i*registerStep
		areas := describeRings(queue, d.rxRings, i, depth, depth, 2*depth)
		r.head = rxRing{newRing(areas[0], d.doorbells, doorbell), uint32(i), uint32(room)}
		r.body = rxRing{newRing(areas[1], d.doorbells, doorbell+rxProducerStep), uint32(rxCount + i), uint32(room) | rxBody}
		r.completions.entries = entries[completion](areas[2])
		r.device, r.room, r.wantsDoorbell = d, room, wordAt(queue, queueWantsDoorbell)
		if i < d.setup.RxQueues && (!r.head.fill(cache, d.setup.Port) || !r.body.fill(cache, d.setup.Port)) {
			return fmt.Errorf("the pool lacks %d buffers to fill a receive queue: use a larger pool or fewer descriptors", 2*depth)
		}
	}
	return nil
}

// describeRings writes where a queue's three rings are, and returns their memory.
func describeRings(queue []byte, rings *kit.Rings, nth int, sizes ...int) (areas [3][]byte) {
	for i, size := range sizes {
		var address uint64
		areas[i], address = rings.Area(nth, i)
		le.PutUint64(queue[queueRings+8*i:], address)
		le.PutUint32(queue[queueSizes+4*i:], uint32(size))
	}
	le.PutUint64(queue[queuePrivate:], 1<<64-1) // there is none
	return areas
}

// describe fills in what the device reads when it is activated (vmxnet3_setup_driver_shared).
func (d *device) describe(mtu int) {
	d.shared, _ = d.control.Area(0, sharedArea)
	_, queues := d.control.Area(0, queuesArea)
	_, groups := d.control.Area(0, groupsArea)
	le.PutUint32(d.shared[sharedMagic:], magic)
	le.PutUint32(d.shared[sharedDriverVersion:], driverVersion)
	le.PutUint32(d.shared[sharedGuest:], guestLinux|bits.UintSize/32)
	le.PutUint32(d.shared[sharedRevision:], 1) // whichever was chosen
	le.PutUint32(d.shared[sharedUPTVersion:], 1)
	le.PutUint64(d.shared[sharedFeatures:], featureRxChecksum)
	le.PutUint64(d.shared[sharedQueues:], queues)
	le.PutUint32(d.shared[sharedQueuesLen:], uint32((len(d.tx)+len(d.rx))*queueLen))
	le.PutUint32(d.shared[sharedMTU:], uint32(mtu))
	le.PutUint16(d.shared[sharedMaxRxBuffers:], maxRxBuffers)
	le.PutUint64(d.shared[sharedGroups:], groups)
	d.shared[sharedTxQueues], d.shared[sharedRxQueues] = uint8(len(d.tx)), uint8(len(d.rx))
	// Everything shares interrupt 0, which stays off.
	d.shared[sharedInterrupts], d.shared[sharedInterruptsOff] = 1, 1
}

func (d *device) activate() error {
	if _, err := kit.Enable(d.function, 0); err != nil {
		return err
	}
	_, shared := d.control.Area(0, sharedArea)
	d.registers.Write32(regSharedLow, uint32(shared))
	d.registers.Write32(regSharedHigh, uint32(shared>>32))
	if result := d.query(cmdActivate); result != 0 {
		return cmp.Or(d.answering(), fmt.Errorf("the device refused its configuration with error %#x: the hypervisor's log may say why", result))
	}
	d.doorbells.Write32(regInterruptMask, 1)
	if d.rss.Fields != 0 && d.revision >= 4 {
		d.setTransportHashes()
	}
	for i := range d.rx {
		d.rx[i].head.notify()
		d.rx[i].body.notify()
	}
	err := d.SetMAC(d.Info().MAC) // a killed process may have left another
	if err == nil {
		_, err = d.SetFilter(ethdev.Filter{AllMulticast: true}) // frames flow from here on
	}
	return cmp.Or(err, d.check())
}

func (d *device) Receiver(queue int) ethdev.Receiver { return &d.rx[queue] }
func (d *device) Sender(queue int) ethdev.Sender     { return &d.tx[queue] }

// Stop resets the device, as a hypervisor's need not heed the bus master bit. It leaves
// the doorbells mapped: a queue may be about to ring one.
func (d *device) Stop() error {
	if d.stopWatching != nil {
		d.stopWatching()
		d.watching.Wait()
		d.command(cmdGetStats) // the last reading
	}
	if d.stopped = true; d.revision != 0 {
		d.command(cmdQuiesce)
		if d.command(cmdReset); errors.Is(d.answering(), errGone) {
			return nil // the link has said so
		}
	}
	return d.function.SetBusMaster(false)
}

// Close ends DMA before it frees what the device could reach.
func (d *device) Close() error {
	err := d.function.Close()
	for i := range d.tx {
		d.tx[i].Retire(d.tx[i].Held(), mbuf.Free)
	}
	for i := range d.rx {
		r := &d.rx[i]
		r.head.Retire(r.head.Held(), mbuf.Free)
		r.body.Retire(r.body.Held(), mbuf.Free)
		r.partial.Discard()
	}
	for _, rings := range []*kit.Rings{d.control, d.txRings, d.rxRings} {
		if rings != nil {
			err = errors.Join(err, rings.Free())
		}
	}
	return err
}
