package mlx5model

import (
	"cmp"
	"slices"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

const (
	logMaxFlowTableSize = 16
	maxFlowLevel        = 255 // Linux 6.12 needs more than 64
	maxFlowCounters     = 0xffff
)

type flowTable struct {
	object
	place         tablePlace
	demultiplexes bool // for a LAG
	level, size   uint32
	miss          *flowTable // nil drops the frame
	groups        []*flowGroup
	entries       []*flowEntry // by index
}

type flowGroup struct {
	object
	table       *flowTable
	first, last uint32
	mask        [matchSize]byte
	words       []int // the offsets of the mask's 64-bit words that are not zero
	values      map[[matchSize]byte]*flowEntry
}

type flowEntry struct {
	object
	group       *flowGroup
	index       uint32
	value       [matchSize]byte
	action, tag uint32
	tirs        []*tir
	vports      []uint32
	change      *object // a ModifyHeader
	next        *flowTable
	counter     *flowCounter
}

type flowCounter struct {
	object
	counter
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
		prm.OpAllocFlowCounter:     {run: (*call).allocFlowCounter},
		prm.OpQueryFlowCounter:     {run: (*call).queryFlowCounter, in: prm.QueryFlowCounterIn.Size},
		prm.OpDeallocFlowCounter:   {run: func(c *call) { c.destroy(FlowCounter, prm.GeneralID.Get(c.in)) }},
	})
}

func advertiseFlowTables(_ *Model, c Capabilities) {
	prm.CapNICFlowTable.Set(c.general(), true)
	setFields(c.general(), map[prm.Field]uint32{prm.CapMaxFlowCountersLow: maxFlowCounters, prm.CapFlexParsers: prm.FlexICMP | prm.FlexICMPv6})
	page := c.Page(prm.CapTypeFlowTable)
	prm.FlowCapManyTIRs.Set(page, true)
	receive := prm.FlowCapReceive.In(page)
	setFlags(receive, prm.FlowPropSupported, prm.FlowPropModifyRoot, prm.FlowPropModifyEntry, prm.FlowPropMissTable, prm.FlowPropModifyTable, prm.FlowPropCounters)
	setFields(receive, map[prm.Field]uint32{
		prm.FlowPropLogMaxSize: logMaxFlowTableSize, prm.FlowPropMaxLevel: maxFlowLevel, prm.FlowPropLogMaxTables: 12,
		prm.FlowPropLogMaxDestinations: 6, prm.FlowPropLogMaxFlows: logMaxFlowTableSize,
	})
	// Outer and inner fields from dmac to first_vid and from sip to tcp_flags, the outer TTL, and the VNI.
	be.PutUint64(prm.FlowPropFields.In(receive), 0xff0ffe40_fe0ffe00)
	copy(prm.FlowPropPartialFields.In(receive), prm.FlowPropFields.In(receive))
}

// table returns the table that the command names.
func (c *call) table() *flowTable {
	place := c.place()
	t := find[*flowTable](c, FlowTable, prm.TableID.Get(c.in))
	require(t.place == place, "flow table %#x has another type or vport", t.id)
	return t
}

// laterTable returns a table that t may pass frames to. Levels rise, so no frame circles.
func (c *call) laterTable(t *flowTable, id uint32) *flowTable {
	next := use[*flowTable](c, FlowTable, id)
	require(next.place == t.place, "flow table %#x has another type or vport", id)
	require(next.level > t.level, "a table of level %d cannot lead to one of level %d", t.level, next.level)
	return next
}

func (c *call) missTable(t *flowTable) *flowTable {
	if id := prm.CreateTableLAGNext.Get(c.in); t.demultiplexes && id != 0 {
		return c.laterTable(t, id)
	}
	action := prm.CreateTableMissAction.Get(c.in)
	require(action <= 1, "table_miss_action %d is not offered", action)
	if action == 0 {
		return nil
	}
	return c.laterTable(t, prm.CreateTableMissID.Get(c.in))
}

func (c *call) createFlowTable() {
	t := &flowTable{place: c.place(), demultiplexes: c.opMod() == 1, level: prm.CreateTableLevel.Get(c.in), size: 1 << prm.CreateTableLogSize.Get(c.in)}
	require(t.level <= maxFlowLevel && prm.CreateTableLogSize.Get(c.in) <= logMaxFlowTableSize, "the table's level or size is too large")
	t.miss = c.missTable(t)
	c.add(FlowTable, t, nil)
	m := c.Model
	t.release = func() {
		if m.rootTable == t {
			m.rootTable = nil
		}
		if m.eswitch.roots[t.place] == t {
			delete(m.eswitch.roots, t.place)
		}
	}
}

func (c *call) modifyFlowTable() {
	t := c.table()
	t.miss = c.missTable(t)
	t.refer(c.uses)
}

func (c *call) setRoot() {
	var root *flowTable
	if c.opMod() == 0 {
		root = c.table()
	}
	if place := c.place(); place.kind == prm.TableNICReceive {
		c.rootTable = root
	} else {
		c.eswitch.roots[place] = root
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
	g.values = map[[matchSize]byte]*flowEntry{}
	field := prm.Unmatchable(c.withoutSource(mask), c.caps.general(), c.caps.Page(prm.CapTypeFlowTable))
	require(field == "", "matching %s is not offered", field)
	for i, b := range mask {
		if b == 0 {
			continue
		}
		require(prm.CreateGroupCriteria.Get(c.in)>>(i/prm.MatchHeaders.Size)&1 != 0, "match_criteria_enable leaves out byte %d of the mask", i)
		g.words = slices.Compact(append(g.words, i&^7))
	}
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
	for i, b := range prm.FlowValue.In(flow) {
		if b&^g.context[i] != 0 {
			refuse(prm.StatusBadParameter, "byte %d of the value has bits outside the group's mask", i)
		}
	}
	if twin := g.values[e.value]; twin != nil && twin.index != e.index {
		refuse(prm.StatusBadParameter, "entry %d of the group has the same value", twin.index)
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
	g.values[e.value] = e
	e.release = func() {
		t.entries = without(t.entries, e)
		delete(g.values, e.value)
	}
}

func (c *call) takeDestinations(e *flowEntry, flow []byte) {
	n, counters, fate := prm.FlowDestCount.Get(flow), prm.FlowCounterCount.Get(flow), e.action&^(prm.ActionCount|actionModify)
	if e.action&actionModify != 0 {
		e.change = use[*object](c, ModifyHeader, prm.FlowModifyHeader.Get(flow))
	}
	require(slices.Contains([]uint32{prm.ActionAllow, prm.ActionDrop, prm.ActionForward}, fate), "action %#x is not offered", e.action)
	require((n > 0) == (fate == prm.ActionForward), "action %#x cannot have %d destinations", e.action, n)
	require(counters <= 1 && (counters == 1) == (e.action&prm.ActionCount != 0), "action %#x cannot have %d counters", e.action, counters)
	items := list(prm.FlowList.In(flow), uint64(n+counters), prm.Dest.Size)
	dests := items[:int(n)*prm.Dest.Size]
	if counters > 0 {
		e.counter = use[*flowCounter](c, FlowCounter, prm.FlowCounterItemID.Get(items[len(dests):]))
	}
	for dest := range slices.Chunk(dests, prm.Dest.Size) {
		kind := e.group.table.place.kind
		if prm.DestType.Get(dest) == prm.DestVport && kind == prm.TableFDB {
			e.vports = append(e.vports, prm.DestID.Get(dest))
			continue
		}
		if prm.DestType.Get(dest) == prm.DestTIR && kind == prm.TableNICReceive {
			e.tirs = append(e.tirs, use[*tir](c, TIR, prm.DestID.Get(dest)))
			continue
		}
		require(prm.DestType.Get(dest) == prm.DestTable && e.next == nil, "the destinations are at most one table, and TIRs or, in the FDB, vports")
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

func (c *call) allocFlowCounter() {
	require(prm.FlowPropCounters.Get(prm.FlowCapReceive.In(c.caps.Page(prm.CapTypeFlowTable))), "flow counters are not offered")
	require(prm.AllocFlowCounterBulk.Get(c.in) == 0, "counters are not offered in bulk")
	c.add(FlowCounter, new(flowCounter), nil)
}

func (c *call) queryFlowCounter() {
	require(prm.QueryFlowCounterNumber.Get(c.in) <= 1, "counters are not offered in bulk")
	n := find[*flowCounter](c, FlowCounter, prm.QueryFlowCounterID.Get(c.in))
	prm.TrafficPackets.Set(c.out[prm.Out.Size:], n.packets)
	prm.TrafficOctets.Set(c.out[prm.Out.Size:], n.bytes)
	if prm.QueryFlowCounterClear.Get(c.in) {
		n.counter = counter{}
	}
}

// steer passes a frame through the tables, from the root.
func (m *Model) steer(f *frame) { m.walk(m.rootTable, f) }

// walk starts at any table, and returns the entry at which the frame's way ends, or nil.
func (m *Model) walk(t *flowTable, f *frame) *flowEntry {
	key := &m.scratch.match
	f.describe(key)
	f.from.describe(key[:])
	for t != nil && (!t.demultiplexes || !m.demultiplex(f)) {
		i := slices.IndexFunc(t.entries, func(e *flowEntry) bool { return e.matches(key) })
		if i < 0 {
			t = t.miss
			continue
		}
		e := t.entries[i]
		f.tag = cmp.Or(e.tag, f.tag)
		if e.counter != nil {
			e.counter.packets++
			e.counter.bytes += uint64(len(f.bytes)) // Linux takes no FCS off
		}
		for _, to := range e.tirs {
			to.deliver(m, f)
		}
		if e.change != nil {
			f.from.regC0 = prm.SetActionData.Get(e.change.context) << prm.SetActionOffset.Get(e.change.context)
		}
		if t = e.next; t == nil {
			return e
		}
	}
	return nil
}
