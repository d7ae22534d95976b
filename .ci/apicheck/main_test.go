package main

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

var sample = map[string]string{
	"go.mod": "module example.com/m\n\ngo 1.26\n",
	"dev/dev.go": `package dev
import ("example.com/m/internal/wire"; "example.com/m/one"; "example.com/m/two")
const Burst, Half, Letter = 32, 0.5, 'x'
func Open(name string) error { return nil }
func Drivers() []string { return nil }
func Shared[T any]() *T { return nil }
func Use(one.ID, two.ID) {}
type Backend interface{ Close() error }
type Stats struct { Packets uint64 ` + "`json:\"packets\"`" + `; secret int }
type Header = wire.Header
type Ring[T any] struct{ lease; items []T }
func (r *Ring[T]) Put(v T) {}
type lease struct{}
func (lease) Release() {}
`,
	"internal/wire/wire.go": "package wire\ntype Header struct{ Length int }\nfunc Private() {}\n",
	"one/one.go":            "package one\ntype ID int\n",
	"two/two.go":            "package two\ntype ID int\n",
	"pmd/kit/kit.go":        "package kit\nfunc Refill() {}\n",
	"all/all.go":            "package all\n",
}

func TestChanges(t *testing.T) {
	for _, c := range []struct {
		name, old, new string
		want           error
		report         string
	}{
		{"renamed parameter", "name string", "device string", nil, ""},
		{"unexported field", "secret int", "other, more bool", nil, ""},
		{"internal function", "Private", "Other", nil, ""},
		{"function of the kit", "Refill", "Other", nil, ""},
		{"new function", "func Open", "func More() {}\nfunc Open", errUnrecorded, "dev: More: added"},
		{"new field", "secret int", "secret, Bytes int", errUnrecorded, "Stats.Bytes: added"},
		{"removed function", "func Drivers", "func drivers", errIncompatible, "dev: Drivers: removed"},
		{"changed signature", "name string", "name string, n int", errIncompatible, "Open: changed"},
		{"namesake of another package", "one.ID, two.ID", "two.ID, one.ID", errIncompatible, "Use: changed"},
		{"method added to an interface", "Close() error", "Close() error; Stop()", errIncompatible, "Backend.Stop: added"},
		{"changed constant", "32", "64", errIncompatible, "Burst: value changed from 32 to 64"},
		{"changed fraction", "0.5", "0.25", errIncompatible, "Half: value changed"},
		{"changed tag", `"packets"`, `"pkts"`, errIncompatible, "Stats.Packets: tag changed"},
		{"no longer comparable", "secret int", "secret []int", errIncompatible, "comparable"},
		{"promoted method", "Release", "release", errIncompatible, "Release"},
		{"generic method", "Put(v T)", "Put(v []T)", errIncompatible, "Put: changed"},
		{"field behind an alias", "Length", "Size", errIncompatible, "Header.Length: removed"},
		{"removed package", "package all", "package main", errIncompatible, "all: package removed"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			o := options{module: t.TempDir(), record: filepath.Join(t.TempDir(), "record")}
			expect := func(update, announce bool, want error, report string) record {
				t.Helper()
				var out strings.Builder
				o.update = update
				names := "`dev.Drivers` `Open` `Use` `Backend.Stop` `Burst` `Half` `Packets` `Stats` `Release` `Put` `Length` `all`\n"
				log := "# Changelog\n\n## Unreleased\n\n## v1.0.0\n" + names
				if announce {
					log = "# Changelog\n\n## Unreleased\n" + names
				}
				if err := os.WriteFile(filepath.Join(o.module, "CHANGELOG.md"), []byte(log), 0o666); err != nil {
					t.Fatal(err)
				}
				if err := o.run(&out); !errors.Is(err, want) || !strings.Contains(out.String(), report) {
					t.Fatalf("%+v: got %v, want %v and %q in:\n%s", o, err, want, report, &out)
				}
				r, err := readRecord(o.record)
				if err != nil {
					t.Fatal(err)
				}
				return r
			}
			writeSample(t, o.module, "", "")
			first := expect(true, false, nil, "dev: package added")
			writeSample(t, o.module, c.old, c.new)
			expect(false, false, c.want, c.report)
			breaks := errors.Is(c.want, errIncompatible)
			if breaks && !reflect.DeepEqual(expect(true, false, errIncompatible, c.report), first) {
				t.Fatal("a refused update changed the record")
			}
			expect(true, breaks, nil, c.report)
			expect(false, false, nil, "match their record")
		})
	}
}

func writeSample(t *testing.T, dir, old, new string) {
	for name, text := range sample {
		file := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o777), os.WriteFile(file, []byte(strings.Replace(text, old, new, 1)), 0o666)); err != nil {
			t.Fatal(err)
		}
	}
}
