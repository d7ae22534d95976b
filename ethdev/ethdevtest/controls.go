package ethdevtest

import (
	"bytes"
	"context"
	"errors"
	"regexp"
	"slices"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

// This file checks setting the link down, and stopping and starting a port.

// reaches sends from every queue until a frame of each gets through, to any queue.
func (r *rig) reaches(when string) {
	r.Helper()
	const pollsPerProbe = 100
	for _, p := range r.paths {
		for queue, tx := range p.from.tx {
			r.probes++
			probe, polls := p.numbered(r.probes), 0
			if !r.eventually(func() (arrived bool) {
				if tx.Send(nil); polls%pollsPerProbe == 0 {
					arrived = tx.SendOrDrop([]mbuf.Buf{r.packet(probe)}) == 1 && p.to == nil
				}
				for i := 0; p.to != nil && i < len(p.to.rx); i++ {
					arrived = slices.ContainsFunc(r.receive(p.to, i, minWindow), func(got []byte) bool { return bytes.Equal(got, probe) }) || arrived
				}
				polls++
				return arrived
			}) {
				r.Fatalf("%v: nothing arrives from queue %d %s\n%s", p, queue, when, r.state())
			}
		}
	}
}

// awaitLink reads events until one says that the link is up, or down.
func (r *rig) awaitLink(e *end, events <-chan ethdev.Link, up bool) {
	r.Helper()
	if !r.eventually(func() bool { return len(events) > 0 && (<-events).Up == up }) {
		r.Fatalf("%s: no event has said that the link is up: %v\n%s", e.Name(), up, r.state())
	}
}

func checkLinkControl(r *rig) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	r.open(1)
	for _, p := range r.paths {
		e := p.from
		events, peerEvents := e.LinkEvents(ctx), (<-chan ethdev.Link)(nil)
		r.awaitLink(e, events, true)
		if p.to != nil {
			peerEvents = p.to.LinkEvents(ctx)
		}
		r.must(e.SetLinkUp(false))
		r.awaitLink(e, events, false)
		shown := p.to != nil && !e.InSoftware().LinkDown
		if shown && r.Cable {
			r.awaitLink(p.to, peerEvents, false)
		}
		if n := e.tx[0].SendOrDrop([]mbuf.Buf{r.packet(p.numbered(0))}); n != 0 || e.tx[0].Err() != nil {
			r.Fatalf("%s: with the link set down, Send took %d and its error is %v", e.Name(), n, e.tx[0].Err())
		}
		if p.to != nil {
			p.to.tx[0].SendOrDrop([]mbuf.Buf{r.packet(p.numbered(0))})
		}
		r.expectNothing(e)
		r.must(e.SetLinkUp(true))
		r.awaitLink(e, events, true)
		r.reaches("after the link has been down")
	}
}

var counterName = regexp.MustCompile(`^[a-z][a-z0-9_]*$`)

func checkRestart(r *rig) {
	r.open(1)
	for _, e := range r.ends {
		r.setMTU(e, min(1400, e.Info().MTU))
	}
	first := r.ends[0]
	if err := first.SetMAC(packet.MAC{2, 0x67, 0x70, 2, 0, 1}); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		r.Fatal(err)
	}
	r.reaches("before a restart")
	for _, e := range r.ends { // while its peer runs
		r.restart(e, ethdev.QueueConfig{})
		r.reaches("after one port has restarted")
	}
	for _, queues := range []ethdev.QueueConfig{{Queues: r.Queues}, {Depth: 128}, {Queues: 1}} {
		for _, e := range r.ends {
			r.restart(e, queues)
		}
		r.reaches("after the queues have changed")
	}
}

// restart keeps the queues as they are if the driver cannot change them so.
func (r *rig) restart(e *end, queues ethdev.QueueConfig) {
	r.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), r.patience)
	defer cancel()
	info, stats, counters, count := e.Info(), e.Stats(), e.DeviceCounters(), len(e.rx)
	r.must(e.Stop())
	if err := e.tx[0].Err(); !errors.Is(err, ethdev.ErrStopped) || e.Link().Up {
		r.Fatalf("%s is stopped, but its link is %+v and its queue's error is %v", e.Name(), e.Link(), err)
	}
	e.release()
	err := e.Start(ctx, queues)
	if errors.Is(err, errors.ErrUnsupported) {
		err = e.Start(ctx, ethdev.QueueConfig{})
	} else if queues.Queues != 0 {
		count = queues.Queues
	}
	r.must(err)
	r.leaseQueues(e, count)
	if now := e.Info(); e == r.ends[0] && now.MAC != info.MAC || now.MTU != info.MTU {
		r.Errorf("%s: a restart changed %+v to %+v", e.Name(), info, now)
	}
	if now := e.Stats(); now.TxPackets < stats.TxPackets || now.RxPackets != stats.RxPackets || now.TxPackets > stats.TxPackets+maxInFlight {
		r.Errorf("%s: a restart changed %+v to %+v", e.Name(), stats, now)
	}
	now := e.DeviceCounters()
	for name := range counters {
		if _, kept := now[name]; !kept || !counterName.MatchString(name) {
			r.Errorf("%s: the counter %q must have a name like rx_crc_errors, and outlast a restart", e.Name(), name)
		}
	}
}
