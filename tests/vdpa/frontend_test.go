package vdpa_test

import (
	"bytes"
	"encoding/binary"
	"net"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/eal/cpu"
	"github.com/gopmd/gopmd/internal/abi/virtio"
	vu "github.com/gopmd/gopmd/internal/proto/vhostuser"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/sys/shm"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/vdpa"
	_ "github.com/gopmd/gopmd/pmd/vdpa/mlx5vdpa"
	"github.com/gopmd/gopmd/sim"
)

var must = testenv.Must

// onEachFirmware runs a test with ordinary firmware, and with relaxed-only.
func onEachFirmware(t *testing.T, test func(t *testing.T, profile string)) {
	for _, profile := range []string{"cx6dx", "ro-only"} {
		t.Run(profile, func(t *testing.T) { test(t, profile) })
	}
}

// rig is a model that serves a socket.
type rig struct {
	*mlx5model.Model
	host   *sim.Host
	device *vdpa.Device
	socket string
	idle   int // objects without a front end
}

func newRig(t *testing.T, config mlx5model.Config) *rig { return newRigOn(t, config, cpu.Info{}) }

func newRigOn(t *testing.T, config mlx5model.Config, processor cpu.Info) *rig {
	m, err := mlx5model.New(config)
	must(t, err)
	rt, slot := sim.Start(t, m)
	mlx5.Tune(rt, mlx5.Tuning{CPU: &processor})
	r := &rig{Model: m, host: slot.Host(), socket: testenv.SocketPath(t)}
	r.device, err = vdpa.Open(rt, slot.Address(), vdpa.Config{Socket: r.socket, Queues: 2})
	must(t, err)
	r.idle = len(m.Objects())
	t.Cleanup(func() {
		down := r.device.Err()
		must(t, r.device.Close())
		if faults, left := m.Errors(), append(m.Abandoned(), m.Objects()...); len(faults)+len(left) > 0 || t.Failed() {
			t.Errorf("faults %q, leaks %v, state %v", faults, left, down)
		}
	})
	return r
}

// The guest has its rings in one region, and its buffers in another past 4 GiB.
const ringSize, half, high = 32, 1 << 19, 5 << 30

type frontEnd struct {
	t           *testing.T
	conn        *net.UnixConn
	fd, logFD   int
	memory, log []byte
	rings       [4]virtio.Split
	kicks       [4]eventfd.FD
	call        eventfd.FD
	pairs       int  // that connect starts
	polled      bool // the first ring has no kick descriptor
	sent        uint16
}

func sharedFile(t *testing.T, size int) (int, []byte) {
	fd, err := unix.MemfdCreate("guest", unix.MFD_CLOEXEC)
	must(t, err, unix.Ftruncate(fd, int64(size)))
	m, err := shm.Map(fd, 0, uint64(size))
	must(t, err)
	t.Cleanup(func() { must(t, m.Close(), unix.Close(fd)) })
	return fd, m.Bytes
}

func newEvent(t *testing.T) eventfd.FD {
	fd, err := eventfd.New()
	must(t, err)
	t.Cleanup(fd.Close)
	return fd
}

func newFrontEnd(t *testing.T) *frontEnd {
	f := &frontEnd{t: t, pairs: 1, call: newEvent(t)}
	f.fd, f.memory = sharedFile(t, 2*half)
	f.logFD, f.log = sharedFile(t, (high+half)>>15)
	for i := range f.rings {
		area := f.memory[i<<14:]
		f.rings[i], _ = virtio.NewSplit(ringSize, area, area[4096:], area[8192:])
		f.kicks[i] = newEvent(t)
	}
	return f
}

func (f *frontEnd) ask(m vu.Message) vu.Message {
	m.Flags = vu.FlagNeedReply
	reply, err := vu.Call(f.conn, m)
	must(f.t, err)
	return reply
}

func (f *frontEnd) setMemory() {
	f.ask(vu.MemTable([]vu.MemRegion{{Size: half}, {GuestAddr: high, Size: half, UserAddr: half, Offset: half}}, []int{f.fd, f.fd}))
}

func (f *frontEnd) connect(r *rig) {
	var err error
	f.conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: r.socket})
	must(f.t, err)
	f.ask(vu.U64(vu.SetProtocolFeatures, uint64(vu.ProtocolReplyAck|vu.ProtocolLog)))
	f.ask(vu.U64(vu.SetFeatures, uint64(virtio.Version1|vu.FeatureLogAll|vu.FeatureProtocol)))
	f.ask(vu.New(vu.SetLogBase, vu.LogArea{Size: uint64(len(f.log))}, f.logFD))
	f.setMemory()
	for i := range uint32(2 * f.pairs) {
		at, kick := uint64(i)<<14, int(f.kicks[i])
		if f.polled && i == 0 {
			kick = -1
		}
		f.ask(vu.New(vu.SetVringNum, vu.VringState{Index: i, Num: ringSize}))
		f.ask(vu.New(vu.SetVringAddr, vu.VringAddr{Index: i, Desc: at, Avail: at + 4096, Used: at + 8192}))
		f.ask(vu.VringFile(vu.SetVringCall, int(i), int(f.call)))
		f.ask(vu.VringFile(vu.SetVringKick, int(i), kick))
		f.enable(i, 1)
	}
}

func (f *frontEnd) enable(ring, on uint32) {
	f.ask(vu.New(vu.SetVringEnable, vu.VringState{Index: ring, Num: on}))
}

func (f *frontEnd) leave(r *rig) {
	must(f.t, f.conn.Close())
	testenv.Eventually(f.t, "the guest's objects to go", func() bool { return len(r.Objects()) == r.idle })
}

// buffer straddles two pages.
func (f *frontEnd) buffer(ring int, n uint16) (offset int) {
	return (ring*ringSize+int(n%ringSize))*8000 + 4000
}

func payload(n uint16) []byte { return bytes.Repeat(binary.BigEndian.AppendUint16(nil, n+1), 700) }

// send offers n numbered frames, and buffers for their return.
func (f *frontEnd) send(n int) {
	for range n {
		slot := f.sent % ringSize
		copy(f.memory[half+f.buffer(1, slot)+12:], payload(f.sent))
		f.sent++
		for i, r := range f.rings[:2] {
			r.Desc[slot] = virtio.SplitDesc{Addr: virtio.LE64(high + uint64(f.buffer(i, slot))), Len: virtio.LE32(1412), Flags: virtio.LE16(uint16(1-i) * virtio.DescWrite)}
			r.AvailRing[slot] = virtio.LE16(slot)
			barrier.StoreRelease16(&r.Avail.Index, virtio.LE16(f.sent))
		}
	}
	f.kicks[0].Signal()
	f.kicks[1].Signal()
}

func (f *frontEnd) used(ring int) uint16 {
	return virtio.LE16(barrier.LoadAcquire16(&f.rings[ring].Used.Index))
}

// expect requires the last n frames to come back once each, in logged pages.
func (f *frontEnd) expect(n uint16) {
	testenv.Eventually(f.t, "the frames", func() bool { return f.used(0) == f.sent && f.used(1) == f.sent })
	for i := f.sent - n; i != f.sent; i++ {
		at := f.buffer(0, i)
		if !bytes.Equal(f.memory[half+at+12:][:1400], payload(i)) || !f.dirty(high+uint64(at)) || !f.dirty(high+uint64(at)+1411) {
			f.t.Fatalf("frame %d is wrong, or not in the log", i)
		}
	}
}

func (f *frontEnd) dirty(addr uint64) bool { return f.log[addr>>15]>>(addr>>12%8)&1 != 0 }
