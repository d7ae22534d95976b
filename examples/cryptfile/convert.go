package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/mbuf"
)

// batch is how many data units are in flight.
const batch = 128

// convert passes in through the session, a data unit to a buffer.
func convert(ctx context.Context, device *cryptodev.Device, session *cryptodev.Session, pool *mbuf.Pool, in io.Reader, out io.Writer) error {
	cache := pool.NewCache()
	defer cache.Close()
	bufs := make([]mbuf.Buf, batch)
	if !cache.AllocBulk(bufs) {
		return errors.New("the pool is too small")
	}
	defer cache.Free(bufs...)
	qp, err := device.Lease(0)
	if err != nil {
		return err
	}
	defer qp.Release()

	unit := pool.DataRoom()
	ops, finished, chunk := make([]*cryptodev.Op, batch), make([]*cryptodev.Op, batch), make([]byte, batch*unit)
	for i, b := range bufs {
		ops[i] = &cryptodev.Op{Session: session, Src: b, Length: unit}
	}
	for number := uint64(0); ; {
		n, err := io.ReadFull(in, chunk)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && !errors.Is(err, io.ErrUnexpectedEOF):
			return err
		case n%unit != 0:
			return partialUnit(int64(number)*int64(unit)+int64(n), unit)
		}
		burst := ops[:n/unit]
		for i, op := range burst {
			copy(op.Src.SetLen(unit), chunk[i*unit:])
			op.SetTweak(number + uint64(i))
		}
		for sent := 0; sent < len(burst) || qp.InFlight() > 0; {
			if err := cmp.Or(ctx.Err(), qp.Err()); err != nil {
				return err
			}
			sent += qp.Enqueue(burst[sent:])
			if qp.Dequeue(finished) == 0 {
				runtime.Gosched()
			}
		}
		for i, op := range burst {
			if op.Status != cryptodev.OK {
				return fmt.Errorf("data unit %d: %v", number, op.Status)
			}
			copy(chunk[i*unit:], op.Src.Bytes())
			number++
		}
		if _, err := out.Write(chunk[:n]); err != nil {
			return err
		}
	}
}

func partialUnit(size int64, unit int) error {
	return fmt.Errorf("the input has %d bytes, which is not a multiple of the %d-byte data unit: check --unit, or pad it with truncate -s %%%[2]d", size, unit)
}
