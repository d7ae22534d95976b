package eal

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/hugepage"
	"github.com/gopmd/gopmd/internal/sys/cgroup"
	"github.com/gopmd/gopmd/internal/workers"
)

// ErrClosed is returned when a closed Runtime is asked for more work.
var ErrClosed = errors.New("eal: the runtime is closed")

// Runtime owns memory, workers and open devices. It is safe for concurrent use.
type Runtime struct {
	config    Config
	memory    *hugepage.Memory
	crew      *workers.Crew
	quota     float64
	stopGrace time.Duration // how long Close waits for workers
	blocked   []pci.Name
	ownHost   io.Closer // the Host, if Init made it
	// modelKeys has the keys that the model of each simulated device takes.
	modelKeys map[string][]string
	devices   deviceList
	shared    sync.Map // the values of Shared, by type

	mu      sync.Mutex
	closed  bool
	run     *run // nil between runs
	closers []*func() error
}

// Init checks config and returns a Runtime, which has started no worker,
// mapped no memory and opened no device yet. Its errors match [ErrUsage].
func Init(config Config) (*Runtime, error) {
	config.Devices, config.Block = slices.Clone(config.Devices), slices.Clone(config.Block)
	config.LogLevels = slices.Clone(config.LogLevels)
	if config.Slog != nil {
		config.Logger = new(zerolog.New(toSlog{config.Slog}))
	}
	rt := &Runtime{config: config, stopGrace: 10 * time.Second}
	err := checkFilePrefix(config.FilePrefix)
	for _, level := range config.LogLevels {
		err = errors.Join(err, level.check())
	}
	allowed, errAllowed := allowedCPUs()
	if err = errors.Join(err, errAllowed); err == nil {
		err = rt.chooseCPUs(cgroup.Under(os.DirFS("/")), allowed)
	}
	if err == nil {
		rt.config.VFToken, err = parseVFToken(config.VFToken)
	}
	if err == nil {
		rt.blocked, err = parseBlockList(config.Block)
	}
	if err == nil {
		rt.config.Devices, err = expandRepresentors(rt.config.Devices)
	}
	if err == nil {
		err = rt.chooseHost()
	}
	if err != nil {
		return nil, UsageError(fmt.Errorf("eal: %w", err))
	}
	rt.crew = Shared[workers.Crew](rt)
	rt.crew.Init(rt.Workers())
	config.Memory.Logger = rt.Logger("hugepage")
	if rt.memory, err = hugepage.New(config.Memory); err != nil {
		return nil, errors.Join(UsageError(err), rt.closeHost())
	}
	rt.chooseAddresses()
	return rt, nil
}

// Config returns the configuration in force, with its CPUs, Unpinned and Host filled in.
// The caller must not change what its slices hold.
func (rt *Runtime) Config() Config { return rt.config }

// Memory returns the allocator for pools and devices. Close closes it.
func (rt *Runtime) Memory() *hugepage.Memory { return rt.memory }

// Workers returns how many workers Run starts.
func (rt *Runtime) Workers() int { return len(rt.config.CPUs) }

// OnClose has Close call f once, after the workers have stopped and before the
// devices close, latest first. It is for services, such as a socket, that end
// with the runtime. One that ends earlier calls forget.
func (rt *Runtime) OnClose(f func() error) (forget func(), err error) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.closed {
		return nil, ErrClosed
	}
	rt.closers = append(rt.closers, &f)
	return func() {
		rt.mu.Lock()
		defer rt.mu.Unlock()
		rt.closers = slices.DeleteFunc(rt.closers, func(other *func() error) bool { return other == &f })
	}, nil
}

// Close stops the workers, then closes the devices, newest first, so that DMA
// has ended, and then frees pools and memory.
//
// If a worker does not return within ten seconds, or a queue, cache or buffer
// is still held, Close returns an error and leaves that memory mapped. It may
// be called again.
func (rt *Runtime) Close() error {
	rt.devices.seal()
	rt.mu.Lock()
	rt.closed = true
	run := rt.run
	rt.mu.Unlock()
	var errs []error
	if run != nil {
		run.cancel()
		select {
		case <-run.done:
		case <-time.After(rt.stopGrace):
			errs = append(errs, errors.New("eal: a worker has not stopped; it must return once Running is false, and must not call Close"))
		}
	}
	rt.mu.Lock()
	closers := rt.closers
	rt.closers = nil
	rt.mu.Unlock()
	for _, f := range slices.Backward(closers) {
		errs = append(errs, (*f)())
	}
	errs = append(errs, rt.devices.closeAll())
	err := rt.memory.Close()
	if err == nil { // else a device may still be in use
		err = rt.closeHost()
	}
	return errors.Join(append(errs, err)...)
}
