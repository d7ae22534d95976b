package mlx5vdpa

import (
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// maxTableSize is enough entries to share flows evenly among any number of rings.
const maxTableSize = 512

// kind is a class of packets that has a TIR of its own, as a TIR hashes one set
// of fields.
type kind struct {
	priority, ipVersion int
	protocol            packet.Protocol
}

var kinds = [...]kind{
	{5, 4, packet.ProtocolTCP}, {5, 4, packet.ProtocolUDP}, {5, 6, packet.ProtocolTCP}, {5, 6, packet.ProtocolUDP},
	{6, 4, 0}, {6, 6, 0},
	{7, 0, 0}, // whatever is not hashed
}

// steering spreads received frames over the running receive rings. It exists
// only while there is one.
type steering struct {
	table mlx5.Object
	parts mlx5.Closers
}

// steer follows d.queues. Even after an error it refers to no other ring.
func (d *device) steer() (err error) {
	s := &d.steering
	var rings []uint32
	for _, q := range d.queues {
		if q != nil && q.receives() {
			rings = append(rings, q.virtq.Number())
		}
	}
	if len(s.parts) > 0 && len(rings) > 0 {
		in := d.tableCommand(prm.OpModifyRQT, rings)
		prm.InNumber.Set(in, s.table.Number())
		prm.ModifyRQTList.Set(in, true)
		if s.table.Modify(in, prm.Out.New()) == nil {
			return nil
		}
		// Starting afresh drops a few frames, but frees a ring that has stopped.
	}
	if err := s.parts.Close(); err != nil || len(rings) == 0 {
		return err
	}
	defer s.parts.CloseIfFailed(&err)
	if s.table, err = d.create(&s.parts, d.tableCommand(prm.OpCreateRQT, rings)); err != nil {
		return err
	}
	for _, k := range kinds {
		tir, err := d.create(&s.parts, k.tirCommand(d.domain, s.table))
		if err != nil {
			return err
		}
		rule, err := d.adapter.AddRule(k.rule(tir))
		if err != nil {
			return err
		}
		s.parts.Push(rule)
	}
	return nil
}

// tableCommand is CREATE_RQT or MODIFY_RQT, which have the table in one place.
func (d *device) tableCommand(op prm.Opcode, rings []uint32) []byte {
	size := int(min(maxTableSize, uint64(1)<<prm.CapLogMaxRQTSize.Get(d.adapter.Caps().Page(prm.CapTypeGeneral))))
	in := prm.CreateRQTIn.Command(op, 4*size)
	rqtc := prm.CreateRQTContext.In(in)
	prm.RqtcListType.Set(rqtc, prm.ListOfVirtqs)
	if op == prm.OpCreateRQT {
		prm.RqtcMaxSize.Set(rqtc, uint32(size))
	}
	prm.RqtcActualSize.Set(rqtc, uint32(size))
	list := prm.Array[prm.BE32](in[prm.CreateRQTIn.Size:])
	for i := range list {
		list[i].Set(rings[i%len(rings)])
	}
	return in
}

func (k kind) tirCommand(domain, table mlx5.Object) []byte {
	in := prm.CreateTIRIn.Command(prm.OpCreateTIR, 0)
	tirc := prm.CreateTIRContext.In(in)
	prm.TircDispatch.Set(tirc, prm.DispatchIndirect)
	prm.TircTable.Set(tirc, table.Number())
	prm.TircTransportDomain.Set(tirc, domain.Number())
	prm.TircHashFunction.Set(tirc, prm.HashToeplitz)
	prm.TircSymmetric.Set(tirc, true)
	copy(prm.TircKey.In(tirc), packet.DefaultRSSKey())
	var fields uint32
	if k.ipVersion != 0 {
		fields |= prm.HashSourceIP | prm.HashDestIP
	}
	if k.protocol != 0 {
		fields |= prm.HashSourcePort | prm.HashDestPort
	}
	selector := prm.TircOuterFields.In(tirc)
	prm.HashSelectIPv6.Set(selector, k.ipVersion == 6)
	prm.HashSelectUDP.Set(selector, k.protocol == packet.ProtocolUDP)
	prm.HashSelectFields.Set(selector, fields)
	return in
}

func (k kind) rule(tir mlx5.Object) mlx5.Rule {
	rule := mlx5.Rule{Priority: k.priority, Mask: prm.Match.New(), Value: prm.Match.New(), TIR: tir}
	for field, value := range map[prm.Field]uint32{prm.MatchIPVersion: uint32(k.ipVersion), prm.MatchIPProtocol: uint32(k.protocol)} {
		if value != 0 {
			field.Set(prm.MatchOuter.In(rule.Mask), field.Max())
			field.Set(prm.MatchOuter.In(rule.Value), value)
		}
	}
	return rule
}
