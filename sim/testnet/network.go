// Package testnet runs a whole program on a simulated network, in a unit test that needs no root.
//
// The program's ports are plugged into links with simulated hosts. Its clock is fake, and its workers
// take turns only while the test waits for them, so a test neither sleeps nor depends on timing.
//
//	net := testnet.New(t, testnet.Config{Ports: 2, Workers: 4})
//	client, server := net.Port(0).Host("10.0.0.2"), net.Port(1).Host("192.0.2.2")
//	net.Start(run, "--inside=10.0.0.1/24", "--outside=192.0.2.1/24")
//
//	client.Send(testnet.Frame{From: ":4000", To: "192.0.2.2:53", Payload: "hello"})
//	server.Expect(testnet.Frame{From: "192.0.2.1", TTL: 63, Payload: "hello"})
//
// Only the test's goroutine may use a Network and its parts. See docs/testnet.md.
package testnet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/workers"
)

const (
	maxPorts, maxWorkers = 64, 128
	// maxRounds is how many turns each worker may take at one instant: enough for millions of frames.
	maxRounds = 100_000
)

// Config describes a Network. Every zero field has a default.
type Config struct {
	// Ports is how many devices the runtime names: 1 by default, and at most 64.
	Ports int
	// Workers is 1 by default, and at most 128, whatever CPUs the machine has.
	Workers int
	// Devices names further devices, such as "crypto_soft0".
	Devices []string
	// Seed decides which frames an [Impairment] hits.
	Seed uint64
	// Tick is how much fake time passes between the turns of an idle worker that polls: 10 ms by
	// default. One that has an ethdev.Sleeper gets a turn when its sleep would end.
	Tick time.Duration
	// Patience is how much real time the program may take to start, to stop, or for one turn:
	// a minute by default.
	Patience time.Duration
}

// Network is a runtime, the links of its ports, and a clock.
type Network struct {
	t      testing.TB
	config Config
	rt     *eal.Runtime
	hand   *workers.Hand
	ports  []*Port
	now    atomic.Int64

	program *program // nil unless one runs

	// mu guards the frames on their way, as workers start and stop together.
	mu       sync.Mutex
	random   *rand.Rand
	inFlight []flight // by time of arrival
}

type program struct {
	cancel func()
	ended  context.Context
	err    error
}

// New returns a network. When the test ends, the program is stopped and the runtime is closed,
// and the test fails if a buffer, cache or queue has leaked.
func New(t testing.TB, config Config) *Network {
	t.Helper()
	config.Ports, config.Workers = cmp.Or(config.Ports, 1), cmp.Or(config.Workers, 1)
	config.Tick, config.Patience = cmp.Or(config.Tick, 10*time.Millisecond), cmp.Or(config.Patience, time.Minute)
	if min(config.Ports, config.Workers) < 0 || config.Ports > maxPorts || config.Workers > maxWorkers || min(config.Tick, config.Patience) < 0 {
		t.Fatalf("testnet: %+v: choose up to %d ports and %d workers, and nothing negative", config, maxPorts, maxWorkers)
	}
	n := &Network{t: t, config: config, random: rand.New(rand.NewPCG(config.Seed, 0))}
	log := zerolog.New(zerolog.ConsoleWriter{Out: t.Output(), NoColor: true, PartsExclude: []string{zerolog.TimestampFieldName}}).Level(zerolog.WarnLevel)
	options := eal.Config{Unpinned: true, NoPCI: true, NoTelemetry: true, Clock: n.Now, Logger: &log, Memory: hugepage.Config{Policy: hugepage.Never}}
	for i := range config.Workers {
		options.CPUs = append(options.CPUs, i)
	}
	for i := range config.Ports {
		n.ports = append(n.ports, newPort(n, i))
		options.Devices = append(options.Devices, n.ports[i].name)
	}
	options.Devices = append(options.Devices, config.Devices...)
	var err error
	if n.rt, err = eal.Init(options); err != nil {
		t.Fatal(err)
	}
	eal.Shared[plugged](n.rt).ports = n.ports
	n.hand = eal.Shared[workers.Crew](n.rt).ByHand()
	t.Cleanup(func() {
		if err := errors.Join(n.Stop(), n.rt.Close()); err != nil {
			t.Errorf("testnet: as the test ended: %v", err)
		}
	})
	return n
}

// Runtime returns the runtime, whose Devices begin with the ports.
func (n *Network) Runtime() *eal.Runtime { return n.rt }

// Port returns a port's link. They count from 0.
func (n *Network) Port(index int) *Port {
	if n.t.Helper(); index < 0 || index >= len(n.ports) {
		n.t.Fatalf("testnet: there is no port %d: Config.Ports is %d", index, len(n.ports))
	}
	return n.ports[index]
}

// Start calls the function that the program gives to eal.Main, and returns when its workers are
// all waiting in Running for their first turn. From then on, the test fails if it returns an error.
func (n *Network) Start(run func(ctx context.Context, rt *eal.Runtime, args []string) error, args ...string) {
	if n.t.Helper(); n.program != nil {
		n.t.Fatal("testnet: a program is running: call Stop first")
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended, end := context.WithCancel(context.Background())
	p := &program{cancel: cancel, ended: ended}
	n.program = p
	go func() {
		defer end()
		p.err = run(ctx, n.rt, args)
	}()
	n.await()
}

// Stop ends the program as Ctrl-C would, and returns its error.
func (n *Network) Stop() error {
	p := n.program
	if p == nil {
		return nil
	}
	n.program = nil
	p.cancel()
	select {
	case <-p.ended.Done():
		return p.err
	case <-time.After(n.config.Patience):
		return fmt.Errorf("the program has not returned %v after its context ended", n.config.Patience)
	}
}

// await returns when every worker waits for a turn, or the program has ended.
func (n *Network) await() {
	if n.t.Helper(); n.program == nil {
		return
	}
	ctx, cancel := context.WithTimeout(n.program.ended, n.config.Patience)
	defer cancel()
	if n.hand.Await(ctx.Done()) {
		return
	}
	if n.program.ended.Err() == nil {
		n.t.Fatalf("testnet: no turn has ended for %v: each worker must call Running on every turn, and must not block", n.config.Patience)
	}
	if err := n.Stop(); err != nil {
		n.t.Fatalf("testnet: the program has failed: %v", err)
	}
}

// Now returns the fake time, which starts at 0.
func (n *Network) Now() time.Duration { return time.Duration(n.now.Load()) }

// Turn lets one worker go once round its loop, and reports whether it or the network moved anything.
// It is for tests of a particular order of events.
func (n *Network) Turn(worker int) (moved bool) {
	if n.t.Helper(); worker < 0 || worker >= n.config.Workers {
		n.t.Fatalf("testnet: there is no worker %d: Config.Workers is %d", worker, n.config.Workers)
	}
	moved = n.deliver()
	n.hand.Grant(worker)
	n.await()
	turn, waiting := n.hand.Last(worker)
	return n.deliver() || moved || waiting && turn.Moved
}

// Settle turns the workers, in order, until they have nothing left to do. No time passes. Work that
// moves no packet through a port must be shown by Worker.MarkBusy or Sleeper.Polled.
func (n *Network) Settle() {
	n.t.Helper()
	n.settle(0)
}

// settle wants two quiet rounds after a busy one, as a turn may only prepare the next.
func (n *Network) settle(quiet int) {
	n.t.Helper()
	for rounds := 0; quiet < 2; rounds++ {
		if quiet++; rounds == maxRounds {
			n.t.Fatalf("testnet: the program is still busy after %d turns in which no time passed: drive it with Turn", maxRounds)
		}
		for worker := range n.config.Workers {
			if n.Turn(worker) {
				quiet = 0
			}
		}
	}
}

// Advance lets time pass. The network settles whenever a frame arrives or a worker is due a turn.
func (n *Network) Advance(d time.Duration) {
	if n.t.Helper(); d < 0 || n.Now()+d < 0 {
		n.t.Fatalf("testnet: the clock cannot advance by %v", d)
	}
	n.Settle()
	for end := n.Now() + d; n.Now() < end; {
		n.step(end - n.Now())
	}
}

// step moves the clock to the next event, or by limit.
func (n *Network) step(limit time.Duration) {
	n.t.Helper()
	for worker := range n.config.Workers {
		if turn, waiting := n.hand.Last(worker); waiting && turn.Sleeps {
			limit = min(limit, max(turn.Sleep, time.Millisecond)) // Worker.Now is no finer
		} else if waiting {
			limit = min(limit, n.config.Tick)
		}
	}
	if len(n.inFlight) > 0 {
		limit = min(limit, n.inFlight[0].due-n.Now())
	}
	n.now.Add(int64(limit))
	n.settle(1)
}

// runUntil settles, and lets time pass for the frames that are then on their way, until done.
func (n *Network) runUntil(done func() bool) {
	n.t.Helper()
	// A request, its answer, and neighbour discovery for each make far fewer crossings. The
	// bound is for a program that never stops sending.
	const crossings = 16
	n.Settle()
	for i := 0; i < crossings && len(n.inFlight) > 0; i++ {
		for end := n.inFlight[len(n.inFlight)-1].due; n.Now() < end && !done(); {
			n.step(end - n.Now())
		}
	}
}

// Count settles, and returns the total of the program's counter or drop reason of that name.
func (n *Network) Count(name string) (total uint64) {
	n.t.Helper()
	n.Settle()
	var names []string
	for _, c := range n.rt.Counters() {
		if names = append(names, c.Name()); c.Name() == name {
			total += c.Total()
		}
	}
	if !slices.Contains(names, name) {
		n.t.Fatalf("testnet: the program has no counter %q, only %q", name, names)
	}
	return total
}
