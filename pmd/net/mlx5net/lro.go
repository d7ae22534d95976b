package mlx5net

import (
	"math"
	"net/netip"
	"time"

	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const tcpChecksumAt = 16

func (d *device) describeLRO(tirc []byte) {
	var timeout uint32
	for _, period := range prm.Array[prm.BE32](prm.EthCapLROPeriods.In(d.adapter.Caps().Page(prm.CapTypeEthernet))) {
		if timeout = max(timeout, period.Get()); time.Duration(timeout)*time.Microsecond >= d.options.LROTimeout {
			break
		}
	}
	prm.TircLRO.Set(tirc, prm.LROIPv4|prm.LROIPv6)
	prm.TircLROTimeout.Set(tirc, min(timeout, math.MaxUint16))
	// The size may leave out the headers before TCP's, so they get one unit.
	prm.TircLROMaxSize.Set(tirc, uint32(min(d.limits.rows.bytes(), prm.StrideLengthMask)/prm.LROSizeUnit-1))
}

// mergedPacket is the layout of TCP segments that the adapter has made into one.
type mergedPacket struct{ transport, headers, segmentSize int }

// mend gives a merged packet, which has the headers of its first segment, those of the
// whole, with an unfinished checksum. It reports false if the packet is not TCP or not sound.
func (m *mergedPacket) mend(frame []byte, c *prm.CQE) bool {
	const sound = prm.CQEL3OK | prm.CQEL4OK
	var source, destination netip.Addr
	var tcp packet.TCP
	kind, network := packet.Ethernet(frame).Network()
	switch v4, v6 := packet.IPv4(network), packet.IPv6(network); {
	case kind == packet.EtherTypeIPv4 && v4.Valid() && v4.Protocol() == packet.ProtocolTCP:
		v4.SetTotalLen(uint16(len(v4)))
		v4.SetTTL(c.LROMinTTL)
		v4.FillChecksum()
		source, destination, tcp = v4.Source(), v4.Destination(), v4.Payload()
	case kind == packet.EtherTypeIPv6 && v6.Valid() && v6.NextHeader() == packet.ProtocolTCP:
		v6.SetPayloadLen(uint16(len(v6) - packet.IPv6Len))
		v6.SetHopLimit(c.LROMinTTL)
		source, destination, tcp = v6.Source(), v6.Destination(), v6.Payload()
	}
	payload := len(tcp.Payload())
	if !tcp.Valid() || payload < c.Merged() || c.Checks&sound != sound {
		return false
	}
	if c.LROFlags&prm.CQELROPush != 0 {
		tcp.SetFlags(tcp.Flags() | packet.TCPPsh)
	}
	if types := c.HeaderTypes & transportType; types == prm.CQEBareACK || types == prm.CQEDataACK {
		tcp.SetFlags(tcp.Flags() | packet.TCPAck)
		tcp.SetAck(c.LROAck.Get())
		tcp.SetWindow(c.LROWindow.Get())
	}
	tcp.SetChecksum(packet.PseudoHeaderSum(source, destination, packet.ProtocolTCP, len(tcp)))
	// The adapter tells only how many segments there were. Their mean size is exact if
	// they were equal, and never more than the longest.
	*m = mergedPacket{len(frame) - len(tcp), len(frame) - payload, (payload + c.Merged() - 1) / c.Merged()}
	return true
}
