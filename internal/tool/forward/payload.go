package forward

import (
	"cmp"
	"slices"

	"github.com/gopmd/gopmd/internal/monitor/traffic"
	"github.com/gopmd/gopmd/mbuf"
)

// A generated frame is zeros after its front. The buffers of a port's pool have
// held received packets, so a generator must clear each of them. It saves that
// work with a blank pool, in whose buffers nothing but fronts is ever written.

// makeBlankPool gives a blank pool to the outputs that send only long generated
// frames, if their driver takes any pool's buffers and lets no peer write to them.
func (e *Engine) makeBlankPool() {
	c := &e.config
	if !c.Mode.generates() || len(c.PortModes) > 0 || c.Traffic.frameLen() <= len(front{}) {
		return
	}
	// A jumbo frame in one buffer has no later segments to erase.
	const mostRoom, inFlight = 16 << 10, 1024
	portRoom := e.ports[0].Pool().DataRoom()
	dataRoom := max(portRoom, min(slices.Max(c.Traffic.Segments), mostRoom))
	perFrame := len(c.Traffic.Segments) + c.Traffic.frameLen()/dataRoom
	chained := len(c.Traffic.Segments) > 1 || c.Traffic.frameLen() > portRoom
	var outputs []int
	queues, inRings := 0, 0
	for i, port := range e.ports {
		_, txQueues := port.QueueCounts()
		switch {
		case port.Driver() == "net_mlx5": // which sends in place from any pool
			inRings += txQueues * inFlight
		case port.Driver() == "net_ring" && chained: // whose slots hold whole chains, and would empty the ports' pool
			inRings += txQueues * cmp.Or(c.Depth, inFlight) * perFrame
		case !traffic.CopiesFrames(e.rt, port):
			continue
		}
		outputs, queues = append(outputs, i), queues+txQueues
	}
	if queues == 0 {
		return
	}
	burst := c.Burst * perFrame
	cacheSize := min(burst, MaxBurst)
	name := "generated"
	if slices.ContainsFunc(mbuf.Pools(e.rt.Memory()), func(p *mbuf.Pool) bool { return p.Name() == name }) {
		name = "" // a ring still has frames of an earlier run
	}
	pool, err := mbuf.NewPool(e.rt.Memory(), mbuf.PoolConfig{
		Name: name, DataRoom: dataRoom, CacheSize: cacheSize, Size: inRings + queues*burst + min(queues, e.rt.Workers())*2*cacheSize,
	})
	if err != nil {
		e.log.Info().Err(err).Msg("generating more slowly, in the ports' own pool")
		return
	}
	for _, i := range outputs {
		e.blankPools[i] = pool
	}
}

// erase clears what a frame's buffers may have held before. In a blank pool that
// is at most the front of another frame.
func (g *generator) erase(b mbuf.Buf) {
	for data := range b.Segments() {
		if g.blank && len(data) >= len(front{}) {
			*(*front)(data) = front{}
		} else {
			clear(data)
		}
	}
}
