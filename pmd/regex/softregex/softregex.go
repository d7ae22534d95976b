// Package softregex is the regex_soft driver, which has no keys. It scans on the
// goroutine that enqueues, in linear time and bounded memory.
//
// A rule's matches are those that regexp's FindAllIndex would find if each byte
// were a character: leftmost first, never overlapping each other. Rules do not
// affect one another. Matches are ordered by start and then by rule id, and an
// overflow keeps the first ones. docs/regex.md has the syntax and the limits.
package softregex

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/proto/span"
	"github.com/gopmd/gopmd/pmd/common/multiregex"
	"github.com/gopmd/gopmd/regexdev"
)

const driverName = "regex_soft"

// Options describes a software device. The zero value works.
type Options struct {
	Name string // of the device; made up if empty

	_ [0]func() // not comparable, so that it can gain a list
}

func init() {
	regexdev.Register(regexdev.Driver{Name: driverName, Open: func(rt *eal.Runtime, args *eal.DeviceArgs, config regexdev.Config) (*regexdev.Device, error) {
		if err := args.Err(); err != nil {
			return nil, err
		}
		return Open(rt, Options{Name: args.Name()}, config)
	}})
}

// Open opens a software device.
func Open(rt *eal.Runtime, o Options, config regexdev.Config) (*regexdev.Device, error) {
	return regexdev.NewDevice(rt, driverName, o.Name, config, func(s regexdev.Setup) (regexdev.Backend, error) {
		return &device{maxMatches: s.MaxMatches}, nil
	})
}

type device struct {
	maxMatches int
	engines    []*engine
}

func (d *device) Capabilities() regexdev.Capabilities {
	return regexdev.Capabilities{MaxLength: multiregex.MaxLength, MaxMatches: d.maxMatches}
}

func (d *device) Queue(int) regexdev.QueueBackend {
	e := &engine{maxMatches: d.maxMatches}
	d.engines = append(d.engines, e)
	return e
}

func (d *device) Load(rules regexdev.RuleSet) error {
	if len(rules.Rules) == 0 && len(rules.Compiled) > 0 {
		return fmt.Errorf("a compiled database is an %w here: give the rules' patterns", errors.ErrUnsupported)
	}
	set, err := multiregex.Compile(rules.Rules)
	if err != nil {
		return err
	}
	for _, e := range d.engines {
		e.scanner.Store(set.NewScanner())
	}
	return nil
}

func (d *device) Stop() error { return nil }

func (d *device) Close() error {
	for _, e := range d.engines {
		e.scanner.Store(nil)
	}
	return nil
}

type engine struct {
	scanner    atomic.Pointer[multiregex.Scanner]
	maxMatches int
	gathered   []byte // a chained packet's bytes
}

func (e *engine) Submit(ops []*regexdev.Op) {
	scanner := e.scanner.Load()
	for _, op := range ops {
		if op.Status != regexdev.Pending {
			continue
		}
		data, contiguous := span.Contiguous(op.Src, op.Offset, op.Len())
		if !contiguous {
			e.gathered = slices.Grow(e.gathered[:0], op.Len())[:op.Len()]
			data = e.gathered[:op.Src.CopyTo(e.gathered, op.Offset)]
		}
		groups := op.Groups
		if groups == [4]uint16{} {
			groups[0] = 1
		}
		matches, overflow := scanner.Scan(data, groups, e.maxMatches)
		op.Matches, op.Overflow, op.Status = append(op.Matches, matches...), overflow, regexdev.OK
	}
}

// Nothing is ever unfinished.
func (*engine) Poll()  {}
func (*engine) Abort() {}
