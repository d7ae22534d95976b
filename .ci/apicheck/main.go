// Apicheck compares a module's exported API with its record, or updates that.
//
// The record is Go declarations without bodies, a file for each package. They
// are type-checked and given to apidiff. This is a module of its own so that
// gopmd's users do not depend on apidiff.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

type options struct {
	module, record string // directories
	update         bool
}

func main() {
	var o options
	flag.StringVar(&o.module, "module", ".", "the module's `directory`")
	flag.StringVar(&o.record, "record", "", "the record's `directory`")
	flag.BoolVar(&o.update, "update", false, "record the present API")
	flag.Parse()
	if o.record == "" || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := o.run(os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

var (
	errIncompatible = errors.New("these changes break programs that use the API: undo them, or name each under \"Unreleased\" in CHANGELOG.md with its upgrade step, and run .ci/api -update")
	errUnrecorded   = errors.New("the record lacks these changes: run .ci/api -update, and commit the result")
)

func (o options) run(out io.Writer) error {
	m, err := loadModule(o.module)
	if err != nil {
		return err
	}
	present, err := m.describe()
	if err != nil {
		return err
	}
	recorded, err := readRecord(o.record)
	if err != nil {
		return err
	}
	breaking, compatible, err := m.compare(recorded, present)
	if err != nil {
		return err
	}
	for _, change := range compatible {
		fmt.Fprintln(out, "compatible:", change)
	}
	for _, change := range breaking {
		fmt.Fprintln(out, "INCOMPATIBLE:", change)
	}
	switch {
	case slices.ContainsFunc(breaking, func(change string) bool { return !announced(o.module, change) }):
		return errIncompatible
	case o.update:
		return present.replace(recorded, o.record)
	case len(compatible)+len(breaking) > 0:
		return errUnrecorded
	}
	_, err = fmt.Fprintf(out, "%d packages match their record\n", len(m.public))
	return err
}

// announced reports whether the changelog's newest section names, as code, what
// a change such as "ethdev: (*Queue).Retract: removed" is about.
func announced(module, change string) bool {
	log, _ := os.ReadFile(filepath.Join(module, "CHANGELOG.md")) // without one, nothing is
	_, unreleased, _ := strings.Cut(string(log), "\n## Unreleased")
	unreleased, _, _ = strings.Cut(unreleased, "\n## ")
	parts := strings.Split(change, ": ")
	subject := parts[0] // a package
	if len(parts) > 2 {
		subject, _, _ = strings.Cut(parts[1], ",")
		subject = subject[strings.LastIndex(subject, ".")+1:]
	}
	return regexp.MustCompile(`\b` + regexp.QuoteMeta(subject) + "`").MatchString(unreleased)
}
