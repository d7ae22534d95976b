package mlx5model

import (
	"slices"
	"sync"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// maxCrossing bounds the frames that wait to pass between an adapter's functions.
const maxCrossing = 1 << 14

// lag is what the two functions of an adapter share. While the first has a vport
// LAG, it receives from both ports, and sends through the one that a TIS picks.
type lag struct {
	mu       sync.Mutex
	context  []byte // nil without a LAG
	merged   bool   // there is a vport LAG
	crossing [2][]crossing
}

// crossing is a frame on its way to the other function.
type crossing struct {
	bytes []byte
	send  bool // else it is to be steered
}

// Pair makes two models, which no driver has seen yet, the functions of one adapter
// whose ports can be bonded.
func Pair(first, second *Model) {
	shared := new(lag)
	for i, m := range []*Model{first, second} {
		m.lag, m.lagIndex, m.adapterGUID = shared, i, prm.VportSystemGUID.Get(first.port.vport)
		m.Reset()
	}
}

func init() {
	addEngine(engine{advertise: advertiseLAG, poll: (*Model).pollLAG})
	change := func(in int, exists bool, run func(*call, *lag)) command {
		return command{in: in, run: func(c *call) {
			require(c.lag != nil && c.lagIndex == 0, "the function is not a LAG's master")
			c.lag.mu.Lock()
			defer c.lag.mu.Unlock()
			if (c.lag.context != nil) != exists {
				refuse(prm.StatusBadResourceState, "a LAG exists: %v", !exists)
			}
			run(c, c.lag)
		}}
	}
	addCommands(map[prm.Opcode]command{
		prm.OpCreateLAG:       change(0, false, func(c *call, l *lag) { l.context = slices.Clone(c.in[8:]) }),
		prm.OpModifyLAG:       change(prm.In.Size+prm.LAG.Size, true, func(c *call, l *lag) { l.context = slices.Clone(c.in[prm.In.Size:]) }),
		prm.OpQueryLAG:        change(0, true, func(c *call, l *lag) { copy(c.out[8:], l.context) }),
		prm.OpDestroyLAG:      change(0, true, func(_ *call, l *lag) { l.context, l.merged = nil, false }),
		prm.OpCreateVportLAG:  change(0, true, func(_ *call, l *lag) { l.merged = true }),
		prm.OpDestroyVportLAG: change(0, true, func(_ *call, l *lag) { l.merged = false }),
	})
}

func advertiseLAG(m *Model, c Capabilities) {
	if m.lag != nil {
		setFlags(c.general(), prm.CapLAGMaster, prm.CapVportGroupManager)
		setFields(c.general(), map[prm.Field]uint32{prm.CapLAGPorts: 2, prm.CapNativePort: uint32(m.lagIndex + 1)})
		prm.VportSystemGUID.Set(m.port.vport, m.adapterGUID)
	}
}

// cross passes a frame to the other function, if there is a vport LAG and wanted agrees.
func (m *Model) cross(c crossing, wanted func(context []byte) bool) bool {
	l := m.lag
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.merged || !wanted(l.context) {
		return false
	}
	if queue := &l.crossing[1-m.lagIndex]; len(*queue) < maxCrossing {
		*queue = append(*queue, crossing{slices.Clone(c.bytes), c.send})
	}
	return true
}

func (m *Model) receiveThroughPartner(frame []byte) bool {
	return m.cross(crossing{bytes: frame}, func([]byte) bool { return m.lagIndex == 1 })
}

// demultiplex is the LAG's own table, which returns a frame to its port's function.
func (m *Model) demultiplex(f *frame) bool {
	return m.cross(crossing{bytes: f.bytes}, func([]byte) bool { return f.fromPartner })
}

func (m *Model) sendThroughPartner(frame []byte) bool {
	return m.cross(crossing{frame, true}, func(context []byte) bool {
		q := m.eswitch.sending
		if q == nil || q.kind != SQ {
			return false
		}
		tisc, port := lookUp[*object](m, TIS, prm.SqcTIS.Get(q.context)).context, prm.LAGFirstPort
		if prm.TiscAffinity.Get(tisc) == 2 {
			port = prm.LAGSecondPort
		}
		return !prm.TiscOwnPort.Get(tisc) && int(port.Get(context)) != m.lagIndex+1
	})
}

func (m *Model) pollLAG() (worked bool) {
	if m.lag == nil {
		return false
	}
	m.lag.mu.Lock()
	arrived := m.lag.crossing[m.lagIndex]
	m.lag.crossing[m.lagIndex] = nil
	m.lag.mu.Unlock()
	for _, c := range arrived {
		if c.send {
			m.putOnWire(c.bytes)
			continue
		}
		f := &m.scratch.received
		f.parse(c.bytes)
		f.fromPartner = m.lagIndex == 0
		m.steer(f)
	}
	return len(arrived) > 0
}
