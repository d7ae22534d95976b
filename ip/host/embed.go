package host

import (
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// Embed is [Host.Attach] for a loop that leases and polls the queues itself, such as one that serves
// several hosts. tx has a queue for each link. The loop calls [Worker.Input] and [Worker.Turn], and
// none of Running, Frames, Receive, Wake and WakeWithin.
//
// Unless vlan is 0, it tags the host's neighbour messages, ICMP errors and answers to pings. Every
// other tag is the program's to add or remove.
func (h *Host) Embed(ew *eal.Worker, tx []*ethdev.TxQueue, vlan uint16) *Worker {
	w := h.newWorker(ew.Cache(h.ports[0].Pool()), ew.Now())
	w.eal, w.index, w.tx, w.vlan = ew, ew.Index(), tx, vlan
	return w
}

// Turn sends what waits and runs the timers of an embedded worker. Call it on each turn of the
// loop, after eal.Worker.Running, with the runtime's time.
func (w *Worker) Turn(now time.Duration) {
	w.flush()
	w.beginTurn(now)
}

// transmitOwn sends a frame that the program has not asked for.
func (w *Worker) transmitOwn(link int, b mbuf.Buf) {
	if w.vlan != 0 {
		b.SetVLAN(mbuf.VLAN{TPID: uint16(packet.EtherTypeVLAN), TCI: w.vlan})
	}
	w.Transmit(link, b)
}
