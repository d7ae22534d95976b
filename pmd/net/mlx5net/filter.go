package mlx5net

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/pmd/kit"
)

// Longer lists are left to software.
const maxAddresses, maxVLANs = 64, 512

// destination matches the addresses that equal value under mask.
type destination struct{ mask, value packet.MAC }

var (
	broadcast    = packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	anyMulticast = destination{packet.MAC{1}, packet.MAC{1}}
)

func exactly(mac packet.MAC) destination { return destination{broadcast, mac} }

// chain is the tables that frames pass, in this order, once the port has had a flow
// rule or a VLAN filter. Until then the root table leads straight to the TIRs.
type chain struct{ vlans, rules, spread *mlx5.Table }

// stage says which table an entry is in, and what it is for.
type stage int

const (
	rootToTIR stage = iota
	rootToChain
	passVLAN
	passUntagged
	passAll
	spreadToTIR
)

// entryKey describes a table entry that follows from the port's settings.
type entryKey struct {
	stage
	destination
	kind   int
	tagged bool
	vlan   uint16
}

// entries are those in force. One that fails to close may or may not still steer, so
// it counts as gone and is tried again the next time.
type entries struct {
	live     map[entryKey]io.Closer
	unwanted []io.Closer
}

func (d *device) SetMAC(mac packet.MAC) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return kit.Change(&d.info.MAC, mac, d.filter)
}

func (d *device) SetFilter(f ethdev.Filter) (exact bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	general := d.adapter.Caps().Page(prm.CapTypeGeneral)
	// The function's lists also hold its own address, and the broadcast one.
	fits := func(list []packet.MAC, logRoom prm.Field) bool {
		return len(list) <= min(maxAddresses, 1<<min(logRoom.Get(general), 16)-1)
	}
	exact = true
	if !f.Promiscuous && !fits(f.Unicast, prm.CapLogMaxCurrentUCList) {
		f.Promiscuous, exact = true, false
	}
	if !f.Promiscuous && !f.AllMulticast && !fits(f.Multicast, prm.CapLogMaxCurrentMcList) {
		f.AllMulticast, exact = true, false
	}
	if f.Promiscuous {
		f.Unicast, f.AllMulticast = nil, true
	}
	if f.AllMulticast {
		f.Multicast = nil
	}
	if len(f.VLANs) > maxVLANs || len(f.VLANs) > 0 && d.startChain() != nil {
		f.VLANs, exact = nil, false
	}
	return exact, kit.Change(&d.steering.wanted, f, d.filter)
}

// startChain puts the chain in the frames' way, if it is not yet.
func (d *device) startChain() (err error) {
	s := &d.steering
	if s.chain != nil {
		return nil
	}
	var c chain
	var parts mlx5.Closers
	defer parts.CloseIfFailed(&err)
	if c.spread, err = d.newSpreadTable(&parts); err != nil {
		return err
	}
	if c.rules, err = d.newTable(&parts, 1, 1024, 64); err != nil {
		return err
	}
	if c.vlans, err = d.newTable(&parts, 2, 8, maxVLANs); err != nil {
		return err
	}
	const last = 1 << 30
	if _, err := c.rules.Add(mlx5.Rule{Priority: last, Table: c.spread}); err != nil {
		return err
	}
	if _, err := c.vlans.Add(mlx5.Rule{Priority: last}); err != nil {
		return err
	}
	if err := kit.Change(&s.chain, &c, d.filter); err != nil {
		return errors.Join(err, s.entries.keep(d.wantedEntries())) // even if the way back failed
	}
	s.chainParts = parts
	return nil
}

func (d *device) newTable(owner *mlx5.Closers, height, groups, groupSize int) (*mlx5.Table, error) {
	table, err := d.adapter.NewTable(height, groups, groupSize)
	if err == nil {
		owner.Push(table)
	}
	return table, err
}

// newSpreadTable makes a table that has room for an entry of each kind.
func (d *device) newSpreadTable(owner *mlx5.Closers) (*mlx5.Table, error) {
	return d.newTable(owner, 0, 8, 4)
}

// filter brings the entries and the port's filter up to date. New entries go in
// before old ones go out, so that frames wanted by both are not lost.
func (d *device) filter() error {
	s := &d.steering
	if err := s.entries.closeUnwanted(); err != nil {
		return err
	}
	wanted := d.wantedEntries()
	for _, key := range wanted {
		if s.entries.live[key] == nil {
			entry, err := d.addEntry(key)
			if err != nil {
				return err
			}
			s.entries.live[key] = entry
		}
	}
	if err := s.entries.keep(wanted); err != nil {
		return err
	}
	return d.adapter.Port().SetFilter(mlx5.Filter{
		Promiscuous: s.wanted.Promiscuous, AllMulticast: s.wanted.AllMulticast, Unicast: d.unicast(), Multicast: s.wanted.Multicast,
	})
}

func (d *device) unicast() []packet.MAC {
	others := slices.DeleteFunc(slices.Clone(d.steering.wanted.Unicast), func(mac packet.MAC) bool { return mac == d.info.MAC })
	return append([]packet.MAC{d.info.MAC}, others...)
}

// wantedEntries lists each entry after those that it leads to.
func (d *device) wantedEntries() (keys []entryKey) {
	s := &d.steering
	eachKind := func(key entryKey) {
		// Narrowest first: the kernel gives all multicast rules one priority.
		for i, k := range slices.Backward(kinds[:]) {
			if key.kind = i; k.field&^s.rss.Fields == 0 {
				keys = append(keys, key)
			}
		}
	}
	if s.chain == nil {
		for _, to := range d.destinations() {
			eachKind(entryKey{stage: rootToTIR, destination: to})
		}
		return keys
	}
	eachKind(entryKey{stage: spreadToTIR})
	for _, id := range s.wanted.VLANs {
		keys = append(keys, entryKey{stage: passVLAN, tagged: true, vlan: id})
	}
	if len(s.wanted.VLANs) > 0 {
		keys = append(keys, entryKey{stage: passUntagged})
	} else {
		keys = append(keys, entryKey{stage: passAll})
	}
	// One entry would do for two. But the kernel would merge it with the rootToTIR
	// that has the same match, and deliver frames twice while both exist.
	for _, to := range d.destinations() {
		keys = append(keys, entryKey{stage: rootToChain, destination: to}, entryKey{stage: rootToChain, destination: to, tagged: true})
	}
	return keys
}

func (d *device) destinations() (all []destination) {
	f := d.steering.wanted
	switch {
	case d.Isolated():
		return nil
	case f.Promiscuous:
		return []destination{{}}
	case f.AllMulticast:
		all = append(all, anyMulticast)
	default:
		all = append(all, exactly(broadcast))
	}
	for _, mac := range slices.Concat(d.unicast(), f.Multicast) {
		all = append(all, exactly(mac))
	}
	return all
}

func (d *device) addEntry(key entryKey) (io.Closer, error) {
	s, rule := &d.steering, kinds[key.kind].rule(key.destination)
	headers := pattern{rule.Mask, rule.Value}.in(prm.MatchOuter)
	if key.stage == rootToChain || key.stage == passVLAN || key.stage == passUntagged {
		headers.putFlag(prm.MatchHasVLAN, key.tagged)
	}
	switch key.stage {
	case rootToTIR:
		rule.TIR = s.tirs[key.kind]
		return d.adapter.AddRule(rule)
	case rootToChain:
		rule.Table = s.chain.vlans
		return d.adapter.AddRule(rule)
	case spreadToTIR:
		rule.TIR = s.tirs[key.kind]
		return s.chain.spread.Add(rule)
	case passVLAN:
		put(headers, prm.MatchVLANID, flow.VLANID(key.vlan))
	default:
	}
	rule.Table = s.chain.rules
	return s.chain.vlans.Add(rule)
}

// keep closes all other entries. The root's go first, and the widest of those, which
// would otherwise take the frames of a narrower one for a moment.
func (e *entries) keep(wanted []entryKey) error {
	others := maps.Clone(e.live)
	for _, key := range wanted {
		delete(others, key)
	}
	for _, key := range slices.SortedFunc(maps.Keys(others), func(a, b entryKey) int {
		return cmp.Or(cmp.Compare(a.stage, b.stage), cmp.Compare(a.kind, b.kind))
	}) {
		e.unwanted = append(e.unwanted, e.live[key])
		delete(e.live, key)
	}
	return e.closeUnwanted()
}

// inChain leaves out the root table's entries.
func (e *entries) inChain() []entryKey {
	return slices.DeleteFunc(slices.Collect(maps.Keys(e.live)), func(key entryKey) bool { return key.stage <= rootToChain })
}

func (e *entries) closeUnwanted() (errs error) {
	e.unwanted = slices.DeleteFunc(e.unwanted, func(entry io.Closer) bool {
		err := entry.Close()
		errs = errors.Join(errs, err)
		return err == nil
	})
	return errs
}
