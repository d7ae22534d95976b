package virtio

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	"github.com/gopmd/gopmd/internal/proto/vhostuser"
)

const (
	replyTimeout = 10 * time.Second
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
	device      *userDevice
	conn        *net.UnixConn
	hasProtocol bool
	protocol    vhostuser.Protocol
	err         error // the first; no request follows it
}

// get sends a request that is answered by a number.
func (t *socket) get(request vhostuser.Message) (value uint64) {
	if t.err != nil {
		return 0
	}
	_ = t.conn.SetDeadline(time.Now().Add(replyTimeout)) // Call fails if it is closed
	var reply vhostuser.Message
	if reply, t.err = vhostuser.Call(t.conn, request); t.err == nil {
		if value, t.err = vhostuser.Decode[uint64](reply); t.err != nil {
			t.err = fmt.Errorf("the reply to %v: %w", request.Request, t.err)
		}
	}
	return value
}

// set sends a request, and awaits its acknowledgement if the back end gives them.
func (t *socket) set(request vhostuser.Message) {
	switch {
	case t.err != nil:
	case t.protocol&vhostuser.ProtocolReplyAck == 0:
		t.err = vhostuser.Write(t.conn, request)
	default:
		if request.Flags |= vhostuser.FlagNeedReply; t.get(request) != 0 && t.err == nil {
			t.err = fmt.Errorf("it refused %v", request.Request)
		}
	}
}

func (t *socket) setRing(request vhostuser.Request, r *ring, value uint32) {
	t.set(vhostuser.New(request, vhostuser.VringState{Index: uint32(r.index), Num: value}))
}

func (t *socket) setStatus(status virtio.Status) {
	if t.protocol&vhostuser.ProtocolStatus != 0 {
		t.set(vhostuser.U64(vhostuser.SetStatus, uint64(status)))
	}
}

func (t *socket) negotiate(choose func(virtio.Features) (virtio.Features, error)) (plan, error) {
	p := plan{pairs: 1, ringSize: t.device.rings.Size, shared: true, copies: !t.device.options.SharePool}
	t.set(vhostuser.Message{Request: vhostuser.SetOwner})
	offered := virtio.Features(t.get(vhostuser.Message{Request: vhostuser.GetFeatures}))
	if t.hasProtocol = offered.Has(vhostuser.FeatureProtocol); t.hasProtocol {
		protocol := vhostuser.Protocol(t.get(vhostuser.Message{Request: vhostuser.GetProtocolFeatures}))
		protocol &= vhostuser.ProtocolMultiQueue | vhostuser.ProtocolReplyAck | vhostuser.ProtocolStatus
		t.set(vhostuser.U64(vhostuser.SetProtocolFeatures, uint64(protocol)))
		t.protocol = protocol
	}
	if t.protocol&vhostuser.ProtocolMultiQueue != 0 && offered.Has(virtio.NetMultiQueue) {
		p.pairs = int(max(1, min(t.get(vhostuser.Message{Request: vhostuser.GetQueueNum}), uint64(t.device.setup.Queues))))
	}
	if t.err == nil {
		p.features, t.err = choose(offered)
	}
	if !p.features.Has(virtio.RingPacked) {
		// Without it, each side's requests share a cache line with its index, so
		// every burst would fetch that line from the other CPU.
		p.features |= offered & virtio.EventIndex
	}
	if p.pairs > 1 {
		p.features |= virtio.NetMultiQueue
	}
	t.set(vhostuser.U64(vhostuser.SetFeatures, uint64(p.features|offered&vhostuser.FeatureProtocol)))
	t.setStatus(statusNegotiated)
	return p, t.err
}

func (t *socket) start(s *session) error {
	u, rings := t.device, s.rings()
	u.latest.Store(s)
	for _, r := range rings { // DPDK learns from these how many rings there are
		t.set(vhostuser.VringFile(vhostuser.SetVringCall, r.index, int(u.calls[r.index])))
	}
	t.set(memTable(s.block, s.pool.Block()))
	var base uint32
	if s.features.Has(virtio.RingPacked) {
		base = virtio.PackedWrap<<16 | virtio.PackedWrap // the used and the available position
	}
	for _, r := range rings {
		t.setRing(vhostuser.SetVringNum, r, uint32(r.size()))
		t.setRing(vhostuser.SetVringBase, r, base)
		t.set(vhostuser.New(vhostuser.SetVringAddr, vhostuser.VringAddr{Index: uint32(r.index), Desc: r.areas[0], Avail: r.areas[1], Used: r.areas[2]}))
		t.set(vhostuser.VringFile(vhostuser.SetVringKick, r.index, int(u.kicks[r.index])))
		r.kick = u.kicks[r.index].SignalShared
	}
	if t.hasProtocol {
		for _, r := range rings {
			t.setRing(vhostuser.SetVringEnable, r, 1)
		}
	}
	t.setStatus(statusNegotiated | virtio.StatusDriverOK)
	t.get(vhostuser.Message{Request: vhostuser.GetFeatures}) // its reply shows that all the above is done
	return t.err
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
	_ = t.conn.SetDeadline(time.Time{}) // Read fails if it is closed
	interrupted := make(chan struct{})
	keep := context.AfterFunc(s.ctx, func() {
		_ = t.conn.SetReadDeadline(time.Now())
		close(interrupted)
	})
	n, _ := t.conn.Read(make([]byte, 1))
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
	_ = t.conn.SetDeadline(time.Now().Add(stopTimeout)) // Call fails if it is closed
	for _, r := range s.rings() {
		if _, err := vhostuser.Call(t.conn, vhostuser.New(vhostuser.GetVringBase, vhostuser.VringState{Index: uint32(r.index)})); err != nil {
			break
		}
	}
	return nil
}
