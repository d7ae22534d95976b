package virtionet

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/sim"
)

// The BARs are laid out as QEMU's are.
const (
	msixBAR, mainBAR = 1, 4
	windowLen        = 0x1000
	commonAt         = 0
	isrAt            = 0x1000
	configAt         = 0x2000
	notifyAt         = 0x3000
	doorbellStride   = 4

	speedMbps            = 100000
	rssKeyLen, rssMaxLen = 40, 128
)

var le = binary.LittleEndian

// state is what a reset clears.
type state struct {
	status                     virtio.Status
	deviceSelect, driverSelect uint32
	features                   virtio.Features
	configVector               uint16
	selected                   int
	queues                     []queue
	generation                 uint8
	announcedDown              bool

	mac                       packet.MAC
	promiscuous, allMulticast bool
	listed                    []packet.MAC
	vlans                     [4096]bool
	pairs                     int
	rss                       *steering
}

func (m *Model) vectors() int {
	if m.config.NoMSIX {
		return 0
	}
	return 2*m.config.Pairs + 2
}

// Describe implements [sim.Model].
func (m *Model) Describe() sim.Description {
	window := func(kind byte, offset uint32, rest ...byte) sim.Capability {
		whole := make([]byte, virtio.CapLen)
		whole[2], whole[virtio.CapType], whole[virtio.CapBAR] = byte(virtio.CapLen+len(rest)), kind, mainBAR
		le.PutUint32(whole[virtio.CapOffset:], offset)
		le.PutUint32(whole[virtio.CapLength:], windowLen)
		return sim.Capability{ID: pci.CapVendor, Body: append(whole[2:], rest...)}
	}
	return sim.Description{
		ID: pci.ID{Vendor: virtio.PCIVendor, Device: virtio.PCINet}, Subsystem: pci.ID{Vendor: virtio.PCIVendor, Device: 0x1100},
		Class: 0x020000, Revision: 1,
		BARs: [6]sim.BAR{msixBAR: {Size: 2 * windowLen}, mainBAR: {Size: 4 * windowLen, Wide: true}},
		Capabilities: []sim.Capability{
			window(virtio.WindowCommon, commonAt), window(virtio.WindowISR, isrAt), window(virtio.WindowDevice, configAt),
			window(virtio.WindowNotify, notifyAt, doorbellStride, 0, 0, 0),
		},
		MSIX: sim.MSIX{Vectors: m.vectors(), BAR: msixBAR, Pending: windowLen},
	}
}

// Connect implements [sim.Model].
func (m *Model) Connect(bus sim.Bus) { m.bus = bus }

// Reset implements [sim.Model].
func (m *Model) Reset() {
	m.state = state{configVector: virtio.NoVector, mac: m.config.MAC, promiscuous: true, pairs: 1}
	for index := range 2*m.config.Pairs + 1 {
		m.queues = append(m.queues, queue{model: m, index: index, size: m.config.RingSize, vector: virtio.NoVector})
	}
	m.locked(func() { m.arriving = nil })
}

func (m *Model) offered() virtio.Features {
	c, features := m.config, virtio.Version1|virtio.AccessPlatform|virtio.OrderPlatform|virtio.NetMAC|virtio.NetStatus|virtio.NetSpeedDuplex
	for more, withheld := range map[virtio.Features]bool{
		virtio.RingPacked:   c.NoPacked,
		virtio.InOrder:      c.NoInOrder,
		virtio.NetMergeable: c.NoMergeable,
		virtio.NetMTU:       c.MTU == 0,
		virtio.NetRSS:       c.NoRSS || c.NoControl,

		virtio.NetChecksum | virtio.NetGuestChecksum | virtio.NetHostTSO4 | virtio.NetHostTSO6:                             c.NoOffloads,
		virtio.NetControlQueue | virtio.NetControlRx | virtio.NetControlVLAN | virtio.NetControlMAC | virtio.NetMultiQueue: c.NoControl,
	} {
		if !withheld {
			features |= more
		}
	}
	return features
}

// acceptable applies section 5.1.3.1 to the driver's features.
func (m *Model) acceptable() bool {
	f := m.features
	return m.offered().Has(f) && f.Has(virtio.Version1|virtio.AccessPlatform) &&
		(f&(virtio.NetHostTSO4|virtio.NetHostTSO6) == 0 || f.Has(virtio.NetChecksum)) &&
		(f&(virtio.NetControlRx|virtio.NetControlVLAN|virtio.NetControlMAC|virtio.NetMultiQueue|virtio.NetRSS) == 0 || f.Has(virtio.NetControlQueue))
}

// refuse stops the device for a mistake of the driver's.
func (m *Model) refuse(format string, args ...any) {
	m.locked(func() { m.err = cmp.Or(m.err, fmt.Errorf("virtionet: "+format, args...)) })
	m.status |= virtio.StatusNeedsReset
	m.interrupt(m.configVector)
}

func (m *Model) interrupt(vector uint16) {
	if vector != virtio.NoVector {
		m.bus.Interrupt(int(vector))
	}
}

// ReadRegister implements [sim.Model].
func (m *Model) ReadRegister(bar, offset int, p []byte) {
	var image [virtio.CommonLen]byte
	switch at := offset % windowLen; {
	case bar != mainBAR || at >= len(image):
		return
	case offset-at == commonAt && m.fitsRegister(at, p):
		m.commonImage(image[:])
	case offset-at == configAt:
		m.configImage(image[:])
	}
	copy(p, image[offset%windowLen:])
}

// fitsRegister refuses an access that is not as wide as its common register.
func (m *Model) fitsRegister(offset int, p []byte) bool {
	width := 2
	if offset < virtio.CommonConfigVector || offset >= virtio.CommonRingAreas {
		width = 4
	} else if offset == virtio.CommonStatus || offset == virtio.CommonGeneration {
		width = 1
	}
	fits := len(p) == width && offset%width == 0 && offset < virtio.CommonLen
	if !fits {
		m.refuse("an access of %d bytes at %#x of the common registers", len(p), offset)
	}
	return fits
}

func (m *Model) commonImage(image []byte) {
	le.PutUint32(image[virtio.CommonDeviceFeatureSelect:], m.deviceSelect)
	le.PutUint32(image[virtio.CommonDeviceFeature:], uint32(m.offered()>>(32*uint64(m.deviceSelect))))
	le.PutUint32(image[virtio.CommonDriverFeatureSelect:], m.driverSelect)
	le.PutUint32(image[virtio.CommonDriverFeature:], uint32(m.features>>(32*uint64(m.driverSelect))))
	le.PutUint16(image[virtio.CommonConfigVector:], m.configVector)
	le.PutUint16(image[virtio.CommonRings:], uint16(len(m.queues)))
	image[virtio.CommonStatus], image[virtio.CommonGeneration] = byte(m.status), m.generation
	le.PutUint16(image[virtio.CommonRingSelect:], uint16(m.selected))
	if m.selected >= len(m.queues) {
		return
	}
	q := &m.queues[m.selected]
	le.PutUint16(image[virtio.CommonRingSize:], uint16(q.size))
	le.PutUint16(image[virtio.CommonRingVector:], q.vector)
	if q.enabled {
		image[virtio.CommonRingEnable] = 1
	}
	le.PutUint16(image[virtio.CommonRingNotifyOffset:], uint16(q.index))
	copy(image[virtio.CommonRingAreas:], q.areas[:])
}

func (m *Model) configImage(image []byte) {
	copy(image[virtio.NetConfigMAC:], m.mac[:])
	m.locked(func() {
		if !m.unplugged {
			image[virtio.NetConfigStatus] = virtio.NetLinkUp
		}
	})
	le.PutUint16(image[virtio.NetConfigMaxPairs:], uint16(m.config.Pairs))
	le.PutUint16(image[virtio.NetConfigMTU:], uint16(m.config.MTU))
	le.PutUint32(image[virtio.NetConfigSpeed:], speedMbps)
	image[virtio.NetConfigDuplex], image[virtio.NetConfigRSSKeyLen] = 1, rssKeyLen
	le.PutUint16(image[virtio.NetConfigRSSTableLen:], rssMaxLen)
	le.PutUint32(image[virtio.NetConfigHashTypes:], uint32(packet.HashAll))
}

// WriteRegister implements [sim.Model].
func (m *Model) WriteRegister(bar, offset int, p []byte) {
	var wide [8]byte
	copy(wide[:], p)
	value := le.Uint32(wide[:])
	switch {
	case bar != mainBAR:
	case offset >= notifyAt && int(value) < len(m.queues):
		m.queues[value].kicked = true
	case offset >= isrAt:
		m.refuse("a write at %#x, which is read-only", offset)
	case m.fitsRegister(offset, p):
		m.writeCommon(offset, value)
	}
}

func (m *Model) writeCommon(offset int, value uint32) {
	negotiated := m.status&virtio.StatusFeaturesOK != 0
	switch {
	case offset == virtio.CommonDeviceFeatureSelect:
		m.deviceSelect = value
	case offset == virtio.CommonDriverFeatureSelect:
		m.driverSelect = value
	case offset == virtio.CommonDriverFeature && !negotiated:
		shift := 32 * uint64(m.driverSelect)
		m.features = m.features&^(0xffffffff<<shift) | virtio.Features(value)<<shift
	case offset == virtio.CommonConfigVector:
		m.configVector = m.vectorOrNone(value)
	case offset == virtio.CommonStatus:
		m.writeStatus(virtio.Status(value))
	case offset == virtio.CommonRingSelect:
		m.selected = int(value)
	case offset >= virtio.CommonRingSize && negotiated && m.selected < len(m.queues) && !m.queues[m.selected].enabled:
		m.writeQueue(&m.queues[m.selected], offset, value)
	default:
		m.refuse("a write to common register %#x, with status %#x and ring %d selected", offset, uint8(m.status), m.selected)
	}
}

func (m *Model) vectorOrNone(value uint32) uint16 {
	if int(value) >= m.vectors() {
		return virtio.NoVector
	}
	return uint16(value)
}

func (m *Model) writeStatus(status virtio.Status) {
	const started = virtio.StatusAcknowledge | virtio.StatusDriver
	switch {
	case status == 0:
		m.Reset()
	case m.status&^status&^virtio.StatusNeedsReset != 0,
		status&virtio.StatusFeaturesOK != 0 && m.status&started != started,
		status&virtio.StatusDriverOK != 0 && m.status&virtio.StatusFeaturesOK == 0:
		m.refuse("status %#x after %#x", uint8(status), uint8(m.status))
	case !m.acceptable():
		m.status |= status &^ virtio.StatusFeaturesOK
	default:
		m.status |= status
	}
}

func (m *Model) writeQueue(q *queue, offset int, value uint32) {
	switch {
	case offset == virtio.CommonRingSize && int(value) <= m.config.RingSize && virtio.CheckRingSize(int(value), q.isPacked()) == nil:
		q.size = int(value)
	case offset == virtio.CommonRingVector:
		q.vector = m.vectorOrNone(value)
	case offset == virtio.CommonRingEnable && value == 1:
		q.enable()
	case offset >= virtio.CommonRingAreas:
		le.PutUint32(q.areas[offset-virtio.CommonRingAreas:], value)
	default:
		m.refuse("%d written to register %#x of ring %d", value, offset, q.index)
	}
}
