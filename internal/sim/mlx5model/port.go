package mlx5model

import (
	"slices"

	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const (
	// The port's MTU counts the Ethernet header, any tags and the FCS.
	minMTU, defaultMTU, maxMTU = 64, 1522, 10000
	logMaxAddresses            = 7
	// linkMode is the bit of prm.PTYSOper for 100GBASE-CR4.
	linkMode = 1 << 20
)

// port is the physical port and the function's vport, which sees all its traffic.
type port struct {
	mtu       uint32
	shutDown  bool
	vport     []byte
	addresses map[uint32][]byte // by list type
	l2        map[uint32]packet.MAC
	roce      rocePort

	received, sent traffic
	sendErrors     counter
	tooLong        uint64
}

type counter struct{ packets, bytes uint64 }

func (c *counter) add(frame []byte) {
	c.packets++
	c.bytes += uint64(len(frame) + fcsSize)
}

type traffic struct{ unicast, multicast, broadcast counter }

func (t *traffic) count(frame []byte) {
	switch to := packet.MAC(frame); {
	case to == packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}:
		t.broadcast.add(frame)
	case to.IsMulticast():
		t.multicast.add(frame)
	default:
		t.unicast.add(frame)
	}
}

func (t *traffic) total() counter {
	return counter{t.unicast.packets + t.multicast.packets + t.broadcast.packets, t.unicast.bytes + t.multicast.bytes + t.broadcast.bytes}
}

func newPort(mac packet.MAC) port {
	p := port{mtu: defaultMTU, vport: prm.Vport.New(), addresses: map[uint32][]byte{}, l2: map[uint32]packet.MAC{}}
	copy(prm.VportAddress.In(p.vport)[prm.MACOffset:], mac[:])
	prm.VportMTU.Set(p.vport, defaultMTU)
	guid := be.Uint64(slices.Concat(mac[:3], []byte{0xff, 0xfe}, mac[3:]))
	for _, f := range []prm.Field64{prm.VportSystemGUID, prm.VportNodeGUID, prm.VportPortGUID} {
		f.Set(p.vport, guid)
	}
	return p
}

func init() {
	addCommands(map[prm.Opcode]command{
		prm.OpAccessReg:             {run: (*call).accessRegister, from: enabled},
		prm.OpQueryHCAVportPkey:     {run: (*call).queryPartitionKey},
		prm.OpQueryVportState:       {run: (*call).queryVportState},
		prm.OpQueryNICVportContext:  {run: (*call).queryVport},
		prm.OpModifyNICVportContext: {run: (*call).modifyVport, in: prm.ModifyVportIn.Size},
		prm.OpQueryVportCounter:     {run: (*call).queryVportCounters, in: prm.VportCounterIn.Size},
	})
}

// register is an entry of ACCESS_REG's table. Its function finds the driver's
// bytes in data, and leaves the answer there.
type register struct {
	size   int
	ofPort bool // it starts with the port's number
	access func(c *call, data []byte, write bool)
}

var registers = map[uint32]register{
	prm.RegHostEndianness:  {4, false, func(*call, []byte, bool) {}},
	prm.RegNodeDescription: {64, false, func(_ *call, data []byte, _ bool) { copy(data, "ConnectX model") }},
	prm.RegPMTU:            {prm.PMTU.Size, true, (*call).accessMTU},
	prm.RegPAOS:            {prm.PAOS.Size, true, (*call).accessPortState},
	prm.RegPTYS:            {prm.PTYS.Size, true, (*call).accessSpeed},
	prm.RegFlowControl:     {32, true, (*call).accessFlowControl},
	prm.RegPortCounters:    {prm.PortCounters.Size, true, (*call).accessPortCounters},
}

func (c *call) accessRegister() {
	id := prm.AccessRegID.Get(c.in)
	r, known := registers[id]
	require(known, "there is no register %#x", id)
	data := prm.AccessRegData.In(c.out)
	copy(data, list(prm.AccessRegData.In(c.in), 1, r.size))
	require(!r.ofPort || prm.PMTULocalPort.Get(data) == 1, "local_port must be 1")
	r.access(c, data, c.opMod() == prm.RegWrite)
}

func (c *call) accessMTU(data []byte, write bool) {
	if mtu := prm.PMTUAdmin.Get(data); write {
		require(mtu >= minMTU && mtu <= maxMTU, "MTU %d is not from %d to %d", mtu, minMTU, maxMTU)
		c.port.mtu = mtu
	}
	setFields(data, map[prm.Field]uint32{prm.PMTUMax: maxMTU, prm.PMTUAdmin: c.port.mtu, prm.PMTUOper: c.port.mtu})
}

func (c *call) accessPortState(data []byte, write bool) {
	if write && prm.PAOSSetAdmin.Get(data) {
		c.changeLink(func() { c.port.shutDown = prm.PAOSAdmin.Get(data) == prm.PortDown })
	}
	states := map[bool]uint32{true: prm.PortUp, false: prm.PortDown}
	setFields(data, map[prm.Field]uint32{prm.PAOSAdmin: states[!c.port.shutDown], prm.PAOSOper: states[c.linkUp()]})
}

func (c *call) accessSpeed(data []byte, write bool) {
	require(prm.PTYSProtoMask.Get(data) == prm.ProtoEthernet, "the port is Ethernet")
	require(!write || prm.PTYSAdmin.Get(data)&linkMode != 0, "the port has one link mode")
	setFields(data, map[prm.Field]uint32{prm.PTYSCapability: linkMode, prm.PTYSAdmin: linkMode, prm.PTYSOper: 0})
	if c.linkUp() {
		prm.PTYSOper.Set(data, linkMode)
	}
}

// accessFlowControl reports that pause frames are off, as they always are.
func (*call) accessFlowControl(data []byte, _ bool) { clear(data[4:]) }

// accessPortCounters fills in the IEEE 802.3 group. The other groups count
// errors that the model's wire does not have.
func (c *call) accessPortCounters(data []byte, _ bool) {
	set := prm.PortCountersSet.In(data)
	if clear(set); prm.PortCountersGroup.Get(data) != 0 {
		return
	}
	sent, received := c.port.sent.total(), c.port.received.total()
	for high, n := range map[prm.Field]uint64{
		prm.IEEEFramesSent: sent.packets, prm.IEEEOctetsSent: sent.bytes, prm.IEEEFramesTooLong: c.port.tooLong,
		prm.IEEEFramesReceived: received.packets, prm.IEEEOctetsReceived: received.bytes,
	} {
		be.PutUint64(set[high.Offset():], n)
	}
}

func (c *call) queryVportState() {
	prm.VportStateAdmin.Set(c.out, prm.PortUp)
	if c.linkUp() {
		prm.VportStateOper.Set(c.out, prm.PortUp)
	}
}

// queryPartitionKey gives Ethernet's only key, which is the default one.
func (c *call) queryPartitionKey() { be.PutUint32(c.out[prm.Out.Size:], 0xffff) }

func (c *call) queryVport() {
	context, listType := c.out[prm.QueryVportContext.Offset:], prm.QueryVportListType.Get(c.in)
	copy(context, c.vport().vport)
	prm.VportListType.Set(context, listType)
	prm.VportListSize.Set(context, uint32(copy(prm.VportList.In(context), c.vport().addresses[listType])/8))
}

func (c *call) modifyVport() {
	given, vport := c.in[prm.ModifyVportContext.Offset:], c.vport().vport
	if prm.ModifyVportList.Get(c.in) {
		const listVLANs = 2 // whose entries Linux gives half the room
		listType, n, size := prm.VportListType.Get(given), prm.VportListSize.Get(given), 8
		if listType == listVLANs {
			size = 4
		}
		require(listType <= listVLANs && n <= 1<<logMaxAddresses, "list %d cannot have %d entries", listType, n)
		c.vport().addresses[listType] = slices.Clone(list(prm.VportList.In(given), uint64(n), size))
	}
	if prm.ModifyVportAddress.Get(c.in) {
		copy(prm.VportAddress.In(vport), prm.VportAddress.In(given))
	}
	for selected, fields := range map[prm.Flag][]prm.Field{
		prm.ModifyVportMTU:     {prm.VportMTU},
		prm.ModifyVportRoCE:    {prm.VportRoCE.Field()},
		prm.ModifyVportPromisc: {prm.VportPromiscUC.Field(), prm.VportPromiscMC.Field(), prm.VportPromiscAll.Field()},
	} {
		if selected.Get(c.in) {
			copyFields(vport, given, fields...)
		}
	}
}

func (c *call) queryVportCounters() {
	p := c.vport()
	for at, n := range map[prm.Part]counter{
		prm.VportSendErrors:        p.sendErrors,
		prm.VportReceivedUnicast:   p.received.unicast,
		prm.VportReceivedMulticast: p.received.multicast,
		prm.VportReceivedBroadcast: p.received.broadcast,
		prm.VportSentUnicast:       p.sent.unicast,
		prm.VportSentMulticast:     p.sent.multicast,
		prm.VportSentBroadcast:     p.sent.broadcast,
	} {
		be.PutUint64(at.In(c.out), n.packets)
		be.PutUint64(at.In(c.out)[8:], n.bytes)
	}
	if prm.VportCounterClear.Get(c.in) {
		p.received, p.sent, p.sendErrors = traffic{}, traffic{}, counter{}
	}
}
