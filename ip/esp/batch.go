package esp

import (
	"encoding/binary"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/ip/internal/encap"
)

// worker is one worker's own. Receiving may send a reply, so each direction has its batch.
type worker struct {
	owner     *host.Worker
	queue     *cryptodev.QueuePair
	out, in   batch
	delivered encap.Batch[*Tunnel]
	ops, done [host.BurstSize]*cryptodev.Op
}

// batch is packets of one tunnel that go to the device together.
type batch struct {
	tunnel *Tunnel
	n      int
	jobs   [host.BurstSize]job
}

type job struct {
	packet   encap.Payload
	op       cryptodev.Op
	sequence uint64
	outerLen int // of the headers that were trimmed from a received packet
	aad      [12]byte
}

// describe sets up the operation on length bytes behind the ESP header (RFC 4106, sections 4 and 5).
func (j *job) describe(a *association, esn bool, length int) {
	aad := binary.BigEndian.AppendUint32(j.aad[:0], a.spi)
	if esn {
		aad = binary.BigEndian.AppendUint32(aad, uint32(j.sequence>>32))
	}
	j.op = cryptodev.Op{Session: a.session, Src: j.packet.Buf, Offset: headerLen, Length: length, AAD: binary.BigEndian.AppendUint32(aad, uint32(j.sequence))}
	copy(j.op.IV[:], a.salt[:])
	copy(j.op.IV[saltLen:], j.packet.Bytes()[ivAt:headerLen])
}

// run returns when the device has finished the operations, or will not. Those that it did not take stay pending.
func (s *worker) run(w *host.Worker, device *cryptodev.Device, ops []*cryptodev.Op) {
	if w.EAL() == nil { // nothing would end the lease of an unpinned worker
		queue, err := device.Lease(w.Index())
		if err != nil {
			return
		}
		defer queue.Release()
		s.owner, s.queue = nil, queue
	} else if s.owner != w {
		queue, err := device.QueuePair(w.EAL())
		if err != nil {
			return
		}
		s.owner, s.queue = w, queue
	}
	for spins := 1; len(ops) > 0 && s.queue.Err() == nil || s.queue.InFlight() > 0; spins++ {
		ops = ops[s.queue.Enqueue(ops):]
		s.queue.Dequeue(s.done[:])
		if spins%(1<<20) == 0 && w.EAL() != nil && w.EAL().Context().Err() != nil { // a device that hangs must not keep the program from ending
			s.queue.Release()
			s.owner = nil
			return
		}
	}
}
