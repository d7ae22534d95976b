package gve

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/kit"
)

// gve_adminq.h and gve.h
const (
	optionGQIQPL, optionDQORDA, optionDQOQPL   = 0x3, 0x4, 0x7
	optionRingSizes, optionJumbo, optionRSS    = 0x6, 0x8, 0xe
	featureRingSizes, featureJumbo, featureRSS = 1 << 0, 1 << 2, 1 << 7

	formatGQI, formatDQO = 2, 3

	descriptorLen = 40
	// maxMTU keeps a frame within one of DQO's descriptors, and a segment within its MSS.
	minMTU, maxMTU = 68, 9728
	// A ring must hold the longest packet, beside those whose completion is not yet due.
	minRing = 128
	// maxListPages bounds a page list, whose addresses go in the scratch area.
	maxListPages = 8192
	// maxGQIRing is DPDK's GVE_MAX_RING_SIZE_GQ_QPL.
	maxGQIRing = 2048
)

// description is what the device says of itself.
type description struct {
	format            uint8
	mac               packet.MAC
	mtu               int
	rxRing, txRing    int // the sizes chosen
	counters, txPages int
	maxPages          uint64
	rssKey, rssTable  int
}

// describe asks the device what it is (gve_adminq_describe_device), and chooses
// rings that are as near to depth as it allows.
func (c *control) describe(depth int) (description, error) {
	const (
		infoLen = 304
		// A gVNIC knows only the kinds of driver that Google writes. This is DPDK's.
		userSpaceDriver = 5
		capabilities    = 1<<0 | 1<<3 | 1<<4 // GQI-QPL, DQO-RDA, and misses that are told in the tag
	)
	clear(c.scratch.bytes)
	copy(c.scratch.bytes, fields{userSpaceDriver, 0, 0, 0}.u32(0).u32(0).u32(0).u64(capabilities))
	if err := optional(c.run("checking the driver", opVerifyDriver, fields{}.u64(infoLen).u64(c.scratch.iova))); err != nil {
		return description{}, err
	}
	clear(c.scratch.bytes)
	if err := c.run("describing the device", opDescribeDevice, fields{}.u64(c.scratch.iova).u32(1).u32(pageSize)); err != nil {
		return description{}, err
	}
	return parseDescription(slices.Clone(c.scratch.bytes[:pageSize]), depth)
}

func u16(b []byte, at int) int { return int(be.Uint16(b[at:])) }

// parseDescription reads a page that starts with struct gve_device_descriptor.
func parseDescription(page []byte, depth int) (description, error) {
	d := description{
		format: formatGQI, maxPages: be.Uint64(page), txRing: u16(page, 10), rxRing: u16(page, 12), mtu: u16(page, 16),
		counters: u16(page, 18), txPages: u16(page, 20), mac: packet.MAC(page[24:]),
		rssKey: len(packet.DefaultRSSKey()), rssTable: kit.UsualRSSTable, // as DPDK assumes
	}
	options, err := parseOptions(page)
	if err != nil {
		return d, err
	}
	chosen := options[optionGQIQPL]
	if len(options[optionDQORDA]) >= 8 {
		d.format, chosen = formatDQO, options[optionDQORDA]
	} else if chosen == nil && options[optionDQOQPL] != nil {
		return d, errors.New("the device offers only the DQO-QPL format, which this driver lacks: leave it to Linux, and use net_af_xdp")
	}
	// An option counts only if the format's own option lists it.
	offered := func(option int, feature uint32, length int) []byte {
		if len(chosen) < 4 || be.Uint32(chosen)&feature == 0 || len(options[option]) < length {
			return nil
		}
		return options[option]
	}
	if o := offered(optionJumbo, featureJumbo, 8); o != nil {
		d.mtu = u16(o, 4)
	}
	if o := offered(optionRSS, featureRSS, 8); o != nil {
		d.rssKey, d.rssTable = u16(o, 4), u16(o, 6)
	}
	if o := offered(optionRingSizes, featureRingSizes, 8); o != nil {
		leastRx, leastTx := 512, 256
		if len(o) >= 12 && u16(o, 8) != 0 && u16(o, 10) != 0 {
			leastRx, leastTx = u16(o, 8), u16(o, 10)
		}
		if d.format == formatGQI {
			depth = min(depth, maxGQIRing)
		}
		d.rxRing, d.txRing = min(max(depth, leastRx, minRing), u16(o, 4)), min(max(depth, leastTx, minRing), u16(o, 6))
	}
	d.mtu = min(d.mtu, maxMTU)
	return d, d.check()
}

// parseOptions returns the options by id, without those that require a feature of the driver.
func parseOptions(page []byte) (map[int][]byte, error) {
	const headerLen = 8
	options, rest := map[int][]byte{}, page[descriptorLen:min(max(u16(page, 32), descriptorLen), len(page))]
	for range u16(page, 30) {
		if len(rest) < headerLen || len(rest) < headerLen+u16(rest, 2) {
			return nil, errors.New("the device's options run past the end of its description")
		}
		end := headerLen + u16(rest, 2)
		if be.Uint32(rest[4:]) == 0 {
			options[u16(rest, 0)] = rest[headerLen:end]
		}
		rest = rest[end:]
	}
	return options, nil
}

func (d *description) check() error {
	usable := func(ring int) bool { return ring >= minRing && ring <= maxListPages && bits.OnesCount(uint(ring)) == 1 }
	switch {
	case !usable(d.rxRing) || !usable(d.txRing):
		return fmt.Errorf("the device wants rings of %d and %d, not powers of two from %d to %d", d.rxRing, d.txRing, minRing, maxListPages)
	case d.mtu < minMTU:
		return fmt.Errorf("the device reports an MTU of %d", d.mtu)
	case d.format == formatGQI && (d.txPages*pageSize < 2*maxMTU || d.txPages > maxListPages):
		return fmt.Errorf("the device wants %d pages for each transmit queue, which is too few or too many", d.txPages)
	}
	return nil
}
