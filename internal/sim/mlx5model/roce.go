package mlx5model

import (
	"net/netip"
	"time"

	"github.com/gopmd/gopmd/internal/sim/roce"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const (
	// minSourcePort is the least UDP source port of RoCEv2.
	minSourcePort   = 0xc000
	sourceAddresses = 16
)

// rocePort is the transport of the queue pairs that are not forced to loop back.
// They all use one of its addresses, which must be IPv4.
type rocePort struct {
	sources     [sourceAddresses]roce.Address
	engine      roce.Engine
	connections []*connection
}

func init() {
	addEngine(engine{advertise: advertiseRoCE, poll: (*Model).pollRoCE})
	addCommands(map[prm.Opcode]command{prm.OpSetRoCEAddress: {run: (*call).setRoCEAddress, in: prm.SetRoCEAddressIn.Size}})
}

func advertiseRoCE(m *Model, c Capabilities) {
	if !m.config.RoCE {
		return
	}
	page := c.Page(prm.CapTypeRoCE)
	prm.CapRoCE.Set(c.general(), true)
	setFlags(page, prm.RoCECapLoopbackWhenEnabled, prm.RoCECapOwnSourcePort)
	setFields(page, map[prm.Field]uint32{
		prm.RoCECapVersions: 1 << prm.RoCEv2, prm.RoCECapMinSourcePort: minSourcePort, prm.RoCECapAddresses: sourceAddresses,
		prm.RoCECapIPVersions: 1<<1 | 1<<2, // Linux uses RoCE only if it has both
	})
}

func (c *call) setRoCEAddress() {
	entry := prm.SetRoCEAddressEntry.In(c.in)
	require(prm.CapRoCE.Get(c.caps.general()), "RoCE is not offered")
	p, index := &c.port.roce, prm.SetRoCEAddressIndex.Get(c.in)
	require(index < sourceAddresses, "the table has %d addresses", sourceAddresses)
	var address roce.Address
	if ip := netip.AddrFrom16([16]byte(prm.RoCEAddressIP.In(entry))).Unmap(); !ip.IsUnspecified() {
		require(ip.Is6() == (prm.RoCEAddressIsIPv6.Get(entry) != 0) && prm.RoCEAddressVersion.Get(entry) == prm.RoCEv2, "the address is not of its type, or not for RoCEv2")
		address = roce.Address{MAC: prm.RoCEAddressMAC.Get(entry), IP: ip}
	}
	if p.sources[index] == p.engine.Address {
		p.engine.Address = roce.Address{} // its queue pairs stall
	}
	p.sources[index] = address
}

// takeRoCE reports whether a frame was for the transport. ARP is not: an adapter
// leaves that to its host.
func (m *Model) takeRoCE(frame []byte) bool {
	e := &m.port.roce.engine
	return e.Address.IP.IsValid() && packet.Ethernet(frame).Type() == packet.EtherTypeIPv4 && e.Input(frame)
}

func (m *Model) pollRoCE() bool {
	p := &m.port.roce
	if len(p.connections) == 0 || !p.engine.Address.IP.IsValid() {
		return false
	}
	worked := p.engine.Poll(time.Now(), func(frame []byte) bool {
		m.transmit(frame)
		return true
	})
	for _, c := range p.connections {
		if c.transport.State() == roce.Error {
			c.transport.Flush()
		}
	}
	return worked
}

// route checks the path that INIT2RTR gives, and hands a queue pair that is to use
// the wire to the transport.
func (c *call) route(q *qp, given []byte) {
	path, general := prm.QpcPath.In(given), c.caps.general()
	if !prm.CapRoCE.Get(general) || prm.PathForceLoopback.Get(path) || prm.QpcService.Get(q.context) != prm.ServiceRC {
		return
	}
	const mtu256, mtu4096 = 1, 5
	p, mtu := &c.port.roce, prm.QpcMTU.Get(given)
	peer := roce.Address{MAC: prm.PathRemoteMAC.Get(path), IP: netip.AddrFrom16([16]byte(prm.PathRemoteGID.In(path))).Unmap()}
	require(prm.VportRoCE.Get(c.port.vport), "RoCE is not enabled on the vport")
	index := prm.PathSrcAddrIndex.Get(path)
	require(index < sourceAddresses && p.sources[index].IP.Is4(), "source address %d is not an IPv4 one", index)
	require(len(p.connections) == 0 || p.sources[index] == p.engine.Address, "only one source address at a time is modelled")
	require(peer.IP.Is4() && peer.MAC != packet.MAC{}, "the peer needs an IPv4 address and a MAC address")
	require(prm.PathUDPSport.Get(path) >= minSourcePort, "udp_sport is below %#x", minSourcePort)
	require(prm.PathHopLimit.Get(path) > 0, "hop_limit is 0")
	require(mtu >= mtu256 && mtu <= mtu4096, "mtu %d is reserved", mtu)
	require(!prm.QpcRemoteAtomic.Get(q.context) || prm.QpcAtomicMode.Get(q.context) != 0, "rae is set without an atomic_mode")
	require(q.receive == nil || q.ownsReceiveQueue(), "a shared receive queue cannot take RoCE")
	c.requireAtMost("log_rra_max", prm.QpcLogRraMax.Get(given), prm.CapLogMaxRaResQP)

	p.engine.Address = p.sources[index]
	n := &connection{m: c.Model, q: q}
	n.transport = p.engine.NewQP(q.id, false, n)
	n.transport.Settings = roce.Settings{MTU: 128 << mtu, Peer: peer, PeerQP: prm.QpcRemoteQPN.Get(given)}
	p.connections, c.senders = append(p.connections, n), without(c.senders, q.send)
	q.onState, q.release = n.follow, n.disconnect
}

// follow takes the state and the settings that a command has given the queue pair.
func (c *connection) follow() {
	t, qpc := c.transport, c.q.context
	t.Timeout, t.RNRTimer = uint8(prm.PathAckTimeout.Get(prm.QpcPath.In(qpc))), uint8(prm.QpcMinRNRNak.Get(qpc))
	t.Retries, t.RNRRetries = uint8(prm.QpcRetryCount.Get(qpc)), uint8(prm.QpcRNRRetry.Get(qpc))
	t.MaxFetches, t.Access = 1<<prm.QpcLogSraMax.Get(qpc), 0
	for flag, access := range map[prm.Flag]roce.Access{prm.QpcRemoteRead: roce.RemoteRead, prm.QpcRemoteWrite: roce.RemoteWrite, prm.QpcRemoteAtomic: roce.RemoteAtomic} {
		if flag.Get(qpc) {
			t.Access |= access
		}
	}
	switch state := c.q.state(); {
	case state == prm.QPStateRTR:
		t.StartReceiving(prm.QpcNextRcvPSN.Get(qpc))
	case state == prm.QPStateRTS && t.State() == roce.ReadyToReceive:
		t.StartSending(prm.QpcNextSendPSN.Get(qpc))
	case state == prm.QPStateError:
		t.Flush()
	case state == prm.QPStateReset:
		c.disconnect()
		if c.q.send != nil {
			c.m.watch(c.q.send)
		}
	}
}

func (c *connection) disconnect() {
	p := &c.m.port.roce
	c.transport.Destroy()
	p.connections = without(p.connections, c)
	c.q.onState, c.q.release = nil, nil
}
