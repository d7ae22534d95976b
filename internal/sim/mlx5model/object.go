package mlx5model

import (
	"cmp"
	"slices"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// Kind is a type of firmware object.
type Kind string

// The kinds of object. An engine may have more.
const (
	UAR             Kind = "UAR"
	EQ              Kind = "EQ"
	PD              Kind = "PD"
	UserContext     Kind = "user context"
	Umem            Kind = "umem"
	Mkey            Kind = "mkey"
	CQ              Kind = "CQ"
	QP              Kind = "QP"
	XRCDomain       Kind = "XRC domain"
	XRCSRQ          Kind = "XRC SRQ"
	TransportDomain Kind = "transport domain"
	TIS             Kind = "TIS"
	SQ              Kind = "SQ"
	RQ              Kind = "RQ"
	RMP             Kind = "RMP"
	RQT             Kind = "RQT"
	TIR             Kind = "TIR"
	QueueCounter    Kind = "queue counter"
	FlowTable       Kind = "flow table"
	FlowGroup       Kind = "flow group"
	FlowEntry       Kind = "flow entry"
	FlowCounter     Kind = "flow counter"
)

// sharedUID marks an object that the kernel shares with every user context.
const sharedUID = 0xffff

// numbers returns the range of a kind's numbers. The ranges differ, so that a
// number given for the wrong kind of object names nothing.
func (k Kind) numbers() (first, end uint32) {
	switch k {
	case UAR:
		return firstUAR, endUAR
	case EQ:
		return 4, 64
	case QueueCounter:
		return 64, 256
	case UserContext:
		return 1, 1024
	case Mkey:
		return 0x1000, 1 << 24
	}
	const span = 0x1000
	i := slices.Index([]Kind{QP, SQ, RQ, CQ, PD, Umem, TransportDomain, TIS, RMP, RQT, TIR, FlowTable, FlowGroup}, k)
	if i < 0 {
		return 16 * span, 1 << 24
	}
	return uint32(i+1) * span, uint32(i+2) * span
}

type objectKey struct {
	kind Kind
	id   uint32
}

// object is the start of every resource, and all there is to some.
type object struct {
	objectKey
	context []byte // as the driver gave it, with later changes
	users   int
	uses    []*object
	// release, if set, undoes what creation did outside the object table.
	release func()
}

func (o *object) header() *object { return o }

// resource is a struct that embeds an object.
type resource interface{ header() *object }

// lookUp returns an object, or nil. T is a pointer type.
func lookUp[T resource](m *Model, kind Kind, id uint32) T {
	r, _ := m.objects[objectKey{kind, id}].(T)
	return r
}

// find returns an object, or refuses the command.
func find[T resource](c *call, kind Kind, id uint32) T {
	r, ok := c.objects[objectKey{kind, id}].(T)
	if !ok {
		refuse(prm.StatusBadResource, "there is no %s %#x", kind, id)
	}
	return r
}

// use is find for an object that the command's own will keep alive.
func use[T resource](c *call, kind Kind, id uint32) T {
	r := find[T](c, kind, id)
	c.uses = append(c.uses, r.header())
	return r
}

// add numbers a new object, gives it the command's references, and reports it
// in the output. The context is copied.
func (c *call) add(kind Kind, r resource, context []byte) {
	first, end := kind.numbers()
	id := max(c.lastID[kind], first-1)
	for range end - first {
		if id++; id == end {
			id = first
		}
		if key := (objectKey{kind, id}); c.objects[key] == nil {
			o := r.header()
			o.objectKey, o.context = key, slices.Clone(context)
			o.refer(c.uses)
			c.objects[key], c.lastID[kind] = r, id
			prm.OutNumber.Set(c.out, id)
			return
		}
	}
	refuse(prm.StatusLimitExceeded, "no %s is left", kind)
}

// refer replaces the objects that o keeps alive.
func (o *object) refer(uses []*object) {
	for _, used := range o.uses {
		used.users--
	}
	o.uses = uses
	for _, used := range uses {
		used.users++
	}
}

func (c *call) destroy(kind Kind, id uint32) {
	o := find[resource](c, kind, id).header()
	if o.users > 0 {
		for _, r := range c.objects {
			if user := r.header(); slices.Contains(user.uses, o) {
				refuse(prm.StatusBadResourceState, "%s %#x is still used by %s %#x", kind, id, user.kind, user.id)
			}
		}
	}
	c.remove(o)
}

func (m *Model) remove(o *object) {
	o.refer(nil)
	delete(m.objects, o.objectKey)
	if o.release != nil {
		o.release()
	}
}

// allocator is the command that makes an object which is only a number.
func allocator(kind Kind) command {
	return command{run: func(c *call) { c.add(kind, new(object), nil) }}
}

// destroyer is the command that destroys the object named in its header.
func destroyer(kind Kind) command {
	return command{run: func(c *call) { c.destroy(kind, c.number()) }}
}

// querier is the command that returns an object's context.
func querier(kind Kind, at prm.Part) command {
	return command{run: func(c *call) { copy(c.out[at.Offset:], find[resource](c, kind, c.number()).header().context) }}
}

// liveObjects describes the objects, sorted by kind and number.
func (m *Model) liveObjects() (live []Object) {
	for _, r := range m.objects {
		o := r.header()
		live = append(live, Object{o.kind, o.id, slices.Clone(o.context)})
	}
	slices.SortFunc(live, func(a, b Object) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.ID, b.ID)) })
	return live
}

// abandonObjects drops, and records, what the driver did not destroy.
func (m *Model) abandonObjects() {
	m.record.abandoned = appendBounded(m.record.abandoned, m.liveObjects()...)
	for _, r := range m.objects {
		m.remove(r.header())
	}
}
