package mlx5model

import (
	"cmp"
	"slices"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const (
	logMaxFlowTableSize = 16
	maxFlowLevel        = 255 // Linux 6.12 needs more than 64
	// matchSize is the bytes of prm.MatchOuter, which is all that can be matched.
	matchSize = 64
)

type flowTable struct {
	object
	level, size uint32
	miss        *flowTable // nil drops the frame
	groups      []*flowGroup
	entries     []*flowEntry // by index
}

type flowGroup struct {
	object
	table       *flowTable
	first, last uint32
	mask        [matchSize]byte
}

type flowEntry struct {
	object
	group       *flowGroup
	index       uint32
	value       [matchSize]byte
	action, tag uint32
	tirs        []*tir
	next        *flowTable
}

func init() {
	addEngine(engine{advertise: advertiseFlowTables})
	addCommands(map[prm.Opcode]command{
		prm.OpCreateFlowTable:      {run: (*call).createFlowTable, in: prm.CreateTableIn.Size},
		prm.OpModifyFlowTable:      {run: (*call).modifyFlowTable, in: prm.TableIn.Size},
		prm.OpSetFlowTableRoot:     {run: (*call).setRoot, in: prm.TableIn.Size},
		prm.OpDestroyFlowTable:     {run: func(c *call) { c.destroy(FlowTable, c.table().id) }, in: prm.TableIn.Size},
		prm.OpCreateFlowGroup:      {run: (*call).createFlowGroup, in: prm.CreateGroupIn.Size},
		prm.OpDestroyFlowGroup:     {run: (*call).destroyFlowGroup, in: prm.DestroyGroupIn.Size},
		prm.OpSetFlowTableEntry:    {run: (*call).setFlowEntry, in: prm.SetFlowIn.Size},
		prm.OpDeleteFlowTableEntry: {run: (*call).deleteFlowEntry, in: prm.TableIn.Size},
	})
}

func advertiseFlowTables(_ *Model, c Capabilities) {
	prm.CapNICFlowTable.Set(c.general(), true)
	page := c.Page(prm.CapTypeFlowTable)
	prm.FlowCapManyTIRs.Set(page, true)
	receive := prm.FlowCapReceive.In(page)
	setFlags(receive, prm.FlowPropSupported, prm.FlowPropModifyRoot, prm.FlowPropModifyEntry, prm.FlowPropMissTable, prm.FlowPropModifyTable)
	setFields(receive, map[prm.Field]uint32{
		prm.FlowPropLogMaxSize: logMaxFlowTableSize, prm.FlowPropMaxLevel: maxFlowLevel, prm.FlowPropLogMaxTables: 12,
		prm.FlowPropLogMaxDestinations: 6, prm.FlowPropLogMaxFlows: logMaxFlowTableSize,
	})
	// The fields from outer_dmac to outer_first_vid, and from outer_sip to outer_tcp_flags.
	be.PutUint32(prm.FlowPropFields.In(receive), 0xfe0ffe00)
}

func (c *call) requireReceiveTable() {
	require(prm.TableType.Get(c.in) == prm.TableNICReceive, "table type %d is not offered", prm.TableType.Get(c.in))
}

// table returns the table that the command names.
func (c *call) table() *flowTable {
	c.requireReceiveTable()
	return find[*flowTable](c, FlowTable, prm.TableID.Get(c.in))
}

// laterTable returns a table that t may pass frames to. Levels rise, so no frame circles.
func (c *call) laterTable(t *flowTable, id uint32) *flowTable {
	next := use[*flowTable](c, FlowTable, id)
	require(next.level > t.level, "a table of level %d cannot lead to one of level %d", t.level, next.level)
	return next
}

func (c *call) missTable(t *flowTable) *flowTable {
	action := prm.CreateTableMissAction.Get(c.in)
	require(action <= 1, "table_miss_action %d is not offered", action)
	if action == 0 {
		return nil
	}
	return c.laterTable(t, prm.CreateTableMissID.Get(c.in))
}

func (c *call) createFlowTable() {
	c.requireReceiveTable()
	t := &flowTable{level: prm.CreateTableLevel.Get(c.in), size: 1 << prm.CreateTableLogSize.Get(c.in)}
	require(t.level <= maxFlowLevel && prm.CreateTableLogSize.Get(c.in) <= logMaxFlowTableSize, "the table's level or size is too large")
	t.miss = c.missTable(t)
	c.add(FlowTable, t, nil)
	m := c.Model
	t.release = func() {
		if m.rootTable == t {
			m.rootTable = nil
		}
	}
}

func (c *call) modifyFlowTable() {
	t := c.table()
	t.miss = c.missTable(t)
	t.refer(c.uses)
}

func (c *call) setRoot() {
	if c.opMod() == 0 {
		c.rootTable = c.table()
	} else {
		c.requireReceiveTable()
		c.rootTable = nil
	}
}

func (c *call) createFlowGroup() {
	g := &flowGroup{table: c.table(), first: prm.CreateGroupStart.Get(c.in), last: prm.CreateGroupEnd.Get(c.in)}
	c.uses = append(c.uses, &g.table.object)
	require(g.first <= g.last && g.last < g.table.size, "indices %d to %d lie outside a table of %d", g.first, g.last, g.table.size)
	for _, other := range g.table.groups {
		require(g.last < other.first || g.first > other.last, "the indices overlap those of flow group %#x", other.id)
	}
	mask := prm.CreateGroupMask.In(c.in)
	g.mask = [matchSize]byte(mask)
	require(slices.Max(mask[matchSize:]) == 0, "only outer headers can be matched")
	require(prm.CreateGroupCriteria.Get(c.in)&prm.CriteriaOuter != 0 || slices.Max(mask) == 0, "match_criteria_enable leaves out the mask")
	c.add(FlowGroup, g, mask)
	g.table.groups = append(g.table.groups, g)
	g.release = func() { g.table.groups = without(g.table.groups, g) }
}

func (c *call) group(id uint32) *flowGroup {
	g := find[*flowGroup](c, FlowGroup, id)
	require(g.table == c.table(), "flow group %#x is in another table", id)
	return g
}

func (c *call) destroyFlowGroup() { c.destroy(FlowGroup, c.group(prm.DestroyGroupID.Get(c.in)).id) }

func (t *flowTable) search(index uint32) (at int, found bool) {
	return slices.BinarySearchFunc(t.entries, index, func(e *flowEntry, index uint32) int { return cmp.Compare(e.index, index) })
}

func (c *call) setFlowEntry() {
	flow := c.in[prm.SetFlowContext.Offset:]
	e := &flowEntry{
		group: c.group(prm.FlowGroupID.Get(flow)), index: prm.SetFlowIndex.Get(c.in),
		value: [matchSize]byte(prm.FlowValue.In(flow)), action: prm.FlowAction.Get(flow), tag: prm.FlowTag.Get(flow),
	}
	g, t := e.group, e.group.table
	c.uses = append(c.uses, &g.object)
	require(g.first <= e.index && e.index <= g.last, "index %d lies outside flow group %#x", e.index, g.id)
	for i, b := range e.value {
		require(b&^g.mask[i] == 0, "byte %d of the value has bits outside the group's mask", i)
	}
	c.takeDestinations(e, flow)
	at, exists := t.search(e.index)
	if modify := c.opMod() != 0; modify != exists {
		refuse(prm.StatusBadResourceState, "entry %d exists: %v, but op_mod is %d", e.index, exists, c.opMod())
	}
	if exists {
		c.remove(&t.entries[at].object)
	}
	c.add(FlowEntry, e, flow)
	prm.OutNumber.Set(c.out, 0) // its number is the model's own
	t.entries = slices.Insert(t.entries, at, e)
	e.release = func() { t.entries = without(t.entries, e) }
}

func (c *call) takeDestinations(e *flowEntry, flow []byte) {
	n := prm.FlowDestCount.Get(flow)
	require(slices.Contains([]uint32{prm.ActionAllow, prm.ActionDrop, prm.ActionForward}, e.action), "action %#x is not offered", e.action)
	require((n > 0) == (e.action == prm.ActionForward), "action %#x cannot have %d destinations", e.action, n)
	for dest := range slices.Chunk(list(prm.FlowList.In(flow), uint64(n), prm.Dest.Size), prm.Dest.Size) {
		if prm.DestType.Get(dest) == prm.DestTIR {
			e.tirs = append(e.tirs, use[*tir](c, TIR, prm.DestID.Get(dest)))
			continue
		}
		require(prm.DestType.Get(dest) == prm.DestTable && e.next == nil, "the destinations are TIRs and at most one table")
		e.next = c.laterTable(e.group.table, prm.DestID.Get(dest))
	}
}

func (c *call) deleteFlowEntry() {
	t, index := c.table(), prm.SetFlowIndex.Get(c.in)
	at, exists := t.search(index)
	if !exists {
		refuse(prm.StatusBadResource, "flow table %#x has no entry %d", t.id, index)
	}
	c.remove(&t.entries[at].object)
}

// steer passes a frame through the tables, from the root.
func (m *Model) steer(f *frame) {
	key := &m.scratch.match
	f.describe(key)
	for t := m.rootTable; t != nil; {
		i := slices.IndexFunc(t.entries, func(e *flowEntry) bool { return e.matches(key) })
		if i < 0 {
			t = t.miss
			continue
		}
		e := t.entries[i]
		f.tag = cmp.Or(e.tag, f.tag)
		for _, to := range e.tirs {
			to.deliver(m, f)
		}
		t = e.next
	}
}

func (e *flowEntry) matches(key *[matchSize]byte) bool {
	for i := 0; i < matchSize; i += 8 {
		if be.Uint64(key[i:])&be.Uint64(e.group.mask[i:]) != be.Uint64(e.value[i:]) {
			return false
		}
	}
	return true
}

// describe lays a frame's headers out as a prm.MatchHeaders.
func (f *frame) describe(match *[matchSize]byte) {
	key := match[:]
	clear(key)
	copy(key[prm.MatchDestHigh.Offset():], f.bytes[:6])
	copy(key[prm.MatchSourceHigh.Offset():], f.bytes[6:12])
	prm.MatchEtherType.Set(key, uint32(f.etherType))
	if outer := be.Uint16(f.bytes[etherTypeAt:]); outer == typeVLAN || outer == typeServiceVLAN {
		copy(key[prm.MatchVLANID.Offset()+2:], f.bytes[ethernetSize:][:2])
		prm.MatchHasVLAN.Set(key, outer == typeVLAN)
		prm.MatchHasServiceVLAN.Set(key, outer == typeServiceVLAN)
	}
	if f.version == 0 {
		return
	}
	trafficClass := uint32(f.network[1])
	if f.version == 6 {
		trafficClass = uint32(be.Uint16(f.network)) >> 4
	}
	prm.MatchDSCP.Set(key, trafficClass>>2)
	prm.MatchECN.Set(key, trafficClass)
	prm.MatchIPVersion.Set(key, uint32(f.version))
	prm.MatchIPProtocol.Set(key, uint32(f.protocol))
	prm.MatchFragment.Set(key, f.fragment)
	copy(prm.MatchSourceIP.In(key)[16-len(f.source):], f.source)
	copy(prm.MatchDestIP.In(key)[16-len(f.destination):], f.destination)
	switch {
	case f.transport == nil:
	case f.protocol == protocolTCP:
		copy(key[prm.MatchTCPSport.Offset():], f.transport[:4])
		prm.MatchTCPFlags.Set(key, uint32(be.Uint16(f.transport[12:])))
	default:
		copy(key[prm.MatchUDPSport.Offset():], f.transport[:4])
	}
}
