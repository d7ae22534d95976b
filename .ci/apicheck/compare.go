package main

import (
	"fmt"
	"go/types"
	"maps"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
)

// compare returns the changes from one record to that of the present code.
func (m *module) compare(recorded, present record) (breaking, compatible []string, err error) {
	before, err := m.check(recorded)
	if err != nil {
		return nil, nil, err
	}
	after, err := m.check(present)
	if err != nil {
		return nil, nil, err
	}
	// What a record leaves out would be unprotected, so it must equal the code.
	for _, pkg := range m.public {
		folder, _ := m.folder(pkg.Path())
		if lost := apidiff.Changes(pkg, after[pkg.Path()]); len(lost.Changes) > 0 && forPrograms[folder] == nil {
			return nil, nil, fmt.Errorf("apicheck cannot describe %s; extend its describe.go:\n%v", pkg.Path(), lost)
		}
	}
	all := maps.Clone(before)
	maps.Copy(all, after)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		folder, _ := m.folder(path)
		for _, c := range changes(before[path], after[path]) {
			if text := folder + ": " + strings.ReplaceAll(c.Message, m.path+"/", ""); c.Compatible {
				compatible = append(compatible, text)
			} else {
				breaking = append(breaking, text)
			}
		}
	}
	return breaking, compatible, nil
}

func changes(before, after *types.Package) []apidiff.Change {
	switch {
	case before == nil:
		return []apidiff.Change{{Message: "package added", Compatible: true}}
	case after == nil:
		return []apidiff.Change{{Message: "package removed"}}
	}
	found := apidiff.Changes(before, after).Changes
	// Apidiff ignores the tags of fields, which name them in JSON.
	old, now := tags(before), tags(after)
	for _, field := range slices.Sorted(maps.Keys(old)) {
		if tag, kept := now[field]; kept && tag != old[field] {
			found = append(found, apidiff.Change{Message: fmt.Sprintf("%s: tag changed from %#q to %#q", field, old[field], tag)})
		}
	}
	return found
}

// tags returns the tag of each exported field, by a name such as "Stats.RxBytes".
func tags(pkg *types.Package) map[string]string {
	found := map[string]string{}
	for _, name := range pkg.Scope().Names() {
		if s, ok := pkg.Scope().Lookup(name).Type().Underlying().(*types.Struct); ok {
			for i := range s.NumFields() {
				if s.Field(i).Exported() {
					found[name+"."+s.Field(i).Name()] = s.Tag(i)
				}
			}
		}
	}
	return found
}
