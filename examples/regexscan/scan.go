package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/regexdev"
)

const burst = 32

// scan prints the matches in all that a port receives, unless ctx ends first.
func scan(ctx context.Context, port *ethdev.Port, device *regexdev.Device) error {
	cache := port.Pool().NewCache()
	defer cache.Close()
	rx, err := port.LeaseRx(0, cache)
	if err != nil {
		return err
	}
	defer rx.Release()
	qp, err := device.Lease(0)
	if err != nil {
		return err
	}
	defer qp.Release()

	out := bufio.NewWriter(os.Stdout)
	frames, ops := make([]mbuf.Buf, burst), make([]*regexdev.Op, burst)
	for i := range ops {
		ops[i] = new(regexdev.Op)
	}
	var packets, missed uint64
	for ctx.Err() == nil && rx.Err() == nil && out.Flush() == nil {
		n := rx.Receive(frames)
		if n == 0 {
			time.Sleep(time.Millisecond) // a pipe has nothing yet
		}
		for i, frame := range frames[:n] {
			packets++
			ops[i].Src, ops[i].User = frame, packets
		}
		qp.Enqueue(ops[:n]) // the queue pair is empty, so it takes them all
		for done := 0; qp.InFlight() > 0; runtime.Gosched() {
			done += qp.Dequeue(ops[done:])
		}
		for _, op := range ops[:n] {
			if !report(out, op, device) {
				missed++
			}
		}
		cache.Free(frames[:n]...)
	}
	if err = rx.Err(); errors.Is(err, io.EOF) {
		err = nil
	} else if err == nil {
		err = context.Cause(ctx)
	}
	if missed > 0 {
		err = errors.Join(err, fmt.Errorf("%d of %d packets were not scanned", missed, packets))
	}
	return errors.Join(err, out.Flush())
}

// report prints a packet's matches, and says whether it was scanned.
func report(out io.Writer, op *regexdev.Op, device *regexdev.Device) bool {
	for _, m := range op.Matches {
		fmt.Fprintln(out, op.User, m.Rule, m.Start, m.Length)
	}
	switch {
	case op.Overflow:
		fmt.Fprintf(os.Stderr, "regexscan: packet %d: overflow: the device stopped at %d matches\n", op.User, len(op.Matches))
	case op.Status == regexdev.BadLength:
		fmt.Fprintf(os.Stderr, "regexscan: packet %d has %d bytes, and the device scans %d at most; use regex_soft\n", op.User, op.Len(), device.Capabilities().MaxLength)
	case op.Status != regexdev.OK:
		fmt.Fprintf(os.Stderr, "regexscan: packet %d: %v\n", op.User, op.Status)
	}
	return op.Status == regexdev.OK
}
