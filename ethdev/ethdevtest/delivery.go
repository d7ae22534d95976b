package ethdevtest

import (
	"errors"
	"reflect"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// This file checks which frames arrive, in what order, and how they are counted.

func checkOrder(r *rig, burst, count int) {
	r.open(1)
	for _, p := range r.paths {
		r.stream(p, count, burst, r.packet)
	}
}

func checkFrameSizes(r *rig) {
	r.open(1)
	sizes := func() {
		for _, p := range r.paths {
			ordinary := packet.EthernetLen + min(p.from.Info().MTU, p.to.Info().MTU, 1500)
			for _, size := range []int{14, 15, 59, 60, 61, ordinary, 2047, 2048, 2049, 4097, 9000} {
				before := p.lost()
				switch {
				case r.arrives(p, size):
					if p.lost() != before {
						r.Fatalf("%v: a frame of %d bytes arrived but was counted as dropped\n%s", p, size, r.state())
					}
				case size >= minFrame && size <= ordinary:
					r.Fatalf("%v: an ordinary frame of %d bytes did not arrive\n%s", p, size, r.state())
				case !r.eventually(func() bool { return p.lost() > before }):
					r.Fatalf("%v: a frame of %d bytes was neither delivered nor counted\n%s", p, size, r.state())
				default:
					r.Logf("%v, MTU %d: a frame of %d bytes is dropped and counted", p, p.from.Info().MTU, size)
				}
			}
		}
	}
	sizes()
	for _, e := range r.ends {
		if info := e.Info(); info.MTU < 9000 {
			defer r.setMTU(e, info.MTU)
			r.setMTU(e, min(9000, info.MaxMTU))
		}
	}
	r.waitLinks()
	sizes()
}

// setMTU reports false if the driver cannot change its MTU.
func (r *rig) setMTU(e *end, mtu int) bool {
	err := e.SetMTU(mtu)
	if errors.Is(err, errors.ErrUnsupported) {
		return false
	}
	if got := e.Info().MTU; err != nil || got != mtu {
		r.Errorf("%s: after SetMTU(%d) the MTU is %d and the error is %v", e.Name(), mtu, got, err)
	}
	return err == nil
}

func checkMTU(r *rig) {
	const lowered, overhead = 1300, ethdev.FrameOverhead
	r.open(1)
	// Each port in turn has the lower MTU, as a sender and as a receiver.
	check := func(out path) {
		e := out.from
		defer r.setMTU(e, e.Info().MTU)
		r.setMTU(e, min(lowered, e.Info().MTU))
		r.waitLinks()
		mtu := e.Info().MTU
		e.ResetStats()
		r.send(out, r.packet(out.frame(0, mtu+overhead+1)))
		if s := e.Stats(); s.Drops[ethdev.TxTooLong] != 1 || s.TxPackets != 0 {
			r.Fatalf("%v: a frame over the MTU of %d was counted as %+v", out, mtu, s)
		}
		if out.to == nil {
			return
		}
		in, peerMTU := path{out.to, e}, out.to.Info().MTU
		for _, p := range []path{out, in} {
			if size := packet.EthernetLen + min(mtu, peerMTU, 1500); !r.arrives(p, size) {
				r.Fatalf("%v: a frame of %d bytes, within the MTU, did not arrive\n%s", p, size, r.state())
			}
		}
		if size := mtu + overhead + 1; size <= packet.EthernetLen+peerMTU {
			before := in.lost()
			if r.arrives(in, size) {
				r.Fatalf("%v: a frame of %d bytes was received over the MTU of %d", in, size, mtu)
			}
			// A lossy link may itself have refused the frame.
			if r.Window == 0 && !r.eventually(func() bool { return in.lost() > before }) {
				r.Fatalf("%v: a frame over the receiver's MTU was not counted\n%s", in, r.state())
			}
		}
	}
	for _, p := range r.paths {
		check(p)
	}
}

func checkLoneBurst(r *rig) {
	r.open(1)
	for _, p := range r.paths {
		for _, count := range []int{1, 3, minWindow, 1} {
			var burst []mbuf.Buf
			for i := range count {
				burst = append(burst, r.packet(p.numbered(i)))
			}
			r.send(p, burst...)
			received := 0
			if !r.eventually(func() bool {
				for _, got := range r.receive(p.to, 0, 32) {
					r.compare(p, got, p.numbered(received))
					received++
				}
				return received >= count
			}) {
				r.Fatalf("%v: %d of a lone burst of %d arrived: frames must leave without a further Send", p, received, count)
			}
		}
	}
}

// checkOverload sends while nobody receives.
func checkOverload(r *rig) {
	r.open(1)
	for _, p := range r.paths {
		sent := 0
		for range 6 {
			burst := make([]mbuf.Buf, maxBurst)
			for i := range burst {
				burst[i] = r.packet(p.numbered(sent + i))
			}
			n := p.from.tx[0].Send(burst)
			for i, b := range burst[n:] { // still the caller's, and untouched
				r.compare(p, b.Bytes(), p.numbered(sent+n+i))
			}
			r.cache.Free(burst[n:]...)
			sent += n
		}
		if missing := r.resume(p, -1, sent); missing > 0 && r.Window == 0 {
			r.Fatalf("%v: %d of %d frames were lost; if the link may do that, set Harness.Window\n%s", p, missing, sent, r.state())
		}
	}
}

func checkCounters(r *rig) {
	const count = 500
	r.open(1)
	want := map[*end]*ethdev.Stats{}
	expect := func(when string) {
		for _, e := range r.ends {
			if got := e.Stats(); !reflect.DeepEqual(got, *want[e]) {
				r.Fatalf("%s: counters %s\n got %+v\nwant %+v", e.Name(), when, got, *want[e])
			}
		}
	}
	for round := range 2 {
		for _, e := range r.ends {
			want[e] = &ethdev.Stats{Drops: map[ethdev.DropReason]uint64{}}
			if round > 0 {
				e.ResetStats()
			}
		}
		expect("when new or reset")
		for _, p := range r.paths {
			total := uint64(r.stream(p, count, 32, r.packet))
			want[p.from].TxPackets, want[p.from].TxBytes = count, total
			if p.to != nil {
				want[p.to].RxPackets, want[p.to].RxBytes = count, total
			} else {
				for _, got := range r.receive(p.from, 0, 33) {
					want[p.from].RxPackets++
					want[p.from].RxBytes += uint64(len(got))
				}
			}
			expect("after traffic")
		}
	}
}

// checkQueues lets a frame arrive on any queue, but only once, and in order
// with those that took the same two queues.
func checkQueues(r *rig) {
	const count = 4000
	if r.Queues == 1 {
		r.Skip("the ports have one queue")
	}
	r.open(r.Queues)
	for _, p := range r.paths {
		seen, next := make([]bool, count), map[[2]int]int{}
		perQueue := make([]uint64, r.Queues)
		sent, received := 0, 0
		for w := r.waiter(); received < count; {
			before := sent + received
			for sent < count && sent-received < r.window() {
				one := []mbuf.Buf{r.packet(p.numbered(sent))}
				if p.from.tx[sent%r.Queues].Send(one) == 0 {
					r.cache.Free(one...)
					break
				}
				sent++
			}
			for queue := range r.Queues {
				p.from.tx[queue].Send(nil)
				if p.to == nil {
					received = sent
					continue
				}
				for _, got := range r.receive(p.to, queue, 32) {
					number := r.numberOf(p, got)
					route := [2]int{number % r.Queues, queue}
					if number >= sent || seen[number] || number < next[route] {
						r.Fatalf("%v: frame %d arrived twice or out of order on queue %d", p, number, queue)
					}
					seen[number], next[route] = true, number
					perQueue[queue]++
					received++
				}
			}
			if w.stalled(sent + received - before) {
				r.Fatalf("%v: %d frames were sent over %d queues and %d arrived\n%s", p, sent, r.Queues, received, r.state())
			}
		}
		for queue, n := range perQueue {
			if p.to != nil && p.to.QueueStats(queue).RxPackets != n {
				r.Fatalf("%v: queue %d received %d frames and counts %+v", p, queue, n, p.to.QueueStats(queue))
			}
		}
	}
}
