package mlx5net

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"os"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// These are DPDK's too.
const (
	maxRequestSegments  = 60
	maxScatter          = 32
	maxTableSize        = 512
	maxTSOHeader        = 192
	defaultInlineMax    = 290
	defaultInlineShared = 268
	defaultInlineQueues = 8

	defaultMultiPacketQueues = 12
)

const (
	// headerSegments are a request's control and Ethernet segments.
	headerSegments = 2
	// minRequestSegments holds the longest TSO header and some pointers.
	minRequestSegments = 16
	maxSendBlocks      = 1 << 15
	// l2Inline is a tagged Ethernet header.
	l2Inline = packet.EthernetLen + packet.VLANLen
)

// limits is what the adapter's capabilities and the options allow.
type limits struct {
	descriptors int // buffers in a receive ring, and packets in a send ring
	maxDepth    int
	scatter     int // the most buffers for a received frame
	tableSize   int
	sendBlocks  int
	segments    int // in a send request
	plainBurst  int // packets that a multi-packet request points at; 0 if it copies them

	checksum, insertVLAN, multiPacket  bool
	tsoPayload                         int
	inlineMode                         uint32
	inlineMin, inlineMax, inlineShared int
	inlineShort                        int // takes the place of inlineShared in a short burst
	tunnels                            tunnels

	compress bool
	rows     rowShape // zero without multi-packet receive
}

// needs has a second receive ring, which a change of MTU fills before the first is emptied.
func needs(_ *eal.DeviceArgs, config ethdev.Config) ethdev.Needs {
	return ethdev.Needs{RingBuffers: 3 * descriptors(config)}
}

func readLimits(rt *eal.Runtime, args *eal.DeviceArgs, limits *ethdev.Limits) error {
	adapter, err := mlx5.Open(rt, args.Name(), mlx5.ClassNone)
	if err != nil {
		return err
	}
	l, err := findLimits(adapter, Options{}, ethdev.Config{Depth: minDescriptors})
	// Each transmit queue takes a page of doorbells. Most are left to firmware and other classes.
	size := prm.UARSize
	if adapter.SharesPort() { // the kernel gives out its own pages
		size = os.Getpagesize()
	}
	pages := (1 << 20 / size) << min(prm.CapUARSize.Get(adapter.Caps().Page(prm.CapTypeGeneral)), 10)
	limits.MaxQueues, limits.MinDepth, limits.MaxDepth = min(l.tableSize, pages/4), minDescriptors, l.maxDepth
	return errors.Join(err, adapter.Close())
}

func findLimits(adapter *mlx5.Device, o Options, config ethdev.Config) (l limits, err error) {
	caps := adapter.Caps()
	general, eth := caps.Page(prm.CapTypeGeneral), caps.Page(prm.CapTypeEthernet)
	l = limits{
		descriptors: descriptors(config),
		tableSize:   min(maxTableSize, 1<<prm.EthCapRSSTable.Get(eth), 1<<prm.CapLogMaxRQTSize.Get(general)),
		segments:    min(maxRequestSegments, int(prm.CapMaxWQESizeSQ.Get(general))/prm.SegmentSize),
		checksum:    prm.EthCapChecksum.Get(eth),
		insertVLAN:  prm.EthCapWQEVLANInsert.Get(eth),
	}
	scatter := min(maxScatter, l.descriptors/4, int(prm.CapMaxWQESizeRQ.Get(general))/prm.SegmentSize)
	l.maxDepth = int(min(caps.General.MaxWQEntries, caps.General.MaxCQEntries, maxSendBlocks))
	switch {
	case !caps.General.Ethernet:
		return l, errors.New("its port is InfiniBand: set LINK_TYPE to ETH with mstconfig")
	case !prm.CapEthNetOffloads.Get(general) || scatter < 1 || l.segments < minRequestSegments:
		return l, errors.New("its firmware offers no Ethernet queues")
	case l.descriptors > l.maxDepth:
		return l, fmt.Errorf("%d descriptors: this adapter allows %d", l.descriptors, l.maxDepth)
	case config.RxQueues > l.tableSize:
		return l, fmt.Errorf("%d receive queues: this adapter spreads packets over at most %d", config.RxQueues, l.tableSize)
	case o.StripVLAN && !prm.EthCapVLAN.Get(eth):
		return l, errors.New("this adapter cannot strip VLAN tags: drop vlan_strip")
	}
	l.scatter = 1 << (bits.Len(uint(scatter)) - 1)
	if log := prm.EthCapMaxLSO.Get(eth); log > 0 && l.checksum {
		l.tsoPayload = 1 << min(log, 30)
	}
	l.tunnels, l.compress = findTunnels(eth), prm.CapCompression.Get(general) && !o.NoCompression && !o.LRO
	if o.LRO && !prm.EthCapLRO.Get(eth) {
		return l, fmt.Errorf("LRO is an %w on this adapter: drop lro", errors.ErrUnsupported)
	}
	if o.LRO || o.MultiPacketReceive && config.RxQueues >= cmp.Or(o.MultiPacketQueues, defaultMultiPacketQueues) {
		if l.rows, err = chooseRows(general, o, l.descriptors, l.maxDepth); err != nil {
			return l, err
		}
	}
	if l.inlineMode, err = inlineMode(adapter); err != nil {
		return l, err
	}
	l.chooseInlining(o, config.TxQueues)
	l.multiPacket = prm.EthCapEnhancedMultiPktSendWQE.Get(eth) && !o.NoMultiPacket && l.inlineMin == 0
	if l.multiPacket && l.inlineShared == 0 {
		l.plainBurst = l.segments - headerSegments
		if o.InlineMultiPacket >= 0 {
			l.inlineShort = 2*prm.BlockSize - countLen
		}
	}
	if l.sendBlocks = l.descriptors; l.inlineMax+l.inlineShared > 0 {
		l.sendBlocks = min(4*l.descriptors, l.maxDepth)
	}
	return l, nil
}

// inlineMode returns which headers the adapter must find in a request itself.
func inlineMode(adapter *mlx5.Device) (uint32, error) {
	switch prm.EthCapWQEInlineMode.Get(adapter.Caps().Page(prm.CapTypeEthernet)) {
	case prm.CapInlineNotRequired:
		return prm.InlineNone, nil
	case prm.CapInlineByVport:
		out := prm.QueryVportOut.New()
		err := adapter.Exec(prm.In.Command(prm.OpQueryNICVportContext, 0), out)
		return prm.VportMinInline.Get(prm.QueryVportContext.In(out)), err
	}
	return prm.InlineL2, nil
}

func (l *limits) chooseInlining(o Options, queues int) {
	switch l.inlineMode {
	case prm.InlineNone:
	case prm.InlineL2:
		l.inlineMin = l2Inline
	case prm.InlineIP:
		l.inlineMin = l2Inline + packet.IPv6Len
	default: // transport or inner headers
		l.inlineMin = maxTSOHeader
	}
	// Leave room for a tag and a pointer.
	room := (l.segments - headerSegments - 2) * prm.SegmentSize
	if o.InlineMin > 0 {
		l.inlineMin = min(max(l.inlineMin, o.InlineMin, l2Inline), room)
	}
	if queues >= cmp.Or(o.InlineQueues, defaultInlineQueues) {
		l.inlineMax = min(max(cmp.Or(o.InlineMax, defaultInlineMax), 0), room)
		l.inlineShared = min(max(cmp.Or(o.InlineMultiPacket, defaultInlineShared), 0), room)
	}
}
