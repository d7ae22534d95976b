package mlx5net

import (
	"errors"
	"io"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/flow"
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

// steering leads frames to receive rings: an entry for each kind picks a TIR, which
// hashes into an RQT, which is a table of rings.
type steering struct {
	rss    ethdev.RSS
	wanted ethdev.Filter // without the lists that its flags make needless

	spread, first     mlx5.Object // RQTs: of RSS, and of queue 0 alone
	tirs              [len(kinds)]mlx5.Object
	chain             *chain
	entries           entries
	parts, chainParts mlx5.Closers
}

func (d *device) startSteering() (err error) {
	s := &d.steering
	s.entries.live, d.rules = map[entryKey]io.Closer{}, flowRules{all: map[*flowRule]bool{}, targets: map[string]*target{}}
	s.rss = kit.EvenRSS(len(d.receivers), d.limits.tableSize, packet.HashAll)
	s.wanted = ethdev.Filter{AllMulticast: len(d.options.Multicast) == 0, Multicast: d.options.Multicast}
	if s.spread, err = d.newRQT(&s.parts, s.rss.Table); err != nil {
		return err
	}
	if s.first, err = d.newRQT(&s.parts, []uint16{0}); err != nil {
		return err
	}
	for i, k := range kinds {
		rqt := s.spread
		if k.field == 0 {
			rqt = s.first
		}
		if s.tirs[i], err = d.newTIR(&s.parts, k, rqt, s.rss.Key); err != nil {
			return err
		}
	}
	d.restore.Push(mlx5.CloserFunc(func() error { return d.adapter.Port().SetFilter(mlx5.Filter{}) }))
	d.warnOfCapture()
	return d.filter()
}

func (d *device) newTIR(owner *mlx5.Closers, k kind, rqt mlx5.Object, key []byte) (mlx5.Object, error) {
	in := prm.CreateTIRIn.Command(prm.OpCreateTIR, 0)
	tirc := prm.CreateTIRContext.In(in)
	prm.TircDispatch.Set(tirc, prm.DispatchIndirect)
	prm.TircTable.Set(tirc, rqt.Number())
	prm.TircTransportDomain.Set(tirc, d.domain.Number())
	// The adapter's switch would hand the port its own frames.
	prm.TircSelfLoopbackBlock.Set(tirc, prm.BlockUnicast|prm.BlockMulticast)
	k.describeHash(tirc, key)
	if d.options.LRO {
		d.describeLRO(tirc)
	}
	return d.create(owner, in)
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

func (d *device) newRQT(owner *mlx5.Closers, table []uint16) (mlx5.Object, error) {
	in := tableCommand(prm.OpCreateRQT, d.rings(), table)
	prm.RqtcMaxSize.Set(prm.CreateRQTContext.In(in), uint32(len(table)))
	return d.create(owner, in)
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

// point fills every RQT.
func (d *device) point(rings []*rxRing) error {
	fill := func(rqt mlx5.Object, table []uint16) error {
		in := tableCommand(prm.OpModifyRQT, rings, table)
		prm.InNumber.Set(in, rqt.Number())
		prm.ModifyRQTList.Set(in, true)
		return rqt.Modify(in, prm.Out.New())
	}
	s := &d.steering
	err := errors.Join(fill(s.spread, s.rss.Table), fill(s.first, []uint16{0}))
	for _, t := range d.rules.targets {
		err = errors.Join(err, fill(t.rqt, t.queues))
	}
	return err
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
		return errors.Join(d.point(d.rings()), s.setKey(s.rss.Key), d.filter())
	})
}

// rule matches a kind of frames to a destination. The narrowest kinds have the first priority.
func (k kind) rule(to destination) mlx5.Rule {
	r := matching(flow.Match{Outer: flow.Headers{DstMAC: flow.Field[packet.MAC]{Value: to.value, Mask: to.mask}}})
	headers := pattern{r.Mask, r.Value}.in(prm.MatchOuter)
	if r.Priority = 2; k.etherType != 0 {
		r.Priority = 1
		put(headers, prm.MatchEtherType, flow.Is(k.etherType))
	}
	if k.protocol != 0 {
		r.Priority = 0
		put(headers, prm.MatchIPProtocol, flow.Is(k.protocol))
		headers.putFlag(prm.MatchFragment, false)
	}
	return r
}

// stopSteering closes each thing before those that it leads to.
func (d *device) stopSteering() error {
	s := &d.steering
	return errors.Join(s.entries.keep(s.entries.inChain()), d.rules.close(), s.entries.keep(nil), s.chainParts.Close(), s.parts.Close())
}
