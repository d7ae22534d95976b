package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"time"

	"github.com/gopmd/gopmd/rdma"
)

const (
	maxSize  = 1 << 20
	burst    = 32
	patience = 30 * time.Second
)

var errPeerLeft = errors.New("the peer has left")

// end is one end of a connection. Every message uses the start of its memory.
type end struct {
	ctx    context.Context
	cq     *rdma.CQ
	qp     *rdma.QP
	memory *rdma.MR
	peer   rdma.Endpoint
	room   []rdma.Receive
	done   [burst]rdma.Completion
}

func newEnd(device *rdma.Device) (*end, error) {
	e := new(end)
	pd, err := device.NewPD()
	if err != nil {
		return nil, err
	}
	if e.cq, err = device.NewCQ(rdma.CQConfig{}); err != nil {
		return nil, err
	}
	if e.memory, err = pd.Alloc(maxSize, rdma.MRConfig{Access: rdma.RemoteWrite}); err != nil {
		return nil, err
	}
	if e.qp, err = pd.NewQP(rdma.QPConfig{SendCQ: e.cq}); err != nil {
		return nil, err
	}
	e.room = []rdma.Receive{{SGEs: []rdma.SGE{e.memory.SGE(0, maxSize)}}}
	_, err = e.qp.PostReceive(slices.Repeat(e.room, burst))
	return e, err
}

// poll waits for completions, and replaces the receives among them.
func (e *end) poll() ([]rdma.Completion, error) {
	n := e.cq.Poll(e.done[:])
	for ; n == 0; n = e.cq.Poll(e.done[:]) {
		if e.ctx.Err() != nil {
			return nil, context.Cause(e.ctx)
		}
		runtime.Gosched() // the other end, or a model, may need this CPU
	}
	for _, c := range e.done[:n] {
		if c.Status != rdma.OK {
			return nil, fmt.Errorf("%v: %v", c.Op, c.Status)
		} else if c.Op != rdma.OpReceive {
			continue
		}
		if _, err := e.qp.PostReceive(e.room); err != nil {
			return nil, err
		}
	}
	return e.done[:n], nil
}

// echo sends each message back, until the peer leaves.
func (e *end) echo() error {
	answer := []rdma.Send{{SGEs: make([]rdma.SGE, 1)}}
	for {
		done, err := e.poll()
		if errors.Is(err, errPeerLeft) {
			return nil
		}
		for _, c := range done {
			if c.Op == rdma.OpReceive && err == nil {
				answer[0].SGEs[0] = e.memory.SGE(0, int(c.Len))
				_, err = e.qp.PostSend(answer)
			}
		}
		if err != nil {
			return err
		}
	}
}

// complete posts count requests as there is room, and waits for some completions.
func (e *end) complete(requests []rdma.Send, count, completions int) error {
	for completions > 0 {
		posted, err := e.qp.PostSend(requests[:min(len(requests), count)])
		if err != nil {
			return err
		}
		if count -= posted; posted > 0 && count > 0 {
			continue
		}
		done, err := e.poll()
		if err != nil {
			return err
		}
		completions -= len(done)
	}
	return nil
}

func (e *end) measure(size, count int, out io.Writer) error {
	data := []rdma.SGE{e.memory.SGE(0, size)}
	ping, trips := []rdma.Send{{Op: rdma.OpSend, SGEs: data}}, make([]time.Duration, count)
	for i := range trips {
		start := time.Now()
		if err := e.complete(ping, 1, 2); err != nil { // the send's, and the echo's
			return err
		}
		trips[i] = time.Since(start)
	}
	slices.Sort(trips)
	fmt.Fprintf(out, "latency:   %d round trips of %d bytes: median %v, 99th percentile %v\n", count, size, trips[count/2], trips[count*99/100])

	writes := slices.Repeat([]rdma.Send{{Op: rdma.OpWrite, SGEs: data, Remote: e.peer.Memory}}, burst)
	start := time.Now()
	if err := e.complete(writes, count, count); err != nil {
		return err
	}
	rate := float64(count) / time.Since(start).Seconds()
	_, err := fmt.Fprintf(out, "bandwidth: %d writes of %d bytes: %.3f Gbit/s, %.0f writes/s\n", count, size, rate*float64(size)*8/1e9, rate)
	return err
}
