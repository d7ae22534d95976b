package mlx5_test

import (
	"context"
	"errors"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

func (r *netRig) burst(frame []byte, n int) (bufs []mbuf.Buf) {
	for range n {
		bufs = append(bufs, r.packet(frame))
	}
	return bufs
}

func TestNetSendRecovery(t *testing.T) {
	eachSendMode(t, func(r *netRig) {
		frame := netFlow{payload: 20}.frame()
		for round := range uint64(3) {
			r.model.FailNextSend(prm.SyndromeLocalProtection)
			r.expectFrames(r.send(r.burst(frame, 20)...))
			r.expectFrames(r.send(r.burst(frame, 150)...), slices.Repeat([][]byte{frame}, 150)...)
			if s := r.port.Stats(); s.Drops[ethdev.TxError] != 20*(round+1) || s.TxPackets != 150*(round+1) || s.TxBytes != s.TxPackets*uint64(len(frame)) || !r.port.Link().Up {
				r.Fatalf("counters %+v, link %+v", s, r.port.Link())
			}
		}
	})
}

func TestNetSendErrorAfterReset(t *testing.T) {
	r := newNetRig(t, nil).open("", ethdev.Config{})
	r.model.FailNextSend(prm.SyndromeLocalProtection)
	r.tx.SendOrDrop(r.burst(netFlow{}.frame(), 5))
	r.port.ResetStats()
	r.send()
	if s := r.port.Stats(); s.TxPackets != 0 || s.TxBytes != 0 || s.TxDropped != 5 {
		t.Errorf("the counters are %+v", s)
	}
}

// The driver cuts a packet with an extension header itself, and counts it once.
func TestNetSendErrorInACutPacket(t *testing.T) {
	r := newNetRig(t, nil).open("", ethdev.Config{})
	frame, start, offset := netFlow{ipv6: true, extension: true, payload: 1200}.build()
	large := func() mbuf.Buf {
		b := r.packet(frame)
		b.SetUnfinishedChecksum(start, offset)
		b.SetSegmentSize(300)
		return b
	}
	if sent := r.send(large()); len(sent) != 4 {
		t.Fatalf("%d frames left, and the counters are %+v", len(sent), r.port.Stats())
	}
	before := r.port.Stats()
	r.model.FailNextSend(prm.SyndromeLocalProtection)
	r.expectFrames(r.send(large(), r.packet(netFlow{}.frame()), large()))
	if s := r.port.Stats(); s.TxPackets != before.TxPackets || s.TxBytes != before.TxBytes || s.TxDropped != 3 {
		t.Errorf("the counters went from %+v to %+v", before, s)
	}
}

func TestNetCountsFramesOverTheMTU(t *testing.T) {
	r := newNetRig(t, nil).open("", ethdev.Config{})
	long := netFlow{payload: 3000}.frame()
	if got, s := r.arrive(long, netFlow{}.frame(), long), r.port.Stats(); len(got) != 1 || s.Drops[ethdev.RxTooLong] != 2 {
		t.Errorf("%d frames arrived, and the counters are %+v", len(got), s)
	}
}

func TestNetReceiveRecovery(t *testing.T) {
	for _, mtu := range []int{1500, 3000} {
		r := newNetRig(t, nil).open("", ethdev.Config{Depth: 64, MTU: mtu})
		frames := slices.Repeat([][]byte{netFlow{payload: mtu - 100}.frame()}, 27)
		for i, syndrome := range []prm.CQESyndrome{prm.SyndromeLocalProtection, prm.SyndromeLocalLength, prm.SyndromeLocalOperation} {
			r.model.FailNextReceive(syndrome)
			if got := r.arrive(frames[0]); len(got) != 0 || r.port.Stats().Drops[ethdev.RxError] != uint64(i+1) {
				t.Fatalf("%v: %d frames arrived, and the counters are %+v", syndrome, len(got), r.port.Stats())
			}
			for range 5 {
				var got [][]byte
				for _, a := range r.arrive(frames...) {
					got = append(got, a.frame)
				}
				r.expectFrames(got, frames...)
			}
		}
	}
}

// A length error leaves the adapter receiving, into a ring that is then emptied.
func TestNetRecoveryCountsEveryFrame(t *testing.T) {
	r := newNetRig(t, nil).open("", ethdev.Config{})
	r.model.FailNextReceive(prm.SyndromeLocalLength)
	if got := r.arrive(slices.Repeat([][]byte{netFlow{}.frame()}, 10)...); len(got) != 0 || r.port.Stats().RxErrors != 10 {
		t.Errorf("%d frames arrived, and the counters are %+v", len(got), r.port.Stats())
	}
}

func TestNetFailedRecovery(t *testing.T) {
	r := newNetRig(t, nil).open("", ethdev.Config{})
	r.model.FailNextSend(prm.SyndromeLocalProtection)
	r.model.FailCommand(mlx5model.CommandFault{Opcode: prm.OpModifySQ})
	r.send(r.packet(netFlow{}.frame()))
	if link := r.port.Link(); link.Up || !strings.Contains(link.Reason, "local protection error") {
		t.Errorf("the link is %+v", link)
	}
}

func TestNetLink(t *testing.T) {
	r := newNetRig(t, nil).open("", ethdev.Config{})
	for i, up := range []bool{false, true} {
		r.model.SetLink(up)
		r.await("the link's event", func() bool { return r.port.Link().Up == up })
		r.model.Trace()
		if link := r.port.Link(); up != (link.Mbps > 0) || up != (link.Reason == "") || len(r.model.Trace()) > 0 {
			t.Errorf("the link is %+v, want up to be %v, without a command", link, up)
		}
		r.tx.SendOrDrop(r.burst(netFlow{}.frame(), 5))
		if r.settle(); r.port.Stats().TxPackets != uint64(5*i) || r.port.Stats().Drops[ethdev.TxLinkDown] != 5 || r.tx.Err() != nil {
			t.Errorf("up %v: counters %+v, error %v", up, r.port.Stats(), r.tx.Err())
		}
	}
}

// A packet counts once it is complete, with no further Send, and never if it fails.
func TestNetCountsOnlyWhatLeft(t *testing.T) {
	eachSendMode(t, func(r *netRig) {
		frame := netFlow{payload: 100}.frame()
		want := func(sent, lost uint64) {
			r.Helper()
			if s := r.port.Stats(); s.TxPackets != sent || s.TxBytes != sent*uint64(len(frame)) || s.TxDropped != lost {
				r.Fatalf("counters %+v, want %d sent and %d lost", s, sent, lost)
			}
		}
		r.slot.SetManual(true)
		r.tx.SendOrDrop(r.burst(frame, 9))
		r.tx.SendOrDrop(r.burst(frame, 4))
		want(0, 0)
		r.settle()
		want(13, 0)
		r.model.FailNextSend(prm.SyndromeLocalProtection)
		r.tx.SendOrDrop(r.burst(frame, 7))
		r.settle()
		want(13, 0)
		r.slot.SetManual(false)
		r.tx.Release()
		want(13, 7)
	})
}

func TestNetCountersUnderAReader(t *testing.T) {
	t.Run("Pointers", func(t *testing.T) { checkUnderAReader(t, "", 11) })
	t.Run("Inline", func(t *testing.T) { checkUnderAReader(t, inlining, 17) })
}

func checkUnderAReader(t *testing.T, keys string, burst uint64) {
	r := newNetRig(t, nil).open(keys, ethdev.Config{Depth: 64})
	var left atomic.Uint64
	r.model.SetPeer(func([]byte) { left.Add(1) })
	var reader sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	reader.Go(func() {
		for ; ctx.Err() == nil; runtime.Gosched() {
			if sent := r.port.QueueStats(0).TxPackets; sent > left.Load() {
				t.Errorf("%d packets count as sent, and %d have left", sent, left.Load())
				return
			}
		}
	})
	const rounds = 400
	for round := range rounds {
		if round%40 == 20 {
			r.model.FailNextSend(prm.SyndromeLocalProtection)
		}
		r.send(r.burst(netFlow{payload: 46}.frame(), int(burst))...)
	}
	stop()
	reader.Wait()
	r.await("the last burst's count", func() bool { return r.port.Stats().TxPackets >= left.Load() })
	if s := r.port.Stats(); s.TxPackets != left.Load() || s.TxBytes != 100*s.TxPackets || s.TxPackets+s.TxDropped != rounds*burst {
		t.Errorf("%d frames left, and the counters are %+v", left.Load(), s)
	}
}

func TestNetAdapterLoss(t *testing.T) {
	for name, lose := range map[string]func(*netRig){
		"Health":  func(r *netRig) { r.model.FailHealth(1) },
		"Removal": func(r *netRig) { r.slot.Remove() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newNetRig(t, nil)
			mlx5.Tune(r.rt, mlx5.Tuning{HealthPeriod: 50 * time.Millisecond})
			r.open("", ethdev.Config{})
			lose(r)
			r.tx.SendOrDrop(r.burst(netFlow{}.frame(), 5)) // perhaps never to complete
			r.await("the queue's end", func() bool { return len(r.arrive()) == 0 && r.rx[0].Err() != nil })
			r.port.ResetStats()
			r.tx.SendOrDrop(r.burst(netFlow{}.frame(), 3))
			if link, s := r.port.Link(), r.port.Stats(); link.Up || !errors.Is(r.rx[0].Err(), mlx5.ErrFailed) || s.Drops[ethdev.TxLinkDown] != 3 || !errors.Is(r.tx.Err(), mlx5.ErrFailed) {
				t.Errorf("link %+v, error %v, counters %+v", link, r.rx[0].Err(), s)
			}
		})
	}
}

// Each command of a change fails in turn, which must leave the port as it was.
func TestNetFailedChanges(t *testing.T) {
	frame := netFlow{payload: 1400}.frame()
	for name, change := range map[string]func(*ethdev.Port) error{
		"MTU": func(p *ethdev.Port) error { return p.SetMTU(9000) },
		"MAC": func(p *ethdev.Port) error { return p.SetMAC(packet.MAC{2, 0, 0, 0, 0, 9}) },
		"RSS": func(p *ethdev.Port) error {
			return p.SetRSS(ethdev.RSS{Key: packet.SymmetricRSSKey(), Fields: packet.HashIPv6, Table: []uint16{1}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newNetRig(t, nil).open("", ethdev.Config{Queues: 2, Depth: 64})
			before, info := r.arriveOne(frame), r.port.Info()
			for nth := 1; ; nth++ {
				finish := r.model.FailCommand(mlx5model.CommandFault{Nth: nth})
				err := change(r.port)
				struck := finish()
				if err == nil {
					if nth < 5 {
						t.Errorf("it succeeded though command %d, %v, failed", nth, struck)
					}
					return
				}
				if after := r.arriveOne(frame); after.hash != before.hash || after.queue != before.queue || !reflect.DeepEqual(r.port.Info(), info) {
					t.Fatalf("failing %v changed the port", struck)
				}
			}
		})
	}
}
