package virtio

import (
	"context"
	"errors"
	"time"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/proto/vhostuser"
)

const (
	// stopTimeout bounds how long a back end that hangs can delay closing the port.
	stopTimeout = 2 * time.Second

	statusNegotiated = virtio.StatusAcknowledge | virtio.StatusDriver | virtio.StatusFeaturesOK
)

var (
	errAbsent   = errors.New("no back end listens")
	errWentAway = errors.New("the back end went away")
	errJammed   = errors.New("the back end filled the counter of an eventfd")
)

// socket is the vhost-user transport: one connection to a back end.
type socket struct {
	vhostuser.Client
	device      *userDevice
	hasProtocol bool
}

func (t *socket) negotiate(choose func(virtio.Features) (virtio.Features, error)) (plan, error) {
	p := plan{pairs: 1, ringSize: t.device.rings.Size, shared: true, copies: !t.device.options.SharePool}
	offered := virtio.Features(t.Greet(vhostuser.ProtocolMultiQueue | vhostuser.ProtocolReplyAck | vhostuser.ProtocolStatus))
	t.hasProtocol = offered.Has(vhostuser.FeatureProtocol)
	if t.Protocol&vhostuser.ProtocolMultiQueue != 0 && offered.Has(virtio.NetMultiQueue) {
		p.pairs = int(max(1, min(t.Get(vhostuser.Message{Request: vhostuser.GetQueueNum}), uint64(t.device.setup.Queues))))
	}
	if t.Err == nil {
		p.features, t.Err = choose(offered)
	}
	if !p.features.Has(virtio.RingPacked) {
		// Without it, each side's requests share a cache line with its index, so
		// every burst would fetch that line from the other CPU.
		p.features |= offered & virtio.EventIndex
	}
	if p.pairs > 1 {
		p.features |= virtio.NetMultiQueue
	}
	t.Set(vhostuser.U64(vhostuser.SetFeatures, uint64(p.features|offered&vhostuser.FeatureProtocol)))
	t.SetStatus(uint8(statusNegotiated))
	return p, t.Err
}

func (t *socket) start(s *session) error {
	u, rings := t.device, s.rings
	u.latest.Store(s)
	for _, r := range rings { // DPDK learns from these how many rings there are
		t.Set(vhostuser.VringFile(vhostuser.SetVringCall, r.index, int(u.calls[r.index])))
	}
	t.Set(memTable(s.block.Block, s.pool.Block()))
	var base uint32
	if s.features.Has(virtio.RingPacked) {
		base = virtio.PackedWrap<<16 | virtio.PackedWrap // the used and the available position
	}
	for _, r := range rings {
		t.SetRing(vhostuser.SetVringNum, r.index, uint32(r.Size()))
		t.SetRing(vhostuser.SetVringBase, r.index, base)
		t.Set(vhostuser.New(vhostuser.SetVringAddr, vhostuser.VringAddr{Index: uint32(r.index), Desc: r.areas[0], Avail: r.areas[1], Used: r.areas[2]}))
		t.Set(vhostuser.VringFile(vhostuser.SetVringKick, r.index, int(u.kicks[r.index])))
		r.kick = u.kicks[r.index].SignalShared
	}
	if t.hasProtocol {
		for _, r := range rings {
			t.SetRing(vhostuser.SetVringEnable, r.index, 1)
		}
	}
	t.SetStatus(uint8(statusNegotiated | virtio.StatusDriverOK))
	t.Get(vhostuser.Message{Request: vhostuser.GetFeatures}) // its reply shows that all the above is done
	return t.Err
}

func memTable(blocks ...*hugepage.Block) vhostuser.Message {
	var regions []vhostuser.MemRegion
	var fds []int
	for _, block := range blocks {
		fd, offset := block.File()
		addr, page := uint64(block.Addr()), uint64(block.PageSize())
		size := (uint64(block.Size()) + page - 1) / page * page
		regions = append(regions, vhostuser.MemRegion{GuestAddr: addr, UserAddr: addr, Size: size, Offset: uint64(offset)})
		fds = append(fds, fd)
	}
	return vhostuser.MemTable(regions, fds)
}

func (t *socket) wait(s *session) error {
	_ = t.Conn.SetDeadline(time.Time{}) // Read fails if it is closed
	interrupted := make(chan struct{})
	keep := context.AfterFunc(s.ctx, func() {
		_ = t.Conn.SetReadDeadline(time.Now())
		close(interrupted)
	})
	n, _ := t.Conn.Read(make([]byte, 1))
	switch {
	case !keep():
		<-interrupted
		return nil
	case n > 0:
		return errors.New("the back end sent a message that nobody asked for")
	}
	return errWentAway
}

// stop asks for each ring's position, which a back end gives once it has let go
// of the ring. One that does not answer has no more power than it had before.
func (t *socket) stop(s *session) error {
	_ = t.Conn.SetDeadline(time.Now().Add(stopTimeout)) // Call fails if it is closed
	for _, r := range s.rings {
		if _, err := vhostuser.Call(t.Conn, vhostuser.New(vhostuser.GetVringBase, vhostuser.VringState{Index: uint32(r.index)})); err != nil {
			break
		}
	}
	return nil
}
