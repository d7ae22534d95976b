// Package frontend plays a virtual machine with one pair of virtio-net rings, to
// check a vhost-user back end. Unlike the virtio-user driver, it takes a host
// notifier and asks for a dirty log, as QEMU does.
package frontend

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	vu "github.com/gopmd/gopmd/internal/proto/vhostuser"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/internal/sys/unixsock"
)

// The rings.
const (
	Rx = 0
	Tx = 1
)

// The guest has two regions with a gap between them: its rings, and then a page for each buffer.
const (
	RingSize   = 64
	page       = 4096
	region     = 1 << 20
	ringsAt    = 1 << 30
	buffersAt  = ringsAt + 2*region
	headerLen  = 12
	features   = virtio.Version1 | vu.FeatureProtocol
	driverIsOK = 0xf
)

const patience = 30 * time.Second

// Guest is a connected front end. It belongs to one goroutine.
type Guest struct {
	client   vu.Client
	channel  *net.UnixConn // for the back end's requests
	memory   []byte
	log      []byte
	rings    [2]virtio.Split
	offered  [2]uint16
	kicks    [2]eventfd.FD
	calls    [2]eventfd.FD
	notifier [2]barrier.Region
	undo     []func() error
}

// Connect starts both rings, without buffers.
func Connect(socket string) (_ *Guest, err error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, err
	}
	g := &Guest{client: vu.Client{Conn: conn}, undo: []func() error{conn.Close}}
	if err := g.start(); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

func (g *Guest) start() (err error) {
	c := &g.client
	c.Greet(vu.ProtocolReplyAck | vu.ProtocolLog | vu.ProtocolStatus | vu.ProtocolHostNotifier)
	fd, memory, err := g.share(2 * region)
	if err := errors.Join(err, g.openChannel()); err != nil {
		return err
	}
	g.memory = memory
	c.Set(vu.U64(vu.SetFeatures, uint64(features)))
	c.Set(vu.MemTable([]vu.MemRegion{
		{GuestAddr: ringsAt, UserAddr: ringsAt, Size: region}, {GuestAddr: buffersAt, UserAddr: buffersAt, Size: region, Offset: region},
	}, []int{fd, fd}))
	for i := range g.rings {
		area, at := memory[3*i*page:], uint64(ringsAt+3*i*page)
		g.rings[i], err = virtio.NewSplit(RingSize, area, area[page:], area[2*page:])
		if err := errors.Join(err, g.newEvent(&g.kicks[i]), g.newEvent(&g.calls[i])); err != nil {
			return err
		}
		c.SetRing(vu.SetVringNum, i, RingSize)
		c.SetRing(vu.SetVringBase, i, 0)
		c.Set(vu.New(vu.SetVringAddr, vu.VringAddr{Index: uint32(i), Desc: at, Avail: at + page, Used: at + 2*page}))
		c.Set(vu.VringFile(vu.SetVringCall, i, int(g.calls[i])))
		c.Set(vu.VringFile(vu.SetVringKick, i, int(g.kicks[i])))
		c.SetRing(vu.SetVringEnable, i, 1)
	}
	c.SetStatus(driverIsOK)
	return g.sync()
}

// sync returns once the back end has acted on every request.
func (g *Guest) sync() error {
	g.client.Get(vu.Message{Request: vu.GetFeatures})
	return g.client.Err
}

func (g *Guest) call(request vu.Message) (vu.Message, error) {
	if err := g.client.Conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return vu.Message{}, err
	}
	return vu.Call(g.client.Conn, request)
}

func (g *Guest) share(size int) (fd int, memory []byte, err error) {
	if fd, err = unix.MemfdCreate("guest", unix.MFD_CLOEXEC); err != nil {
		return -1, nil, err
	}
	g.undo = append(g.undo, func() error { return unix.Close(fd) })
	if err := unix.Ftruncate(fd, int64(size)); err != nil {
		return -1, nil, err
	}
	m, err := shm.Map(fd, 0, uint64(size))
	if err == nil {
		g.undo = append(g.undo, m.Close)
	}
	return fd, m.Bytes, err
}

func (g *Guest) newEvent(fd *eventfd.FD) (err error) {
	if *fd, err = eventfd.New(); err == nil {
		g.undo = append(g.undo, func() error { fd.Close(); return nil })
	}
	return err
}

func (g *Guest) openChannel() error {
	if !g.OffersNotifiers() {
		return nil
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	g.client.Set(vu.Message{Request: vu.SetBackendReqFD, FDs: pair[1:]})
	ours := os.NewFile(uintptr(pair[0]), "channel")
	conn, err := net.FileConn(ours)
	if err == nil {
		g.channel, g.undo = conn.(*net.UnixConn), append(g.undo, conn.Close)
	}
	return errors.Join(err, ours.Close(), unix.Close(pair[1]))
}

// OffersNotifiers reports whether the back end said that it has host notifiers.
func (g *Guest) OffersNotifiers() bool {
	return g.client.Protocol&vu.ProtocolHostNotifier == vu.ProtocolHostNotifier
}

// TakeNotifier waits for the back end to give a ring its doorbell, and maps that.
// The ring's kicks then bypass the back end.
func (g *Guest) TakeNotifier() (ring int, err error) {
	if err := g.channel.SetDeadline(time.Now().Add(patience)); err != nil {
		return 0, err
	}
	m, err := vu.Read(g.channel)
	if err != nil {
		return 0, fmt.Errorf("waiting for a host notifier: %w", err)
	}
	defer unixsock.CloseAll(m.FDs)
	area, err := vu.Decode[vu.NotifierArea](m)
	if err != nil || m.Request != vu.BackendHostNotifier || len(m.FDs) != 1 || area.Ring > Tx || area.Size != uint64(os.Getpagesize()) {
		return 0, errors.Join(fmt.Errorf("request %d, with %+v and %d descriptors, is not a ring's page", m.Request, area, len(m.FDs)), err)
	}
	mapped, err := unix.Mmap(m.FDs[0], int64(area.Offset), int(area.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return 0, fmt.Errorf("mapping the host notifier: %w", err)
	}
	g.undo = append(g.undo, func() error { return unix.Munmap(mapped) })
	if g.notifier[area.Ring], err = barrier.NewRegion(mapped, binary.LittleEndian); err == nil && m.Flags&vu.FlagNeedReply != 0 {
		reply := vu.U64(m.Request, 0)
		reply.Flags = vu.FlagReply
		err = vu.Write(g.channel, reply)
	}
	return int(area.Ring), err
}

// StartLog has the back end mark the pages that it writes, as for a migration.
func (g *Guest) StartLog() error {
	fd, log, err := g.share((buffersAt + region) / page / 8)
	if err != nil {
		return err
	}
	g.log = log
	if _, err := g.call(vu.New(vu.SetLogBase, vu.LogArea{Size: uint64(len(log))}, fd)); err != nil {
		return err
	}
	g.client.Set(vu.U64(vu.SetFeatures, uint64(features|vu.FeatureLogAll)))
	return g.sync()
}

func bufferAt(ring int, n uint16) int { return (ring*RingSize + int(n%RingSize)) * page }

// Offer gives a ring a buffer, which on Tx has the frame, and kicks it.
func (g *Guest) Offer(ring int, frame []byte) {
	r, n := g.rings[ring], g.offered[ring]
	length, flags := page, uint16(virtio.DescWrite)
	if ring == Tx {
		length, flags = headerLen+copy(g.memory[region+bufferAt(Tx, n):][headerLen:page], frame), 0
	}
	r.Desc[n%RingSize] = virtio.SplitDesc{Addr: virtio.LE64(uint64(buffersAt + bufferAt(ring, n))), Len: virtio.LE32(uint32(length)), Flags: virtio.LE16(flags)}
	r.AvailRing[n%RingSize] = virtio.LE16(n % RingSize)
	g.offered[ring]++
	barrier.StoreRelease16(&r.Avail.Index, virtio.LE16(n+1))
	if g.notifier[ring].Len() > 0 {
		g.notifier[ring].Write16(0, uint16(ring)) // as a virtio driver does
	} else {
		g.kicks[ring].Signal()
	}
}

// Idle reports whether a ring has used every buffer.
func (g *Guest) Idle(ring int) bool {
	return virtio.LE16(barrier.LoadAcquire16(&g.rings[ring].Used.Index)) == g.offered[ring]
}

// Interrupted reports whether a ring has interrupted since the last call.
func (g *Guest) Interrupted(ring int) bool { return g.calls[ring].Clear() }

// Received returns the frame in the last buffer of an idle Rx, and whether the log has its page.
func (g *Guest) Received() (frame []byte, logged bool) {
	n := g.offered[Rx] - 1
	at, length := bufferAt(Rx, n), virtio.LE32(g.rings[Rx].UsedRing[n%RingSize].Len)
	bit := (buffersAt + at) / page
	return g.memory[region+at:][headerLen:min(max(length, headerLen), page)], g.log != nil && g.log[bit/8]>>(bit%8)&1 != 0
}

// Stop stops both rings, and requires that they end where the guest has got to.
func (g *Guest) Stop() error {
	for i := range g.rings {
		reply, err := g.call(vu.New(vu.GetVringBase, vu.VringState{Index: uint32(i)}))
		if err != nil {
			return err
		}
		state, err := vu.Decode[vu.VringState](reply)
		if used := virtio.LE16(barrier.LoadAcquire16(&g.rings[i].Used.Index)); err != nil || state.Num != uint32(used) {
			return errors.Join(fmt.Errorf("ring %d stopped at %d, having used %d buffers", i, state.Num, used), err)
		}
	}
	return nil
}

// Close disconnects.
func (g *Guest) Close() (err error) {
	for _, undo := range g.undo {
		err = errors.Join(err, undo())
	}
	g.undo = nil
	return err
}
