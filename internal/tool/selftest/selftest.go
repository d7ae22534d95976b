// Package selftest is the engine of gopmd selftest: it runs numbered checks on
// the named devices, and makes a report that their owner can publish. See
// docs/selftest.md.
package selftest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/host"
	"github.com/gopmd/gopmd/eal/pci"
	"github.com/gopmd/gopmd/regexdev"
)

// DefaultTimeout outlasts the minute that a ConnectX is given for one command.
const DefaultTimeout = 90 * time.Second

// Config describes a run. Only EAL's devices are required.
type Config struct {
	EAL     eal.Config
	Version string // of the program
	// Timeout limits each step.
	Timeout time.Duration
	// Loopback allows frames on the wire, and says that they come back.
	Loopback bool
	// Rules are for regex devices, and must match Sample if that is given.
	Rules  regexdev.RuleSet
	Sample string

	// Doctor returns its findings on a host, and an error if the host is not ready.
	// The device is nil unless it is to be opened through VFIO.
	Doctor func(h host.Host, device *pci.Device) (findings []string, err error)
	// Busy says why a network interface of the host must be left alone, or "".
	Busy func(name string) string
	// Progress gets a line as each step starts, which survives a crash.
	Progress io.Writer
}

// runner makes one report.
type runner struct {
	Config
	ctx     context.Context
	scrub   scrubber
	targets []*target
	// mistake is the first error of the command line that a driver has found.
	mistake error
}

// Run tests the devices. The end of ctx cuts the report short. An error is a
// mistake in config; what goes wrong with a device is in the report.
func Run(ctx context.Context, config Config) (*Report, error) {
	config.Timeout = cmp.Or(config.Timeout, DefaultTimeout)
	r := &runner{Config: config, ctx: ctx, scrub: newScrubber(slices.Concat(config.EAL.Devices, config.EAL.Sim))}
	if err := r.findTargets(); err != nil {
		return nil, eal.UsageError(err)
	}
	report := &Report{Format: formatVersion, Version: config.Version, Machine: describeMachine(r.scrub), SendTo: tracker}
	// Every device is identified first, since a loopback step needs to know its peer.
	for _, t := range r.targets {
		r.identify(t)
	}
	for _, t := range r.targets {
		r.test(t)
		report.Devices = append(report.Devices, t.Device)
	}
	report.conclude(ctx.Err() != nil)
	return report, r.mistake
}

func (r *runner) findTargets() error {
	rt, err := eal.Init(r.EAL)
	if err != nil {
		return err
	}
	for _, text := range rt.Config().Devices {
		t, err := newTarget(text)
		if err == nil && slices.ContainsFunc(r.targets, func(other *target) bool { return other.name == t.name }) {
			err = fmt.Errorf("%.80q is named twice: name it once, and join its classes, as in class=eth:crypto", t.name)
		}
		if err != nil {
			return errors.Join(err, rt.Close())
		}
		t.Name = r.scrub.text(t.name)
		if _, linux := rt.Config().Host.(host.Linux); !linux && t.Kind == kindPCI {
			t.Kind = kindModel
		}
		r.targets = append(r.targets, t)
	}
	switch {
	case len(r.targets) == 0:
		err = errors.New("name a device with -a ADDRESS, --sim MODEL or --vdev NAME; gopmd devices lists the addresses")
	case r.Loopback && len(r.targets) > 2:
		err = errors.New("--loopback takes one port with a plug, or two that are cabled together: name fewer devices")
	}
	return errors.Join(err, rt.Close())
}

func (r *runner) test(t *target) {
	for _, class := range t.Classes {
		if r.mistake != nil {
			return
		}
		switch class {
		case classEth:
			ethSuite.run(r, t)
			loopbackSuite.run(r, t)
		case classCrypto:
			cryptoSuite.run(r, t)
		case classRegex:
			regexSuite.run(r, t)
		case classRDMA:
			rdmaSuite.run(r, t)
		case classVDPA:
			vdpaSuite.run(r, t)
		case classCalc:
			calcSuite.run(r, t)
		}
	}
}

// peer returns the port at the other end of t's cable, which with a plug is t.
func (r *runner) peer(t *target) *target {
	for _, other := range r.targets {
		if other != t && slices.Contains(other.Classes, classEth) {
			return other
		}
	}
	return t
}
