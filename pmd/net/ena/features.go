package ena

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"runtime"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
)

// Bits of struct ena_admin_feature_offload_desc.
const (
	canSumIPv4, canSumIPv6           = 1 << 1, 1 << 3 // TCP and UDP, given the pseudo-header's sum
	canCutIPv4, canCutIPv6, canCutCE = 1 << 5, 1 << 6, 1 << 7
	canHash                          = 1 << 3 // in the word for receiving
)

const (
	// maxDescriptors is the most that DPDK gives one packet.
	maxDescriptors = 17
	// An LLQ entry has room for two descriptors, and then the start of the frame.
	narrowEntry, wideEntry, pushedAt = 128, 256, 2 * descLen
	memoryBAR                        = 2 // holds the LLQ
)

// abilities are what a device says of itself.
type abilities struct {
	mac                          packet.MAC
	maxMTU, queues               int
	rxDepth, txDepth             int
	rxDescriptors, txDescriptors int // for one packet
	offloads                     uint32
	hashes, allowances           bool
	events                       uint32 // the groups that it can send
	hints                        message

	// entryLen is that of the LLQ, or 0 if descriptors are in host memory.
	entryLen int
	// burst is how many entries may come between two doorbells.
	burst int
	// alwaysMeta says that every packet needs a metadata descriptor.
	alwaysMeta bool
}

// sendLimits are those of transmit submission queues, in host memory or in the LLQ.
type sendLimits struct{ queues, depth int }

func (c abilities) limit(limits *ethdev.Limits) {
	limits.MaxQueues, limits.MinDepth, limits.MaxDepth = c.queues, minDepth, c.rxDepth
}

// connect follows ena_device_init, on a device that has just been reset.
func (a *admin) connect(llq LLQ) (c abilities, err error) {
	a.startRings()
	if err := optional(a.introduce()); err != nil {
		return c, err
	}
	attributes, err := a.get(featureAttributes, 0)
	if err != nil {
		return c, err
	}
	a.features = attributes.u32(8)
	c.allowances, c.mac, c.maxMTU = attributes.u32(12)&1 != 0, packet.MAC(attributes[24:]), attributes.count(32)
	sends, queuesErr := a.readQueues(&c)
	events, eventsErr := a.get(featureEvents, 0)
	offloads, offloadsErr := a.get(featureOffloads, 0)
	c.events, c.offloads, c.hashes = events.u32(0), offloads.u32(0), offloads.u32(4)&canHash != 0
	c.hints, err = a.get(featureHints, 0)
	if err := cmp.Or(queuesErr, eventsErr, offloadsErr, optional(err), a.chooseLLQ(&c, &sends, llq)); err != nil {
		return c, err
	}
	c.queues, c.txDepth = min(c.queues, sends.queues), min(c.txDepth, sends.depth)
	if c.queues < 1 || min(c.rxDepth, c.txDepth) < minDepth || c.rxDescriptors < 1 || c.txDescriptors < 2 || c.maxMTU < defaultMTU {
		return c, fmt.Errorf("the device's limits are unusable: %d queues of %d and %d entries, %d and %d descriptors a packet, and an MTU of %d",
			c.queues, c.rxDepth, c.txDepth, c.rxDescriptors, c.txDescriptors, c.maxMTU)
	}
	c.rxDepth, c.txDepth = 1<<(bits.Len(uint(c.rxDepth))-1), 1<<(bits.Len(uint(c.txDepth))-1)
	return c, nil
}

// introduce fills in struct ena_admin_host_info, by which a device decides what to offer.
// There is no number for gopmd, so it says DPDK, and the version of Linux's driver, 2.1.0.
func (a *admin) introduce() error {
	const dpdk, version, specification, rxOffset, rssKey = 3, 0x0102, 0x0200, 1 << 1, 1 << 4
	info, address := a.memory.Area(pageHost, 0)
	copy(info, append(words(dpdk), "gopmd"...))
	copy(info[172:], words(version, 0, 0, specification, uint32(runtime.NumCPU()), rxOffset|rssKey))
	return a.set(featureHost, nil, le.AppendUint64(nil, address))
}

// readQueues reads struct ena_admin_queue_ext_feature_desc, or the older ena_admin_queue_feature_desc.
func (a *admin) readQueues(c *abilities) (sendLimits, error) {
	m, err := a.get(featureQueues, 1)
	inHost := sendLimits{m.count(4), m.count(20)}
	c.queues = min(m.count(8), m.count(12), m.count(16))
	c.txDepth, c.rxDepth = m.count(24), min(m.count(28), m.count(32))
	c.txDescriptors, c.rxDescriptors = m.u16(40), m.u16(42)
	if errors.Is(err, errors.ErrUnsupported) {
		m, err = a.get(featureOldQueues, 0)
		c.queues, c.rxDepth = min(m.count(0), m.count(8)), min(m.count(4), m.count(12))
		c.txDepth, c.txDescriptors, c.rxDescriptors = m.count(12), m.u16(28), m.u16(30)
		inHost = sendLimits{m.count(0), m.count(4)}
	}
	c.txDescriptors, c.rxDescriptors, c.burst = min(c.txDescriptors, maxDescriptors), min(c.rxDescriptors, maxDescriptors), c.txDepth
	return inHost, err
}

// chooseLLQ follows ena_com_config_llq_info, for the one layout that Linux and DPDK prefer.
func (a *admin) chooseLLQ(c *abilities, sends *sendLimits, llq LLQ) error {
	const inlineHeader, narrow, wide, twoBeforeHeader, packed, noMetaCaching, limitBurst = 1, 1, 4, 2, 2, 1, 2
	if llq == LLQOff {
		return nil
	}
	m, err := a.get(featureLLQ, 1) // struct ena_admin_feature_llq_desc
	if optional(err) != nil {
		return err
	}
	size, entryLen, depth := narrow, narrowEntry, m.count(4)
	if llq == LLQWide || llq == LLQRecommended && m.u16(12)&wide != 0 && (m[25] == wide || m.u16(12)&narrow == 0) {
		size, entryLen, depth = wide, wideEntry, cmp.Or(m.u16(26), depth/2)
	}
	_, noMemory := a.function.BAR(memoryBAR) // a device may advertise an LLQ without it
	if noMemory != nil || m.count(0) == 0 || m.u16(8)&inlineHeader == 0 || m.u16(12)&size == 0 || m.u16(16)&twoBeforeHeader == 0 || m.u16(20)&packed == 0 {
		if llq != LLQRecommended {
			return errors.Join(errors.New("the device has no LLQ of that size: remove llq_policy"), noMemory)
		}
		return nil
	}
	c.entryLen, *sends, c.alwaysMeta = entryLen, sendLimits{m.count(0), depth}, m.u16(28)&noMetaCaching != 0
	if m.u16(28)&limitBurst != 0 {
		c.burst = cmp.Or(m.u16(30)/entryLen, c.burst)
	}
	return a.set(featureLLQ, nil, words(0, 0, inlineHeader<<16, uint32(size)<<16, twoBeforeHeader<<16, packed<<16, 0, noMetaCaching|limitBurst))
}
