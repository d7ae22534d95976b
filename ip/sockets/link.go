//go:build amd64 || arm64

package sockets

import (
	"fmt"
	"math"
	"net/netip"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv6"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
)

// nic is gVisor's only interface. It carries bare IP packets, as the host routes them.
const nic = 1

func (s *Stack) startTCP() error {
	s.link.stack = s
	s.link.readMTU()
	s.tcp = stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, ipv6.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol},
	})
	if err := s.tcp.CreateNIC(nic, &s.link); err != nil {
		s.tcp.Destroy()
		return fmt.Errorf("sockets: starting TCP: %w", errnoOf(err))
	}
	s.tcp.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: nic}, {Destination: header.IPv6EmptySubnet, NIC: nic}})
	return nil
}

// adopt tells TCP of one of the host's addresses. Doing so at first use follows host.Host.Configure.
func (s *Stack) adopt(own netip.Addr) {
	if _, known := s.adopted.Load(own); !known {
		address := tcpip.ProtocolAddress{Protocol: protocolOf(own), AddressWithPrefix: tcpip.AddrFromSlice(own.AsSlice()).WithPrefix()}
		_ = s.tcp.AddProtocolAddress(nic, address, stack.AddressProperties{}) // another caller was first, or the stack has ended
		s.adopted.Store(own, nil)
	}
}

func protocolOf(a netip.Addr) tcpip.NetworkProtocolNumber {
	if a.Is4() {
		return ipv4.ProtocolNumber
	}
	return ipv6.ProtocolNumber
}

// link is gVisor's view of the lanes.
type link struct {
	stack      *Stack
	dispatcher stack.NetworkDispatcher
	mtu        atomic.Uint32
}

func (k *link) WritePackets(packets stack.PacketBufferList) (int, tcpip.Error) {
	for _, p := range packets.AsSlice() {
		// gVisor's ICMP is left out: the host does that job, within its own rates.
		if p.TransportProtocolNumber == tcp.ProtocolNumber && !k.stack.laneFor(p.Hash).outbox.addSegment(p) {
			k.stack.drops.sendQueue.Add(nil, 1)
		}
	}
	return packets.Len(), nil
}

// readMTU takes the longest of any port. Segments are cut to fit their own path as they leave.
func (k *link) readMTU() {
	mtu := 0
	for _, port := range k.stack.host.Ports() {
		mtu = max(mtu, port.Info().MTU)
	}
	k.mtu.Store(uint32(min(mtu, math.MaxUint16)))
}

// Attach keeps the dispatcher when TCP ends, as workers may be using it. It then drops packets.
func (k *link) Attach(d stack.NetworkDispatcher) {
	if d != nil {
		k.dispatcher = d
	}
}

func (*link) Capabilities() stack.LinkEndpointCapabilities {
	return stack.CapabilityRXChecksumOffload | stack.CapabilityTXChecksumOffload
}

func (k *link) MTU() uint32                           { return k.mtu.Load() }
func (k *link) IsAttached() bool                      { return k.dispatcher != nil }
func (*link) GSOMaxSize() uint32                      { return math.MaxUint16 - header.IPv6MinimumSize }
func (*link) SupportedGSO() stack.SupportedGSO        { return stack.HostGSOSupported }
func (*link) ARPHardwareType() header.ARPHardwareType { return header.ARPHardwareNone }
func (*link) MaxHeaderLength() uint16                 { return 0 }
func (*link) LinkAddress() tcpip.LinkAddress          { return "" }
func (*link) ParseHeader(*stack.PacketBuffer) bool    { return true }
func (*link) AddHeader(*stack.PacketBuffer)           {}
func (*link) SetLinkAddress(tcpip.LinkAddress)        {}
func (*link) SetMTU(uint32)                           {}
func (*link) SetOnCloseAction(func())                 {}
func (*link) Wait()                                   {}
func (*link) Close()                                  {}
