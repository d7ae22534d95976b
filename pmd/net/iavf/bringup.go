package iavf

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/intel"
)

// This file takes a device from a reset to running. What the PF demands is from the
// handlers in Linux's i40e_virtchnl_pf.c and ice_virtchnl.c.

const (
	fcsLen       = 4
	longestFrame = 9728 // with the FCS
	maxChained   = 5    // buffers of a received frame (DPDK's IAVF_MAX_CHAINED_RX_BUFFERS)
)

func (d *device) bringUp() error {
	// A reset of the whole adapter clears this bit (Linux's iavf_reset_task).
	if err := d.function.SetBusMaster(true); err != nil {
		return err
	}
	d.mail.start()
	d.mail.regs.Write32(regCauseEnable, causeMailbox) // i40e waits for this before the next reset
	d.grant, d.link = grant{addresses: map[packet.MAC]bool{}, vlans: map[uint16]bool{}}, ethdev.Link{Reason: "the physical function has not reported the link"}
	for _, step := range []func() error{d.negotiate, d.claimQueues, d.configureQueues, d.startRSS, d.startVLANs, d.claimAddress, d.restoreFilter, d.startCounts, d.enableQueues} {
		if err := step(); err != nil {
			return cmp.Or(d.mail.regs.Err(), err)
		}
	}
	d.trouble = nil
	d.Record(d.link, d.setup.Changed)
	return nil
}

func (d *device) negotiate() error {
	ours := version{1, 1}
	theirs, err := ask[version](&d.mail, opVersion, ours)
	if err != nil {
		return err
	} else if theirs.Major != ours.Major || theirs.Minor < ours.Minor {
		return fmt.Errorf("the physical function's driver speaks virtchnl %d.%d: it needs one with version 1.1", theirs.Major, theirs.Minor)
	}
	if d.resources, err = ask[resources](&d.mail, opResources, uint32(wantedCapabilities)); errors.Is(err, errRefused) {
		return fmt.Errorf("%w: %w", errResetting, err) // i40e answers only once after each reset
	} else if err != nil {
		return err
	}
	longest := min(int(cmp.Or(d.MaxFrame, longestFrame)), longestFrame, maxChained*d.BufferLen)
	if d.VSIs == 0 || d.Capabilities&capRSS == 0 || d.KeyLen < rssKeyLen || d.KeyLen > maxRSSLen || d.TableLen == 0 || d.TableLen > maxRSSLen || longest < 1000 {
		return fmt.Errorf("the physical function's driver offers what this driver cannot use: %+v", d.resources)
	}
	d.MaxFrame, d.info.MaxMTU = uint16(longest), longest-fcsLen-ethdev.FrameOverhead
	d.info.MTU = min(d.info.MTU, d.info.MaxMTU)
	return nil
}

// claimQueues asks for more queues if need be. The PF says yes by resetting the device.
func (d *device) claimQueues() (err error) {
	most := d.Pairs
	if d.setup.Queues <= int(most) {
		return nil
	}
	if d.Capabilities&capRequestQueues != 0 {
		if most, err = ask[uint16](&d.mail, opRequestQueues, uint16(d.setup.Queues)); err != nil {
			return err
		}
	}
	return fmt.Errorf("%d queues: the physical function can spare %d", d.setup.Queues, most)
}

func (d *device) allQueues() queueSelect {
	return queueSelect{VSI: d.VSI, Rx: 1<<len(d.Rx) - 1, Tx: 1<<len(d.Tx) - 1}
}

func (d *device) configureQueues() error {
	pairs, depth := make([]queuePairInfo, d.setup.Queues+1), intel.Depth(d.setup.Config)
	for i := range d.setup.Queues {
		// i40e wants both halves of a pair. One that the port lacks names another's ring, and is never given any of it.
		pairs[i].Tx = txQueueInfo{VSI: d.VSI, Queue: uint16(i), Depth: uint16(depth), Ring: d.Tx[i%len(d.Tx)].IOVA}
		pairs[i].Rx = rxQueueInfo{VSI: d.VSI, Queue: uint16(i), Depth: uint32(depth), Ring: d.Rx[i%len(d.Rx)].IOVA,
			BufferLen: uint32(d.BufferLen), MaxFrame: uint32(d.MaxFrame)}
		// The tails outlast a reset.
		d.mail.regs.Write32(regTxTail+4*i, 0)
		d.mail.regs.Write32(regRxTail+4*i, 0)
	}
	if err := d.mail.tell(opConfigureQueues, listHeader{d.VSI, uint16(d.setup.Queues)}, uint32(0), pairs); err != nil {
		return err
	}
	d.requestWriteBacks()
	all := d.allQueues()
	vector := vectorMap{VSI: d.VSI, RxQueues: uint16(all.Rx), TxQueues: uint16(all.Tx)}
	if d.Capabilities&capWriteBackOnITR != 0 {
		vector.Vector = 1
	}
	return d.mail.tell(opMapVectors, uint16(1), vector, vectorMap{})
}

// requestWriteBacks keeps the last descriptors of a burst from staying in the device, which
// writes back part of a cache line only when a vector's timer expires. An X710 runs the timer
// only for an enabled vector, so as DPDK does, this enables it again and again, with MSI-X off.
func (d *device) requestWriteBacks() {
	const enable, writeBackOnly, twoTicks = 1 << 0, 1 << 30, 2 << 5 // a tick is 2 µs
	if d.Capabilities&capWriteBackOnITR != 0 {
		d.mail.regs.Write32(regVector1, writeBackOnly|twoTicks)
	} else {
		d.mail.regs.Write32(regVector0, enable|twoTicks)
	}
}

func (d *device) enableQueues() error {
	if err := d.mail.tell(opEnableQueues, d.allQueues()); err != nil {
		return err
	}
	if d.cancel == nil {
		for _, r := range d.Rx {
			r.Start()
		}
		return nil
	}
	// The device's rings are empty, so each queue may rewind its own whenever it next runs.
	enabled := func() bool { return true }
	for _, r := range d.Rx {
		r.Resume(enabled)
	}
	for _, t := range d.Tx {
		t.Resume(enabled)
	}
	d.setup.Log.Info().Msg("the device has been reset, and has its settings again")
	d.setup.Changed()
	return nil
}
