package mlx5net

import (
	"errors"
	"io"
	"slices"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/pmd/kit"
)

// kind is a class of packets that has a TIR of its own, as a TIR hashes one set
// of fields.
type kind struct {
	field     packet.HashFields
	etherType packet.EtherType
	protocol  packet.Protocol
}

var kinds = [...]kind{
	{}, // whatever is not hashed
	{packet.HashIPv4, packet.EtherTypeIPv4, 0},
	{packet.HashTCPv4, packet.EtherTypeIPv4, packet.ProtocolTCP},
	{packet.HashUDPv4, packet.EtherTypeIPv4, packet.ProtocolUDP},
	{packet.HashIPv6, packet.EtherTypeIPv6, 0},
	{packet.HashTCPv6, packet.EtherTypeIPv6, packet.ProtocolTCP},
	{packet.HashUDPv6, packet.EtherTypeIPv6, packet.ProtocolUDP},
}

// destination matches the addresses that equal value under mask.
type destination struct{ mask, value packet.MAC }

var (
	broadcast    = packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	anyMulticast = destination{packet.MAC{1}, packet.MAC{1}}
)

func exactly(mac packet.MAC) destination { return destination{broadcast, mac} }

type ruleKey struct {
	destination
	kind int
}

// steering leads frames to receive rings: a rule for each accepted destination
// and kind picks a TIR, which hashes into a table of rings.
type steering struct {
	rss         ethdev.RSS
	promiscuous bool

	spread, first mlx5.Object // tables: of RSS, and of queue 0 alone
	tirs          [len(kinds)]mlx5.Object
	rules         map[ruleKey]io.Closer
	unwanted      []io.Closer
	parts         mlx5.Closers
}

func (d *device) startSteering() (err error) {
	s, rings := &d.steering, d.rings()
	s.rules = map[ruleKey]io.Closer{}
	s.rss = kit.EvenRSS(len(rings), d.limits.tableSize, packet.HashAll)
	if s.spread, err = d.newTable(rings, s.rss.Table); err != nil {
		return err
	}
	if s.first, err = d.newTable(rings, []uint16{0}); err != nil {
		return err
	}
	for i, k := range kinds {
		in := prm.CreateTIRIn.Command(prm.OpCreateTIR, 0)
		tirc, table := prm.CreateTIRContext.In(in), s.spread
		if k.field == 0 {
			table = s.first
		}
		prm.TircDispatch.Set(tirc, prm.DispatchIndirect)
		prm.TircTable.Set(tirc, table.Number())
		prm.TircTransportDomain.Set(tirc, d.domain.Number())
		// The adapter's switch would hand the port its own frames.
		prm.TircSelfLoopbackBlock.Set(tirc, prm.BlockUnicast|prm.BlockMulticast)
		k.describeHash(tirc, s.rss.Key)
		if s.tirs[i], err = d.create(&s.parts, in); err != nil {
			return err
		}
	}
	d.restore.Push(mlx5.CloserFunc(func() error { return d.adapter.Port().SetFilter(mlx5.Filter{}) }))
	return d.filter()
}

func (k kind) describeHash(tirc, key []byte) {
	prm.TircHashFunction.Set(tirc, prm.HashToeplitz)
	copy(prm.TircKey.In(tirc), key)
	var fields uint32
	if k.etherType != 0 {
		fields |= prm.HashSourceIP | prm.HashDestIP
	}
	if k.protocol != 0 {
		fields |= prm.HashSourcePort | prm.HashDestPort
	}
	selector := prm.TircOuterFields.In(tirc)
	prm.HashSelectIPv6.Set(selector, k.etherType == packet.EtherTypeIPv6)
	prm.HashSelectUDP.Set(selector, k.protocol == packet.ProtocolUDP)
	prm.HashSelectFields.Set(selector, fields)
}

func (d *device) newTable(rings []*rxRing, table []uint16) (mlx5.Object, error) {
	in := tableCommand(prm.OpCreateRQT, rings, table)
	prm.RqtcMaxSize.Set(prm.CreateRQTContext.In(in), uint32(len(table)))
	return d.create(&d.steering.parts, in)
}

// tableCommand serves CREATE_RQT and MODIFY_RQT, which end alike.
func tableCommand(op prm.Opcode, rings []*rxRing, table []uint16) []byte {
	in := prm.CreateRQTIn.Command(op, 4*len(table))
	prm.RqtcActualSize.Set(prm.CreateRQTContext.In(in), uint32(len(table)))
	entries := prm.Array[prm.BE32](in[prm.CreateRQTIn.Size:])
	for i, queue := range table {
		entries[i].Set(rings[queue].queue.number)
	}
	return in
}

// point fills both tables.
func (s *steering) point(rings []*rxRing, table []uint16) error {
	fill := func(rqt mlx5.Object, table []uint16) error {
		in := tableCommand(prm.OpModifyRQT, rings, table)
		prm.InNumber.Set(in, rqt.Number())
		prm.ModifyRQTList.Set(in, true)
		return rqt.Modify(in, prm.Out.New())
	}
	return errors.Join(fill(s.spread, table), fill(s.first, []uint16{0}))
}

func (s *steering) setKey(key []byte) error {
	for i, tir := range s.tirs {
		in := prm.ModifyTIRIn.Command(prm.OpModifyTIR, 0)
		prm.InNumber.Set(in, tir.Number())
		prm.ModifyTIRHash.Set(in, true)
		kinds[i].describeHash(prm.ModifyTIRContext.In(in), key)
		if err := tir.Modify(in, prm.Out.New()); err != nil {
			return err
		}
	}
	return nil
}

func (d *device) RSS() ethdev.RSS { return d.steering.rss }

func (d *device) SetRSS(rss ethdev.RSS) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := &d.steering
	return kit.Change(&s.rss, rss, func() error {
		return errors.Join(s.point(d.rings(), s.rss.Table), s.setKey(s.rss.Key), d.filter())
	})
}

func (d *device) SetMAC(mac packet.MAC) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return kit.Change(&d.info.MAC, mac, d.filter)
}

func (d *device) SetPromiscuous(on bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return kit.Change(&d.steering.promiscuous, on, d.filter)
}

// filter brings the rules and the port's filter up to date. New rules go in
// before old ones go out, so that frames wanted by both are not lost.
func (d *device) filter() error {
	s := &d.steering
	if err := s.closeUnwanted(); err != nil {
		return err
	}
	var wanted []ruleKey
	for _, to := range d.destinations() {
		// Narrowest first: the kernel gives all multicast rules one priority.
		for i, k := range slices.Backward(kinds[:]) {
			if k.field&^s.rss.Fields == 0 {
				wanted = append(wanted, ruleKey{to, i})
			}
		}
	}
	for _, key := range wanted {
		if s.rules[key] == nil {
			rule, err := d.adapter.AddRule(key.rule(s.tirs[key.kind]))
			if err != nil {
				return err
			}
			s.rules[key] = rule
		}
	}
	if err := s.keepRules(wanted); err != nil {
		return err
	}
	groups := d.options.Multicast
	return d.adapter.Port().SetFilter(mlx5.Filter{
		Promiscuous: s.promiscuous, AllMulticast: s.promiscuous || len(groups) == 0,
		Unicast: []packet.MAC{d.info.MAC}, Multicast: groups,
	})
}

func (d *device) destinations() []destination {
	switch {
	case d.steering.promiscuous:
		return []destination{{}}
	case len(d.options.Multicast) == 0:
		return []destination{exactly(d.info.MAC), anyMulticast}
	}
	all := []destination{exactly(d.info.MAC), exactly(broadcast)}
	for _, group := range d.options.Multicast {
		all = append(all, exactly(group))
	}
	return all
}

// rule gives the narrowest kinds the first priority.
func (key ruleKey) rule(tir mlx5.Object) mlx5.Rule {
	r := mlx5.Rule{Priority: 2, Mask: prm.Match.New(), Value: prm.Match.New(), TIR: tir}
	mask, value, k := prm.MatchOuter.In(r.Mask), prm.MatchOuter.In(r.Value), kinds[key.kind]
	match := func(f prm.Field, v uint32) {
		f.Set(mask, f.Max())
		f.Set(value, v)
	}
	copy(mask[prm.MatchDestHigh.Offset():], key.mask[:])
	copy(value[prm.MatchDestHigh.Offset():], key.value[:])
	if k.etherType != 0 {
		r.Priority = 1
		match(prm.MatchEtherType, uint32(k.etherType))
	}
	if k.protocol != 0 {
		r.Priority = 0
		match(prm.MatchIPProtocol, uint32(k.protocol))
		match(prm.MatchFragment.Field(), 0)
	}
	return r
}

// keepRules closes all other rules. One that fails to close may or may not still
// steer, so it counts as gone and is tried again the next time.
func (s *steering) keepRules(wanted []ruleKey) error {
	for key, rule := range s.rules {
		if !slices.Contains(wanted, key) {
			s.unwanted = append(s.unwanted, rule)
			delete(s.rules, key)
		}
	}
	return s.closeUnwanted()
}

func (s *steering) closeUnwanted() (errs error) {
	s.unwanted = slices.DeleteFunc(s.unwanted, func(rule io.Closer) bool {
		err := rule.Close()
		errs = errors.Join(errs, err)
		return err == nil
	})
	return errs
}

func (s *steering) close() error { return errors.Join(s.keepRules(nil), s.parts.Close()) }
