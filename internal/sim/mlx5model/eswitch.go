package mlx5model

import (
	"slices"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// ModifyHeader is the kind of a list of changes to a packet.
const ModifyHeader Kind = "modify header"

const actionModify = 0x40 // of prm.FlowAction

// Switch makes the function the manager of an e-switch. Until a driver gives that a
// forwarding table (FDB), the function is wired straight to the port.
type Switch struct {
	// Metadata lets a driver mark packets with their source, in register C0.
	Metadata bool
	// HostVFs is how many virtual functions the host of a Config.EmbeddedCPU has.
	HostVFs uint32
	// Host gets the frames for the host's function, which is vport 0, and for its virtual
	// functions, which follow. Unless it is nil, what it returns is sent from there.
	Host func(vport uint32, frame []byte) (reply []byte)
}

// eswitch is the part of a function's state that its Switch adds.
type eswitch struct {
	roots   map[tablePlace]*flowTable // but for the function's own
	vports  map[uint32]*port          // likewise
	context []byte                    // the manager's esw_vport_context
	// sending is the queue whose requests are being run.
	sending *object
}

// tablePlace says which packets a table sees.
type tablePlace struct{ kind, vport uint32 }

// source is where a frame entered the e-switch.
type source struct{ vport, queue, regC0 uint32 }

func init() {
	addEngine(engine{advertise: advertiseSwitch})
	ofManager := func(in int, run func(*call)) command {
		return command{in: in, run: func(c *call) {
			require(c.config.Switch != nil, "the function manages no e-switch")
			run(c)
		}}
	}
	addCommands(map[prm.Opcode]command{
		prm.OpQueryESWFunctions:     ofManager(0, (*call).queryHost),
		prm.OpModifyVportState:      ofManager(0, func(*call) {}),
		prm.OpQueryESWVportContext:  ofManager(0, func(c *call) { copy(c.out[prm.Out.Size:], c.eswitch.context) }),
		prm.OpModifyESWVportContext: ofManager(prm.In.Size+4, (*call).modifySwitchVport),
		prm.OpAllocModifyHeader:     ofManager(prm.In.Size+prm.SetAction.Size, (*call).allocModifyHeader),
		prm.OpDeallocModifyHeader:   destroyer(ModifyHeader),
	})
}

func advertiseSwitch(m *Model, c Capabilities) {
	s := m.config.Switch
	if s == nil {
		return
	}
	m.eswitch = eswitch{roots: map[tablePlace]*flowTable{}, vports: map[uint32]*port{}, context: make([]byte, 4)}
	setFlags(c.general(), prm.CapEswitchManager, prm.CapVportGroupManager)
	prm.CapLogMaxL2Table.Set(c.general(), logMaxAddresses)
	tables, page := c.Page(prm.CapTypeSwitchTables), c.Page(prm.CapTypeSwitch)
	for _, properties := range [][]byte{prm.SwitchTablesCapFDB.In(tables), prm.SwitchTablesCapIngress.In(tables)} {
		setFlags(properties, prm.FlowPropSupported, prm.FlowPropModifyRoot, prm.FlowPropModifyEntry, prm.FlowPropMissTable, prm.FlowPropModifyTable)
		setFields(properties, map[prm.Field]uint32{prm.FlowPropLogMaxSize: logMaxFlowTableSize, prm.FlowPropMaxLevel: maxFlowLevel})
	}
	if s.Metadata { // which only later firmware has, like the manager's number
		setFlags(page, prm.SwitchCapUplinkACL, prm.SwitchCapManagerKnown)
		prm.SwitchCapManager.Set(page, m.manager())
		prm.SwitchTablesCapRegisters.Set(tables, 1)
		prm.FlowPropMaxChanges.Set(prm.SwitchTablesCapIngress.In(tables), 1)
	}
}

// manager returns the function's own vport.
func (m *Model) manager() uint32 {
	if m.config.EmbeddedCPU {
		return prm.VportEmbeddedCPU
	}
	return 0
}

// namedVport returns the vport of a command that may be on another's.
func (c *call) namedVport() uint32 {
	if c.config.Switch != nil && prm.OtherVport.Get(c.in) {
		return prm.VportNumber.Get(c.in)
	}
	return c.manager()
}

// vport returns the settings of the command's vport.
func (c *call) vport() *port {
	n := c.namedVport()
	if n == c.manager() {
		return &c.port
	}
	if c.eswitch.vports[n] == nil {
		c.eswitch.vports[n] = new(newPort([6]byte{}))
	}
	return c.eswitch.vports[n]
}

// forHost is whether an ENABLE_HCA or DISABLE_HCA from the Arm cores is for the host's function.
func (c *call) forHost() bool {
	return c.config.EmbeddedCPU && c.config.Switch != nil && c.in[8]>>7 == 0 // embedded_cpu_function
}

func (c *call) queryHost() {
	vfs := c.config.Switch.HostVFs
	setFields(c.out[prm.Out.Size:], map[prm.Field]uint32{prm.HostActiveVFs: vfs, prm.HostTotalVFs: vfs})
}

func (c *call) modifySwitchVport() {
	if registers := prm.SwitchVportRegisters.Get(c.in[prm.In.Size:]); c.namedVport() == c.manager() {
		prm.SwitchVportRegisters.Set(c.eswitch.context, registers)
	}
}

func (c *call) allocModifyHeader() {
	const set, regC0 = 1, 0x51
	action := c.in[prm.In.Size:]
	require(prm.ModifyHeaderCount.Get(c.in) == 1 && prm.SetActionType.Get(action) == set && prm.SetActionField.Get(action) == regC0,
		"the only change on offer sets register C0")
	c.add(ModifyHeader, new(object), action)
}

// place returns where the command's table is.
func (c *call) place() tablePlace {
	p := tablePlace{kind: prm.TableType.Get(c.in)}
	require(p.kind == prm.TableNICReceive || c.config.Switch != nil && (p.kind == prm.TableFDB || p.kind == prm.TableIngressACL),
		"table type %d is not offered", p.kind)
	if p.kind == prm.TableIngressACL {
		p.vport = c.namedVport()
	}
	return p
}

// withoutSource returns a mask without the fields that only an e-switch's manager may match.
func (m *Model) withoutSource(mask []byte) []byte {
	if m.config.Switch != nil {
		mask = slices.Clone(mask)
		source{}.describe(mask)
	}
	return mask
}

func (s source) describe(key []byte) {
	prm.MiscSourcePort.Set(prm.MatchMisc.In(key), s.vport)
	prm.MiscSourceSQ.Set(prm.MatchMisc.In(key), s.queue)
	prm.Misc2RegC0.Set(prm.MatchMisc2.In(key), s.regC0)
}

// switchFrame passes a frame through its source's ACL and the FDB, if there is one.
// A frame that no entry forwards is dropped.
func (m *Model) switchFrame(bytes []byte, from source) (switched bool) {
	fdb := m.eswitch.roots[tablePlace{kind: prm.TableFDB}]
	if fdb == nil {
		return false
	}
	f := new(frame)
	f.parse(bytes)
	f.from = from
	if e := m.walk(m.eswitch.roots[tablePlace{prm.TableIngressACL, from.vport}], f); e != nil && e.action&prm.ActionDrop != 0 {
		return true
	}
	e := m.walk(fdb, f)
	if e == nil {
		return true
	}
	for _, to := range e.vports {
		switch host := m.config.Switch.Host; {
		case to == m.manager():
			if prm.SwitchVportRegisters.Get(m.eswitch.context)&1 == 0 {
				f.from.regC0 = 0
			}
			m.steer(f)
		case to == prm.VportUplink:
			m.putOnWire(bytes)
		case to <= m.config.Switch.HostVFs && host != nil:
			if reply := host(to, bytes); reply != nil {
				m.switchFrame(reply, source{vport: to})
			}
		}
	}
	return true
}

// transmit takes a finished frame from one of the function's queues.
func (m *Model) transmit(frame []byte) {
	from := source{vport: m.manager()}
	if m.eswitch.sending != nil {
		from.queue = m.eswitch.sending.id
	}
	if !m.switchFrame(frame, from) && !m.sendThroughPartner(frame) {
		m.putOnWire(frame)
	}
}
