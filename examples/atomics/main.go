// Atomics shows two uses of masked atomics: four counters packed into one remote
// word, and a lock that shares its word with the data it guards.
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"

	"github.com/spf13/pflag"

	"github.com/gopmd/gopmd/eal"
	_ "github.com/gopmd/gopmd/pmd/all" // links the drivers
	"github.com/gopmd/gopmd/rdma"
	_ "github.com/gopmd/gopmd/sim/all" // for --sim
)

// The server's memory is two words.
const (
	countersAt = 0 // four counters of 16 bits, which wrap without carrying into each other
	guardedAt  = 8 // the lock's holder in the top byte, and a total in the rest

	counterTops = 0x8000_8000_8000_8000
	holderShift = 56
	holderBits  = 0xff << holderShift
)

func main() {
	if err := eal.Main(os.Args[1:], run); err != nil {
		fmt.Fprintln(os.Stderr, "atomics:", err)
		os.Exit(eal.ExitStatus(err))
	}
}

func run(ctx context.Context, rt *eal.Runtime, args []string) error {
	flags := pflag.NewFlagSet("atomics", pflag.ExitOnError)
	clients := flags.Int("clients", 4, "queue pairs that compete, from 1 to 255")
	rounds := flags.Int("rounds", 100, "times that each one counts and takes the lock")
	if flags.Parse(args) != nil || len(rt.Config().Devices) != 1 || flags.NArg() > 0 || *clients < 1 || *clients > 255 || *rounds < 1 {
		return fmt.Errorf("%w: atomics (-a ADDRESS | --vdev NAME | --sim MODEL) [-- --clients 1..255 --rounds N]", eal.ErrUsage)
	}
	device, err := rdma.Open(rt, rt.Config().Devices[0], rdma.Config{})
	if err != nil {
		return err
	}
	pd, err := device.NewPD()
	if err != nil {
		return err
	}
	server, err := pd.Alloc(16, rdma.MRConfig{Access: rdma.RemoteAtomic})
	if err != nil {
		return err
	}
	var running sync.WaitGroup
	errs := make([]error, *clients)
	for i := range *clients {
		running.Go(func() {
			c, err := connect(pd, server.Remote())
			for round := 0; round < *rounds && err == nil && ctx.Err() == nil; round++ {
				err = errors.Join(c.count(i%4), c.addUnderLock(uint64(i+1)))
			}
			errs[i] = err
		})
	}
	running.Wait()
	if err := errors.Join(append(errs, context.Cause(ctx))...); err != nil {
		return err
	}
	counters, total := binary.NativeEndian.Uint64(server.Bytes()[countersAt:]), binary.NativeEndian.Uint64(server.Bytes()[guardedAt:])
	fmt.Printf("driver=%s masked_atomics=%v\n", device.Driver(), device.Capabilities().MaskedAtomics)
	fmt.Println("counters:", uint16(counters), uint16(counters>>16), uint16(counters>>32), uint16(counters>>48))
	fmt.Println("total under the lock:", total)
	return nil
}

// client is one end of a connection to the server, which is on the same device.
type client struct {
	qp     *rdma.QP
	cq     *rdma.CQ
	old    *rdma.MR
	server rdma.Remote
}

func connect(pd *rdma.PD, server rdma.Remote) (c client, err error) {
	c.server = server
	if c.cq, err = pd.Device().NewCQ(rdma.CQConfig{}); err != nil {
		return c, err
	}
	if c.old, err = pd.Alloc(8, rdma.MRConfig{Access: rdma.LocalWrite}); err != nil {
		return c, err
	}
	if c.qp, err = pd.NewQP(rdma.QPConfig{SendCQ: c.cq}); err != nil {
		return c, err
	}
	peer, err := pd.NewQP(rdma.QPConfig{SendCQ: c.cq})
	if err != nil {
		return c, err
	}
	return c, errors.Join(c.qp.Connect(peer.Endpoint()), peer.Connect(c.qp.Endpoint()))
}

// do runs one atomic, and returns the word's old value.
func (c client) do(op rdma.Op, at int, operands rdma.Atomic) (uint64, error) {
	if _, err := c.qp.PostSend([]rdma.Send{{Op: op, Remote: c.server.Add(at), Atomic: operands, SGEs: []rdma.SGE{c.old.SGE(0, 8)}}}); err != nil {
		return 0, err
	}
	var done [1]rdma.Completion
	for c.cq.Poll(done[:]) == 0 {
		runtime.Gosched() // there may be more clients than CPUs
	}
	if done[0].Status != rdma.OK {
		return 0, fmt.Errorf("%v: %v", op, done[0].Status)
	}
	return binary.NativeEndian.Uint64(c.old.Bytes()), nil
}

func (c client) count(counter int) error {
	_, err := c.do(rdma.OpMaskedFetchAdd, countersAt, rdma.Atomic{Add: 1 << (16 * counter), NoCarryMask: counterTops})
	return err
}

// addUnderLock takes the lock whatever the total is, which also reads the total.
// One more atomic then stores the new total and unlocks.
func (c client) addUnderLock(id uint64) error {
	for holder := id << holderShift; ; {
		old, err := c.do(rdma.OpMaskedCompareSwap, guardedAt, rdma.Atomic{CompareMask: holderBits, Swap: holder, SwapMask: holderBits})
		if err != nil {
			return err
		}
		if old&holderBits == 0 {
			_, err = c.do(rdma.OpMaskedCompareSwap, guardedAt, rdma.Atomic{Compare: holder, CompareMask: holderBits, Swap: old + 1, SwapMask: 1<<64 - 1})
			return err
		}
	}
}
