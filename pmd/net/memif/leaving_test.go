package memif_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"math"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sys/eventfd"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/memif"
	"github.com/gopmd/gopmd/pmd/net/memif/internal/wire"
)

func (e *end) sendNumbered(count, size int) {
	for i := range count {
		e.until("a frame is taken", func() bool { return e.offer(0, frame(i, size)) })
	}
}

func TestFramesOfAPeerNeverPolledAreCounted(t *testing.T) {
	eachRole(t, func(t *testing.T, ours, theirs memif.Options) {
		if ours.ZeroCopy {
			t.Skip("its peer cannot send before the first poll")
		}
		ours.BufferSize, theirs.BufferSize = 512, 512 // so that frames are not slots
		e, other := newHost(t).open(ours), newHost(t)
		first := other.open(theirs)
		waitUp(e, first)
		first.sendNumbered(5, 1200)
		first.close()
		e.waitDown("")
		second := other.open(theirs)
		talk(second, e)
		if s := e.Stats(); s.RxMissed != 5 || s.RxPackets != 100 {
			t.Errorf("the counters are %+v", s)
		}
	})
}

func TestZeroCopyClientReusesItsBuffersSafely(t *testing.T) {
	socket, h := testenv.SocketPath(t), newHostWith(t, mbuf.PoolConfig{Size: 256})
	server := newHost(t).open(memif.Options{Server: true, Socket: socket})
	client := h.open(memif.Options{Socket: socket, ZeroCopy: true, SharePool: true, RingSize: 128})
	talk(client, server)
	client.sendNumbered(20, 200)
	client.close()

	memory := h.pool.Block().Bytes()
	clear(memory)
	if server.offer(0, frame(0, 200)) || bytes.Count(memory, []byte{0}) != len(memory) {
		t.Error("the server wrote to a buffer that the client had taken back")
	}
	if got, s := server.receive(0), server.Stats(); len(got) != 0 || s.RxMissed != 20 {
		t.Errorf("%d overwritten frames arrived, and the counters are %+v", len(got), s)
	}
}

// withBlockingEvent connects a client that then makes its eventfd blocking.
func withBlockingEvent(t *testing.T) (*end, fakeClient) {
	socket := testenv.SocketPath(t)
	e := newHost(t).open(memif.Options{Server: true, Socket: socket})
	f := dialFake(t, socket)
	f.connect()
	waitUp(e)
	testenv.Must(t, unix.SetNonblock(f.event, false))
	return e, f
}

func (f fakeClient) fillEvent() {
	_, err := unix.Write(f.event, binary.NativeEndian.AppendUint64(nil, math.MaxUint64-1))
	testenv.Must(f, err)
}

// returns fails the test if call blocks, and then frees it with unblock.
func returns(t *testing.T, call func(), unblock func()) {
	done := make(chan struct{})
	go func() { defer close(done); call() }()
	defer func() {
		if t.Failed() {
			unblock()
		}
	}()
	testenv.Eventually(t, "the call returns", func() bool {
		select {
		case <-done:
			return true
		default:
			return false
		}
	})
}

func TestBlockingEventHoldsNoSleeper(t *testing.T) {
	e, f := withBlockingEvent(t)
	ended, cancel := context.WithCancel(t.Context())
	cancel() // so that a sleep is over at once, with the peer's event unsignalled
	sleeper, err := ethdev.NewSleeper(ended, e.rx[0])
	testenv.Must(t, err)
	defer sleeper.Close()
	returns(t, func() {
		for f.out.Flags = 0; f.out.Flags == 0; { // until a sleep has ended
			sleeper.Polled(0)
		}
	}, eventfd.FD(f.event).Signal)
}

func TestFullEventHoldsNoSender(t *testing.T) {
	e, f := withBlockingEvent(t)
	f.in.slots[0].Descriptor = wire.Descriptor{Offset: fakeBuffers, Length: 2048}
	publish(&f.in.Head, 1)
	f.fillEvent()
	returns(t, func() { e.offer(0, frame(0, 64)) }, func() { eventfd.FD(f.event).Clear() })
	e.waitDown("filled the counter")
}

// The test's own signal stands for a queue's that looked just before the counter was filled.
func TestBlockedSignalIsFreed(t *testing.T) {
	e, f := withBlockingEvent(t)
	e.receive(0) // so that the queue holds the session
	f.fillEvent()
	returns(t, eventfd.FD(f.event).Signal, func() { eventfd.FD(f.event).Clear() })
	e.waitDown("filled the counter")
}

func TestInterruptMustBeAnEventFD(t *testing.T) {
	socket := testenv.SocketPath(t)
	e := newHost(t).open(memif.Options{Server: true, Socket: socket})
	read, write, err := os.Pipe()
	testenv.Must(t, err)
	defer read.Close()
	defer write.Close()
	f := dialFake(t, socket)
	f.shareRegion()
	f.send(&wire.AddRing{Log2Size: fakeLog2Slots}, int(write.Fd()))
	e.waitDown("not an eventfd")
}
