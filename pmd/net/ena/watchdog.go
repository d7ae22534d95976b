package ena

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/pmd/kit"
)

// enum ena_admin_aenq_group.
const groupLink, groupFatal, groupNotification, groupKeepAlive, groupResetRequest = 0, 1, 3, 4, 7

// tick is the watchdog's period. It counts time in ticks, so that a process that was
// not running does not blame the device.
const tick = 100 * time.Millisecond

// A failure is why the device needs a reset.
type failure struct {
	reason resetReason
	text   string
}

// watchdog is what has been seen of the device since its last reset.
type watchdog struct {
	failed                        *failure
	silence                       time.Duration // since the last keep-alive event
	keepAliveTimeout, sendTimeout time.Duration // negative for none
	stalled                       []stall       // by transmit queue
	dropped                       uint64        // by the device, when receiving
	mbps                          int
	heardLink, ownKey             bool
}

type stall struct {
	at     kit.Totals
	lasted time.Duration
}

// takeHints reads struct ena_admin_ena_hw_hints. The defaults are Linux's.
func (d *device) takeHints(hints message) {
	timeout := func(at int, old time.Duration) time.Duration {
		if hints.u16(at) == math.MaxUint16 {
			return -1
		}
		return cmp.Or(time.Duration(hints.u16(at))*time.Millisecond, old)
	}
	d.patience = cmp.Or(time.Duration(hints.u16(8))*time.Millisecond, d.patience)
	d.keepAliveTimeout = timeout(2, cmp.Or(d.keepAliveTimeout, 6*time.Second))
	d.sendTimeout = cmp.Or(d.options.SendTimeout, timeout(4, cmp.Or(d.sendTimeout, 5*time.Second)))
}

func (d *device) startEvents() error {
	const wanted = 1<<groupLink | 1<<groupFatal | 1<<groupNotification | 1<<groupKeepAlive | 1<<groupResetRequest
	link, err := d.get(featureLink, 0)
	if err := cmp.Or(optional(err), d.set(featureEvents, nil, words(0, d.can.events&wanted))); err != nil {
		return err
	}
	d.mbps = int(min(link.u32(0), math.MaxInt32))
	d.regs.Write32(regAENQHead, adminDepth)
	return nil
}

// readEvents follows ena_com_aenq_intr_handler.
func (d *device) readEvents() {
	const updateHints = 2
	for range adminDepth {
		event := d.written(pageEvents, d.heard, 4)
		if event == nil {
			return
		}
		switch body := event[16:]; event.u16(0) {
		case groupLink:
			link := ethdev.Link{Up: true, Mbps: d.mbps}
			if d.heardLink = true; body[0]&1 == 0 {
				link = ethdev.Link{Reason: "the device reports no link"}
			}
			d.Record(link, d.setup.Changed)
		case groupKeepAlive:
			d.silence = 0
			d.countDrops(body)
		case groupNotification:
			if event.u16(2) == updateHints {
				d.takeHints(body)
			}
		case groupFatal:
			d.failed = &failure{resetGeneric, "the device reports a fatal error"}
		case groupResetRequest:
			d.failed = &failure{resetGeneric, "the device asks for a reset"}
		}
		d.heard++
		d.regs.Write32(regAENQHead, uint32(d.heard+adminDepth))
	}
}

// countDrops takes the totals of receive drops, send drops and overruns. A device
// counts a frame that found no buffer as the first or as the last.
func (d *device) countDrops(totals message) {
	dropped := max(d.dropped, totals.u64(0)+totals.u64(16))
	d.rxMissed.Add(dropped - d.dropped)
	d.dropped = dropped
}

// awaitLink gives a device that has just started a moment to tell the link's state.
func (d *device) awaitLink() {
	kit.Await(time.Second, func() bool { d.readEvents(); return d.heardLink })
}

// examine is called once a tick, and returns what is wrong with the device, if anything.
func (d *device) examine() *failure {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.silence += tick
	d.readEvents()
	keepsAlive := d.can.events>>groupKeepAlive&1 != 0
	if !keepsAlive && d.silence%time.Second == 0 {
		totals, _ := d.statistics(statsBasic) // zeros change nothing
		d.countDrops(totals[32:])
	}
	for i, s := range d.tx {
		stalled := &d.stalled[i]
		if sent, due := s.count.Completed(s.unreaped); !due || sent != stalled.at || !d.Up() {
			*stalled = stall{at: sent}
		} else if stalled.lasted += tick; d.sendTimeout > 0 && stalled.lasted > d.sendTimeout {
			return &failure{resetSends, fmt.Sprintf("transmit queue %d has completed nothing for %v", i, d.sendTimeout)}
		}
	}
	switch {
	case d.failed != nil:
	case d.stuck != nil:
		return &failure{resetAdmin, d.stuck.Error()}
	case keepsAlive && d.keepAliveTimeout > 0 && d.silence > d.keepAliveTimeout:
		return &failure{resetKeepAlive, fmt.Sprintf("the device has sent no keep-alive event for %v", d.keepAliveTimeout)}
	case d.silence > time.Second && d.regs.Read32(regStatus)&statusFatal != 0: // as it does once the device is gone
		return &failure{resetGeneric, "the device has failed"}
	}
	return cmp.Or(d.failed, d.complaint.Load())
}

// watch resets the device whenever it fails, until ctx ends or the device is removed.
func (d *device) watch(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var f *failure // while the device is out of order
	kit.Redial(ctx, tick, 10*time.Second, func() time.Duration {
		if f == nil {
			if f = d.examine(); f == nil {
				return tick
			}
			d.setup.Log.Warn().Str("cause", f.text).Msg("resetting the device")
			d.Record(ethdev.Link{Reason: "resetting, as " + f.text}, d.setup.Changed)
			d.resets.Add(1)
		}
		switch err := d.recover(f.reason); {
		case err == nil:
			f = nil
			return tick
		case errors.Is(err, errGone):
			d.Fail(err, &d.setup)
			cancel()
		default:
			d.setup.Log.Error().Err(err).Msg("the device has not come back; trying again")
		}
		return 0
	})
}

// recover resets the device and starts it again, under queues that may be leased. After
// an error they stay held, and unless the reset succeeded they keep their buffers.
func (d *device) recover(reason resetReason) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.holdQueues()
	if err := d.reset(reason); err != nil {
		return err
	}
	d.emptyQueues()
	d.complaint.Store(nil)
	if d.can, err = d.connect(d.options.LLQ); err != nil {
		return err
	}
	if err := d.start(); err != nil {
		return err
	}
	for _, r := range d.rx {
		r.release()
	}
	for _, s := range d.tx {
		s.release()
	}
	d.awaitLink()
	return nil
}

func (d *device) holdQueues() {
	for _, r := range d.rx {
		r.hold()
	}
	for _, s := range d.tx {
		s.hold()
	}
}

// emptyQueues takes back the buffers of a device that has let go of them, and counts what was lost.
func (d *device) emptyQueues() {
	for _, r := range d.rx {
		d.rxMissed.Add(uint64(r.empty()))
	}
	for _, s := range d.tx {
		d.txLost.Add(uint64(s.empty()))
	}
}
