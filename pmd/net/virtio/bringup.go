package virtio

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"time"

	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/pmd/kit"
)

// This file is the PCI transport, in the order of section 3.1.1 of the specification.

const (
	// deviceTimeout bounds a reset or a command.
	deviceTimeout = 10 * time.Second
	// checkPeriod is how often the device is asked what no interrupt may tell.
	checkPeriod     = 100 * time.Millisecond
	controlRingSize = 16
	statusAbsent    = virtio.Status(0xff) // what the bus reads where there is no device
)

func (w *windows) status() virtio.Status { return virtio.Status(w.common.Read8(virtio.CommonStatus)) }

func (w *windows) setStatus(s virtio.Status) { w.common.Write8(virtio.CommonStatus, uint8(s)) }

func (w *windows) reset() error {
	w.setStatus(0)
	var status virtio.Status
	if !kit.Await(deviceTimeout, func() bool { status = w.status(); return status == 0 || status == statusAbsent }) {
		return fmt.Errorf("the device did not reset within %v", deviceTimeout)
	}
	if status == statusAbsent {
		return pci.ErrRemoved
	}
	return nil
}

// greet resets the device, and reads what it offers.
func (w *windows) greet() error {
	if err := w.reset(); err != nil {
		return err
	}
	w.setStatus(virtio.StatusAcknowledge)
	w.setStatus(virtio.StatusAcknowledge | virtio.StatusDriver)
	for half := range uint32(2) {
		w.common.Write32(virtio.CommonDeviceFeatureSelect, half)
		w.offered |= virtio.Features(w.common.Read32(virtio.CommonDeviceFeature)) << (32 * half)
	}
	return nil
}

func (p *pciDevice) negotiate(choose func(virtio.Features) (virtio.Features, error)) (_ plan, err error) {
	if !p.offered.Has(virtio.AccessPlatform) && p.memory.IOVAMode() != hugepage.IOVAPhysical {
		return plan{}, errors.New("the device may bypass the IOMMU, as it lacks VIRTIO_F_ACCESS_PLATFORM: give it QEMU's iommu_platform=on, or use --iova-mode=pa")
	}
	// The size has a say in the features.
	if p.rings.Size, err = p.ringSize(virtio.NetRxRing(0), p.rings.Size); err != nil {
		return plan{}, err
	}
	if p.features, err = choose(p.offered); err != nil {
		return plan{}, err
	}
	p.features |= p.chooseControl()
	for half := range uint32(2) {
		p.common.Write32(virtio.CommonDriverFeatureSelect, half)
		p.common.Write32(virtio.CommonDriverFeature, uint32(p.features>>(32*half)))
	}
	if p.setStatus(statusNegotiated); p.status() != statusNegotiated {
		return plan{}, fmt.Errorf("the device refused features %#x, of the %#x that it offered", uint64(p.features), uint64(p.offered))
	}
	if p.features.Has(virtio.NetRSS) { // which steers packets to these rings alone
		p.receivers = p.receivers[:p.setup.RxQueues]
	}
	return p.planRings()
}

// chooseControl picks the features that are not the data path's.
func (p *pciDevice) chooseControl() virtio.Features {
	wanted := virtio.AccessPlatform | virtio.OrderPlatform | virtio.NetMAC | virtio.NetStatus | virtio.NetSpeedDuplex
	if p.offered.Has(virtio.NetControlQueue) {
		wanted |= virtio.NetControlQueue | virtio.NetControlRx | virtio.NetControlMAC | virtio.NetMultiQueue
		if f := p.setup.Filter; f != nil && len(f.VLANs) > 0 { // with it, the device starts by refusing every VLAN
			wanted |= virtio.NetControlVLAN
		}
		if p.offered.Has(virtio.NetRSS) && p.config.Read8(virtio.NetConfigRSSKeyLen) >= rssKeyLen && p.rssTableLen() >= p.setup.RxQueues {
			wanted |= virtio.NetRSS
		}
	}
	if p.offered.Has(virtio.NetMTU) { // accepting it is a promise to have room for such frames
		if mtu := int(p.config.Read16(virtio.NetConfigMTU)); mtu >= minMTU && mtu+ethdev.FrameOverhead <= p.longestFrame(p.features, p.rings.Size) {
			wanted |= virtio.NetMTU
		}
	}
	return p.offered & wanted
}

func (p *pciDevice) planRings() (_ plan, err error) {
	agreed, maxPairs := plan{features: p.features, pairs: p.setup.Queues, ringSize: p.rings.Size}, 1
	if p.features&(virtio.NetMultiQueue|virtio.NetRSS) != 0 {
		maxPairs = int(p.config.Read16(virtio.NetConfigMaxPairs))
	}
	if agreed.pairs > maxPairs {
		return plan{}, fmt.Errorf("%d queues: the device has %d; use fewer, or give it more with QEMU's mq=on and queues=N", agreed.pairs, maxPairs)
	}
	for index := range 2 * agreed.pairs {
		if agreed.ringSize, err = p.ringSize(index, agreed.ringSize); err != nil {
			return plan{}, err
		}
	}
	if p.features.Has(virtio.NetControlQueue) {
		agreed.controlRing = virtio.NetControlRing(maxPairs)
		agreed.controlSize, err = p.ringSize(agreed.controlRing, controlRingSize)
	}
	return agreed, err
}

// ringSize returns the largest power of two up to wanted that a ring allows.
func (w *windows) ringSize(index, wanted int) (int, error) {
	if count := int(w.common.Read16(virtio.CommonRings)); index >= count {
		return 0, fmt.Errorf("the device has %d rings, and so lacks ring %d", count, index)
	}
	w.common.Write16(virtio.CommonRingSelect, uint16(index))
	limit := w.common.Read16(virtio.CommonRingSize)
	if limit < minRingSize {
		return 0, fmt.Errorf("ring %d of the device holds %d descriptors, fewer than %d", index, limit, minRingSize)
	}
	return min(wanted, 1<<(bits.Len16(limit)-1)), nil
}

func (p *pciDevice) start(s *session) (err error) {
	if p.vectors, err = kit.Enable(p.function, 1+p.setup.RxQueues); err != nil {
		return err
	}
	p.route(virtio.CommonConfigVector, 0)
	for _, r := range s.rings {
		p.common.Write16(virtio.CommonRingSelect, uint16(r.index))
		p.common.Write16(virtio.CommonRingSize, uint16(r.Size()))
		for i, addr := range r.areas {
			p.common.Write32(virtio.CommonRingAreas+8*i, uint32(addr))
			p.common.Write32(virtio.CommonRingAreas+8*i+4, uint32(addr>>32))
		}
		pair := r.index / 2
		if vector := 1 + p.queueOf(pair); pair < len(p.receivers) && r == s.rx[pair] && p.route(virtio.CommonRingVector, vector) {
			p.receivers[pair].interrupt = eventfd.FD(p.vectors[vector].Fd())
		}
		if r.kick, err = p.doorbell(r.index); err != nil {
			return err
		}
		p.common.Write16(virtio.CommonRingEnable, 1)
	}
	p.setStatus(statusNegotiated | virtio.StatusDriverOK)
	return errors.Join(p.common.Err(), p.config.Err())
}

// route reports whether a vector exists and the device takes it. What has no
// vector is polled.
func (p *pciDevice) route(register, vector int) bool {
	if vector >= len(p.vectors) {
		return false
	}
	p.common.Write16(register, uint16(vector))
	return int(p.common.Read16(register)) == vector
}

// check reads the link's state, and returns an error if the device is lost.
func (p *pciDevice) check() error {
	link := ethdev.Link{Up: true, Mbps: p.mbps}
	if link.Mbps == 0 && p.features.Has(virtio.NetSpeedDuplex) {
		if speed := p.config.Read32(virtio.NetConfigSpeed); speed <= math.MaxInt32 { // the rest mean unknown
			link.Mbps = int(speed)
		}
	}
	if p.features.Has(virtio.NetStatus) && p.config.Read16(virtio.NetConfigStatus)&virtio.NetLinkUp == 0 {
		link = ethdev.Link{Reason: "the device has no carrier"}
	}
	switch status := p.status(); { // last, so that it vouches for the reads above
	case status == statusAbsent:
		return pci.ErrRemoved
	case status != statusNegotiated|virtio.StatusDriverOK:
		return fmt.Errorf("the device has failed, with status %#x: open the port again", uint8(status))
	}
	p.setLink(link)
	return p.config.Err()
}

func (p *pciDevice) wait(s *session) error { return kit.Watch(s.ctx, p.vectors, checkPeriod, p.check) }

// stop needs only one of its two ways to work.
func (p *pciDevice) stop(*session) error {
	resetErr, masterErr := p.reset(), p.function.SetBusMaster(false)
	if resetErr == nil || masterErr == nil || errors.Is(resetErr, pci.ErrRemoved) {
		return nil
	}
	return errors.Join(resetErr, masterErr)
}
