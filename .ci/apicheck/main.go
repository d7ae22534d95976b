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
)

type options struct {
	module, record       string // directories
	update, incompatible bool
}

func main() {
	var o options
	flag.StringVar(&o.module, "module", ".", "the module's `directory`")
	flag.StringVar(&o.record, "record", "", "the record's `directory`")
	flag.BoolVar(&o.update, "update", false, "record the present API")
	flag.BoolVar(&o.incompatible, "incompatible", false, "with -update, record incompatible changes too")
	flag.Parse()
	if o.record == "" || flag.NArg() > 0 || o.incompatible && !o.update {
		flag.Usage()
		os.Exit(2)
	}
	if err := o.run(os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

var (
	errIncompatible = errors.New("these changes break programs that use the API: undo them, or record them with .ci/api -update -incompatible")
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
	case len(breaking) > 0 && !o.incompatible:
		return errIncompatible
	case o.update:
		return present.replace(recorded, o.record)
	case len(compatible) > 0:
		return errUnrecorded
	}
	_, err = fmt.Fprintf(out, "%d packages match their record\n", len(m.public))
	return err
}
