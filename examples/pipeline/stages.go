package main

import (
	"errors"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/ring"
)

const (
	burstSize = 32
	ringSize  = 512
)

// A stage belongs to one CPU at a time.
type stage interface {
	// start leases the queues that the stage needs, and adds what it reads to in.
	start(w *eal.Worker, in *inputs) error
	// step moves a burst or so without waiting, and returns how many packets.
	step() int
	// blocked reports whether packets wait for room in a ring, which wakes nobody.
	blocked() bool
}

// inputs are what wakes a CPU.
type inputs struct {
	queues []*ethdev.RxQueue
	rings  []ethdev.Ring
}

type pipeline struct {
	receiver    *receiver
	workers     []*worker
	transmitter *transmitter
}

// newPipeline gives each worker a ring in and a ring out, so that every ring has
// one producer and one consumer.
func newPipeline(ports []*ethdev.Port, paths *paths, workers int) (*pipeline, error) {
	// With this key both directions of a connection meet the same worker.
	hasher, err := packet.NewHasher(packet.SymmetricRSSKey(),
		packet.HashIPv4|packet.HashTCPv4|packet.HashUDPv4|packet.HashIPv6|packet.HashTCPv6|packet.HashUDPv6)
	if err != nil {
		return nil, err
	}
	p := &pipeline{
		receiver:    &receiver{ports: ports, paths: paths, hasher: hasher, ended: make([]bool, len(ports))},
		transmitter: &transmitter{ports: ports, paths: paths, failed: make([]bool, len(ports))},
	}
	config := ring.Config{Size: ringSize, SingleProducer: true, SingleConsumer: true}
	for range workers {
		in, inErr := ring.New[mbuf.Buf](config)
		out, outErr := ring.New[mbuf.Buf](config)
		if err := errors.Join(inErr, outErr); err != nil {
			return nil, err
		}
		p.receiver.outs = append(p.receiver.outs, outlet{ring: in})
		p.workers = append(p.workers, &worker{in: in, out: outlet{ring: out}})
		p.transmitter.ins = append(p.transmitter.ins, out)
	}
	return p, nil
}

func (p *pipeline) stages() []stage {
	stages := []stage{p.receiver}
	for _, w := range p.workers {
		stages = append(stages, w)
	}
	return append(stages, p.transmitter)
}

// An outlet keeps what does not fit its ring yet. A stage takes no more until
// its outlets are empty, so overload reaches the port and is counted there.
type outlet struct {
	ring    *ring.Ring[mbuf.Buf]
	waiting int
	bufs    [burstSize]mbuf.Buf
}

func (o *outlet) push() int {
	if o.waiting == 0 {
		return 0
	}
	n := o.ring.EnqueueBurst(o.bufs[:o.waiting])
	o.waiting = copy(o.bufs[:], o.bufs[n:o.waiting])
	return n
}

// The receiver deals packets to the workers by their flow's hash.
type receiver struct {
	ports  []*ethdev.Port
	paths  *paths
	hasher *packet.Hasher
	outs   []outlet
	queues []*ethdev.RxQueue
	ended  []bool // by queue
	next   int    // the queue whose turn it is
	burst  [burstSize]mbuf.Buf
}

func (r *receiver) start(w *eal.Worker, in *inputs) error {
	r.queues = nil
	for _, port := range r.ports {
		rx, err := port.RxQueue(w, 0)
		if err != nil {
			return err
		}
		r.queues, in.queues = append(r.queues, rx), append(in.queues, rx)
	}
	return nil
}

func (r *receiver) blocked() bool {
	for i := range r.outs {
		if r.outs[i].waiting > 0 {
			return true
		}
	}
	return false
}

func (r *receiver) step() (moved int) {
	for i := range r.outs {
		moved += r.outs[i].push()
	}
	if r.blocked() {
		return moved
	}
	for range r.queues {
		if n := r.receive(); n > 0 {
			return moved + n
		}
	}
	return moved
}

// receive takes a burst from the next queue.
func (r *receiver) receive() int {
	from, rx := r.next, r.queues[r.next]
	r.next = (r.next + 1) % len(r.queues)
	n := rx.Receive(r.burst[:])
	for _, b := range r.burst[:n] {
		hash, _ := r.hasher.Frame(b.Bytes()) // 0 for all that is not IP
		out := &r.outs[hash%uint32(len(r.outs))]
		out.bufs[out.waiting] = b
		out.waiting++
	}
	if n == 0 && !r.ended[from] && rx.Err() != nil {
		r.ended[from] = true
		r.paths.end(from, rx.Err())
	}
	return n
}

// A worker sees every packet of its flows, in order, so their state needs no lock.
type worker struct {
	in             *ring.Ring[mbuf.Buf]
	out            outlet
	packets, bytes uint64
}

func (w *worker) start(_ *eal.Worker, in *inputs) error {
	in.rings = append(in.rings, w.in)
	return nil
}

func (w *worker) blocked() bool { return w.out.waiting > 0 }

func (w *worker) step() int {
	if w.out.waiting == 0 {
		w.out.waiting = w.in.DequeueBurst(w.out.bufs[:])
		for _, b := range w.out.bufs[:w.out.waiting] {
			w.process(b)
		}
	}
	return w.out.push()
}

// process is the place for your own work.
func (w *worker) process(b mbuf.Buf) {
	w.packets++
	w.bytes += uint64(b.Len())
}

// The transmitter joins port 0 to 1, 2 to 3, and one that is left over to itself.
type transmitter struct {
	ports  []*ethdev.Port
	ins    []*ring.Ring[mbuf.Buf]
	queues []*ethdev.TxQueue // by the port that a packet came from
	failed []bool            // by queue
	paths  *paths
	burst  [burstSize]mbuf.Buf
}

func (*transmitter) blocked() bool { return false }

func (t *transmitter) start(w *eal.Worker, in *inputs) error {
	for _, r := range t.ins {
		in.rings = append(in.rings, r)
	}
	t.queues = nil
	for from := range t.ports {
		tx, err := t.ports[min(from^1, len(t.ports)-1)].TxQueue(w, 0)
		if err != nil {
			return err
		}
		t.queues = append(t.queues, tx)
	}
	return nil
}

func (t *transmitter) step() (moved int) {
	for _, in := range t.ins {
		n := in.DequeueBurst(t.burst[:])
		for _, b := range t.burst[:n] {
			t.queues[b.Port()].Buffer(b)
		}
		moved += n
	}
	for from, tx := range t.queues {
		if tx.Flush(); moved == 0 {
			tx.Send(nil) // lets the driver finish with what has gone out
		}
		if !t.failed[from] && tx.Err() != nil {
			t.failed[from] = true
			t.paths.end(from, tx.Err())
		}
	}
	return moved
}
