package rdmatest

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/rdma"
)

func sends(t testing.TB, a, b *rdma.Device) {
	x, y := classrig.Pair(t, a, b, rdma.QPConfig{})
	for _, size := range []int{0, 1, 64, x.QP.Endpoint().MTU + 1, classrig.MemorySize} {
		y.Recv(1, y.MR.SGE(0, classrig.MemorySize))
		x.Send(send{ID: 2, SGEs: x.At(classrig.MemorySize-size, size), Flags: rdma.Solicited})
		x.Expect(done{ID: 2, Len: uint32(size)})
		y.Expect(done{ID: 1, Op: rdma.OpReceive, Len: uint32(size)})
		y.Holds(0, x.MR.Bytes()[classrig.MemorySize-size:])
	}
	// The message waits for a receive.
	x.Send(send{ID: 3, Op: rdma.OpSendImm, Imm: 0x01020304, SGEs: x.At(0, 5)})
	y.Recv(4, y.MR.SGE(0, 5))
	y.Expect(done{ID: 4, Op: rdma.OpReceiveImm, Imm: 0x01020304, Len: 5})
	x.Expect(done{ID: 3, Op: rdma.OpSendImm, Len: 5})
}

func scatter(t testing.TB, a, b *rdma.Device) {
	x, y := classrig.Pair(t, a, b, rdma.QPConfig{SendSGEs: 6, ReceiveSGEs: 4, SendDepth: 64})
	from := x.MR.Bytes()
	for i := range 100 { // enough to wrap a ring of extra SGEs
		y.Recv(1, y.MR.SGE(0, 10), y.MR.SGE(50, 0), y.MR.SGE(100, 500))
		x.Send(send{SGEs: []rdma.SGE{x.MR.SGE(i, 3), x.MR.SGE(9, 0), x.MR.SGE(200, 7), x.MR.SGE(300+i, 20), x.MR.SGE(500, 1), x.MR.SGE(600+i, 2)}})
		x.Expect(done{Len: 33})
		y.Expect(done{ID: 1, Op: rdma.OpReceive, Len: 33})
		y.Holds(0, slices.Concat(from[i:][:3], from[200:207]))
		y.Holds(100, slices.Concat(from[300+i:][:20], from[500:501], from[600+i:][:2]))
	}
}

func inline(t testing.TB, a, b *rdma.Device) {
	most := min(a.Capabilities().MaxInline, b.Capabilities().MaxInline, 200)
	x, y := classrig.Pair(t, a, b, rdma.QPConfig{Inline: most, SendDepth: 64})
	for size := 1; size <= most; size++ {
		data := slices.Clone(x.MR.Bytes()[size:][:size])
		x.Send(send{Op: rdma.OpWrite, Inline: data, Remote: y.MR.Remote()})
		clear(data)
		x.Expect(done{Op: rdma.OpWrite, Len: uint32(size)})
		y.Holds(0, x.MR.Bytes()[size:][:size])
	}
}

func writeAndRead(t testing.TB, a, b *rdma.Device) {
	const size, back = 9000, 20000
	x, y := classrig.Pair(t, a, b, rdma.QPConfig{})
	at := y.MR.Remote().Add(3)
	y.Recv(9)
	x.Send(
		send{ID: 1, Op: rdma.OpWrite, SGEs: x.At(0, size), Remote: at, Flags: rdma.Unsignaled},
		send{ID: 2, Op: rdma.OpRead, SGEs: x.At(back, size), Remote: at},
		send{ID: 3, Op: rdma.OpWriteImm, Imm: 0xa1b2c3d4, SGEs: x.At(back, size), Remote: at.Add(back), Flags: rdma.Fence})
	x.Expect(done{ID: 2, Op: rdma.OpRead, Len: size}, done{ID: 3, Op: rdma.OpWriteImm, Len: size})
	y.Expect(done{ID: 9, Op: rdma.OpReceiveWriteImm, Imm: 0xa1b2c3d4, Len: size})
	y.Holds(3, x.MR.Bytes()[:size])
	y.Holds(3+back, x.MR.Bytes()[:size])
}

func goMemory(t testing.TB, a, b *rdma.Device) {
	x, y := classrig.Pair(t, a, b, rdma.QPConfig{})
	text := []byte("a slice in the Go heap")
	mr := classrig.Must(x.PD.Register(text[2:], rdma.MRConfig{}))(t)
	x.Send(send{Op: rdma.OpWrite, SGEs: []rdma.SGE{mr.SGE(0, 5)}, Remote: y.MR.Remote()})
	x.Expect(done{Op: rdma.OpWrite, Len: 5})
	y.Holds(0, []byte("slice"))
	classrig.Check(t, mr.Close(), mr.Close())
}

// laps fills the queues again and again, so that every ring wraps.
func laps(t testing.TB, a, b *rdma.Device) {
	const depth = 64
	x, y := classrig.Pair(t, a, b, rdma.QPConfig{SendDepth: depth, ReceiveDepth: depth})
	for lap := range 34 {
		var requests []send
		var sent, received []done
		for i := range depth {
			id := uint64(lap*depth + i)
			y.Recv(id, y.MR.SGE(i*8, 8))
			received = append(received, done{ID: id, Op: rdma.OpReceive, Len: 8})
			requests = append(requests, send{ID: id, SGEs: x.At(lap+i*8, 8), Flags: rdma.Unsignaled})
			if i%4 == 3 {
				requests[i].Flags, sent = 0, append(sent, done{ID: id, Len: 8})
			}
		}
		if n, err := x.QP.PostSend(append(requests, send{})); n != depth || err != nil {
			t.Fatalf("a queue of %d took %d, %v", depth, n, err)
		}
		x.Expect(sent...)
		y.Expect(received...)
		y.Holds(0, x.MR.Bytes()[lap:][:depth*8])
	}
}

func word(s *classrig.Side, offset int) uint64 {
	return binary.NativeEndian.Uint64(s.MR.Bytes()[offset:])
}

func atomicPair(t testing.TB, a, b *rdma.Device) (x, y *classrig.Side) {
	if a.Capabilities().Atomics == rdma.Unsupported {
		t.Skip("the device has no atomics")
	}
	return classrig.Pair(t, a, b, rdma.QPConfig{})
}

func atomics(t testing.TB, a, b *rdma.Device) {
	const all = ^uint64(0)
	x, y := atomicPair(t, a, b)
	for _, c := range []struct {
		op       rdma.Op
		operands rdma.Atomic
		old, new uint64
	}{
		{rdma.OpFetchAdd, rdma.Atomic{Add: 1, NoCarryMask: all}, 0xffffffff, 0x100000000},
		{rdma.OpCompareSwap, rdma.Atomic{Compare: 5, Swap: 9}, 5, 9},
		{rdma.OpCompareSwap, rdma.Atomic{Compare: 6, Swap: 9}, 5, 5},
		{rdma.OpMaskedFetchAdd, rdma.Atomic{Add: 1}, all, 0},
		{rdma.OpMaskedFetchAdd, rdma.Atomic{Add: 0x100000001, NoCarryMask: 0x80000000}, 0x1ffffffff, 0x200000000},
		{rdma.OpMaskedFetchAdd, rdma.Atomic{Add: 0x010101, NoCarryMask: 0x808080}, 0x01ff7f, 0x020080},
		{rdma.OpMaskedCompareSwap, rdma.Atomic{Compare: 5, CompareMask: all, Swap: 9, SwapMask: all}, 5, 9},
		{rdma.OpMaskedCompareSwap, rdma.Atomic{Compare: 0xff34, CompareMask: 0xff, Swap: 0xabcd, SwapMask: 0xff00}, 0x1234, 0xab34},
		{rdma.OpMaskedCompareSwap, rdma.Atomic{Compare: 0x35, CompareMask: 0xff, Swap: 0xabcd, SwapMask: 0xff00}, 0x1234, 0x1234},
	} {
		binary.NativeEndian.PutUint64(y.MR.Bytes()[16:], c.old)
		x.Send(send{ID: 7, Op: c.op, Atomic: c.operands, SGEs: x.At(8, 8), Remote: y.MR.Remote().Add(16)})
		x.Expect(done{ID: 7, Op: c.op, Len: 8})
		if old, now := word(x, 8), word(y, 16); old != c.old || now != c.new {
			t.Errorf("%v %+x returned %#x and left %#x; want %#x and %#x", c.op, c.operands, old, now, c.old, c.new)
		}
	}
}

// maskedInOrder spoils each guess of an emulation with a plain add.
func maskedInOrder(t testing.TB, a, b *rdma.Device) {
	x, y := atomicPair(t, a, b)
	clear(y.MR.Bytes())
	var requests []send
	var signaled []uint64
	for i := range 30 {
		r := send{ID: uint64(i), Op: rdma.OpFetchAdd, Atomic: rdma.Atomic{Add: 1, NoCarryMask: 0x80}, SGEs: x.At(i*8, 8), Remote: y.MR.Remote()}
		if i%2 == 0 {
			r.Op = rdma.OpMaskedFetchAdd
		}
		if i%3 == 0 {
			r.Flags = rdma.Unsignaled
		} else {
			signaled = append(signaled, r.ID)
		}
		requests = append(requests, r)
	}
	for i, c := range x.Pump(requests, len(signaled)) {
		if c.Status != rdma.OK || c.ID != signaled[i] || c.Op != requests[c.ID].Op {
			t.Fatalf("completion %d is %+v; want that of request %d", i, c, signaled[i])
		}
	}
	for i := range requests {
		if old := word(x, i*8); old != uint64(i) {
			t.Errorf("request %d found %d", i, old)
		}
	}
}

func datagrams(t testing.TB, a, b *rdma.Device) {
	config := rdma.QPConfig{Transport: rdma.UD, QKey: 0x1234, SendSGEs: 2, Inline: min(32, a.Capabilities().MaxInline)}
	if !a.Capabilities().UD {
		x := classrig.NewSide(t, a, rdma.QPConfig{})
		config.SendCQ = x.CQ
		if _, err := x.PD.NewQP(config); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("a device without UD answered %v", err)
		}
		return
	}
	x, y := classrig.NewSide(t, a, config), classrig.NewSide(t, b, config)
	peer, from := y.QP.Endpoint(), x.MR.Bytes()
	to := rdma.Dest{AH: classrig.Must(x.PD.NewAH(rdma.AHConfig{Addr: peer.Addr}))(t), QPN: peer.QPN, QKey: peer.QKey}
	for size, r := range map[int]send{
		8: {Inline: from[:8]}, 21: {Inline: from[:21]}, peer.MTU: {SGEs: x.At(0, peer.MTU)},
		30: {Op: rdma.OpSendImm, Imm: 77, SGEs: []rdma.SGE{x.MR.SGE(0, 10), x.MR.SGE(10, 20)}},
	} {
		clear(y.MR.Bytes())
		y.Recv(1, y.MR.SGE(0, classrig.MemorySize))
		r.Dest = to
		x.Send(send{Dest: rdma.Dest{AH: to.AH, QPN: to.QPN, QKey: 1}, SGEs: x.At(0, 1), Flags: rdma.Unsignaled}, r) // the first is dropped
		x.Expect(done{Op: r.Op, Len: uint32(size)})
		y.Expect(done{ID: 1, Op: rdma.OpReceive + r.Op, Imm: r.Imm, Len: uint32(rdma.GRHSize + size), SrcQPN: x.QP.Number()})
		y.Holds(rdma.GRHSize, from[:size])
	}
	refuses(t, x, send{Dest: to, SGEs: x.At(0, x.QP.Endpoint().MTU+1)}, "a message holds")
	refuses(t, x, send{Dest: to, Op: rdma.OpWrite}, "only sends")
	classrig.Check(t, to.AH.Close())
	refuses(t, x, send{Dest: to}, "open Dest.AH")
}

func connectOver(t testing.TB, a, b *rdma.Device) {
	x, y := classrig.NewSide(t, a, rdma.QPConfig{}), classrig.NewSide(t, b, rdma.QPConfig{})
	near, far := net.Pipe()
	other := make(chan error)
	go func() {
		_, err := y.QP.ConnectOver(far, y.MR.Remote())
		other <- errors.Join(err, far.Close())
	}()
	peer, err := x.QP.ConnectOver(near, rdma.Remote{})
	classrig.Check(t, err, near.Close(), <-other)
	x.Send(send{Op: rdma.OpRead, SGEs: x.At(0, 100), Remote: peer.Memory})
	x.Expect(done{Op: rdma.OpRead, Len: 100})
	x.Holds(0, y.MR.Bytes()[:100])
	classrig.Refused(t, x.QP.Connect(peer), "only once")

	for text, want := range map[string]string{"": "EOF", strings.Repeat("not an endpoint ", 9): "not calling ConnectOver"} {
		_, err := classrig.NewSide(t, a, rdma.QPConfig{}).QP.ConnectOver(bufio.NewReadWriter(bufio.NewReader(strings.NewReader(text)), bufio.NewWriter(io.Discard)), rdma.Remote{})
		classrig.Refused(t, err, want)
	}
	classrig.Refused(t, classrig.NewSide(t, a, rdma.QPConfig{}).QP.Connect(rdma.Endpoint{QPN: peer.QPN}), "no address")
}
