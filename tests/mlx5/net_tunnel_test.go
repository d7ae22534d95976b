package mlx5_test

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// netTunnel describes the headers around a frame.
type netTunnel struct {
	protocol          packet.Protocol
	port              uint16
	header            []byte // after any UDP header; without one, the frame loses its Ethernet header
	ipv6, checksummed bool
}

var (
	vxlan  = netTunnel{protocol: packet.ProtocolUDP, port: prm.VXLANPort, header: []byte{8, 0, 0, 0, 0, 0, 42, 0}}
	geneve = netTunnel{protocol: packet.ProtocolUDP, port: 6081, header: []byte{1, 0, 0x65, 0x58, 0, 0, 42, 0, 1, 2, 3, 0}}
	gre    = netTunnel{protocol: packet.ProtocolGRE, header: []byte{0x20, 0, 0x65, 0x58, 0, 0, 0, 42}}
)

func (n netTunnel) wrap(inner []byte, id int) []byte {
	source, destination := netFlow{ipv6: n.ipv6}.addresses()
	link, length := packet.EthernetFields{Destination: netOwnMAC, Source: wireMAC, Type: packet.EtherTypeIPv4}, 34
	if n.ipv6 {
		link.Type, length = packet.EtherTypeIPv6, 54
	}
	if n.header == nil {
		n.protocol = map[packet.EtherType]packet.Protocol{packet.EtherTypeIPv4: packet.ProtocolIPv4, packet.EtherTypeIPv6: packet.ProtocolIPv6}[packet.Ethernet(inner).Type()]
		inner = inner[packet.EthernetLen:]
	} else if n.port != 0 {
		length += packet.UDPLen
	}
	frame := slices.Concat(make([]byte, length), n.header, inner)
	rest := packet.Ethernet(frame).Encode(link)
	if n.ipv6 {
		rest = packet.IPv6(rest).Encode(packet.IPv6Fields{Source: source, Destination: destination, NextHeader: n.protocol, HopLimit: 64})
	} else {
		rest = packet.IPv4(rest).Encode(packet.IPv4Fields{Source: source, Destination: destination, Protocol: n.protocol, TTL: 64, ID: uint16(id)})
	}
	if n.port != 0 {
		if packet.UDP(rest).Encode(packet.UDPFields{SourcePort: 50000, DestinationPort: n.port}); n.checksummed {
			packet.UDP(rest).FillChecksum(source, destination)
		}
	}
	return frame
}

func (n netTunnel) wrapAll(frames [][]byte) (wrapped [][]byte) {
	for i, frame := range frames {
		wrapped = append(wrapped, n.wrap(frame, i))
	}
	return wrapped
}

// tunnelled returns a packet whose inner checksum is unfinished.
func (r *netRig) tunnelled(n netTunnel, f netFlow, inner []byte) mbuf.Buf {
	_, start, offset := f.build()
	frame, length, protocol := n.wrap(inner, 0), len(inner)-start, packet.ProtocolTCP
	if start = len(frame) - length; f.udp {
		protocol = packet.ProtocolUDP
	}
	source, destination := f.addresses()
	binary.BigEndian.PutUint16(frame[start+offset:], packet.PseudoHeaderSum(source, destination, protocol, length))
	b := r.packet(frame)
	b.SetUnfinishedChecksum(start, offset)
	return b
}

func TestNetTunnels(t *testing.T) {
	summed, overIPv6 := vxlan, geneve
	summed.checksummed, overIPv6.ipv6 = true, true
	lacking := func(flags ...prm.Flag) func(mlx5model.Capabilities) {
		return func(caps mlx5model.Capabilities) {
			for _, flag := range flags {
				flag.Set(caps.Page(prm.CapTypeEthernet), false)
			}
		}
	}
	for name, c := range map[string]struct {
		tunnel               netTunnel
		adjust               func(mlx5model.Capabilities)
		finishes, cuts, told bool // the adapter does, and is told the offsets
	}{
		"VXLAN":          {vxlan, nil, true, true, false},
		"GRE":            {gre, nil, true, true, false},
		"Geneve":         {geneve, nil, true, true, true},
		"GeneveOverIPv6": {overIPv6, nil, true, true, true},
		"IPInIP":         {netTunnel{}, nil, true, true, true},
		"OuterChecksum":  {summed, nil, true, false, false},
		"ConnectX4":      {geneve, likeConnectX4, true, true, true},
		"NoParser":       {vxlan, lacking(prm.EthCapVXLAN), true, true, true},
		"NoOffsetTSO":    {geneve, lacking(prm.EthCapOffsetTSO), true, false, true},
		"NoOffsets":      {geneve, lacking(prm.EthCapOffsets), false, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newNetRig(t, c.adjust).open("", ethdev.Config{})
			for kind := range 8 {
				f := netFlow{ipv6: kind&1 != 0, udp: kind&2 != 0, payload: 301}
				bufs, want := []mbuf.Buf{r.packet(f.frame()), r.tunnelled(c.tunnel, f, f.frame())}, [][]byte{f.frame(), c.tunnel.wrap(f.frame(), 0)}
				if !f.udp {
					large := r.tunnelled(c.tunnel, f, f.stream(4500)[0])
					large.SetSegmentSize(1000)
					bufs, want = append(bufs, large), append(want, c.tunnel.wrapAll(f.stream(1000, 1000, 1000, 1000, 500))...)
				}
				if tag := (mbuf.VLAN{TPID: 0x8100, TCI: 9}); kind&4 != 0 {
					for _, b := range bufs {
						b.SetVLAN(tag)
					}
					for i := range want {
						want[i] = netTagged(want[i], tag)
					}
				}
				r.expectFrames(r.send(bufs...), want...)
			}
			count := func(is bool, n uint64) uint64 { return map[bool]uint64{true: n}[is] }
			if u := r.model.Usage(); u.Tunnelled != count(c.finishes, 28) || u.TunnelCut != count(c.cuts, 20) || u.ByOffsets != count(c.told, 28) {
				t.Errorf("the adapter did %+v", u)
			}
		})
	}
}
