package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// The published figures are kept in one file, from which the tables and the chart are made.
const (
	resultsFile = "tests/bench/results.json"
	chartFile   = "docs/performance.svg"
)

var pages = []string{"README.md", "docs/performance.md"}

// tablePlace is a table in a page. The comment before it says which suites it shows.
var tablePlace = regexp.MustCompile(`(?m)^<!-- bench: (\S+) -->\n(?:\|.*\n)*`)

func inModule(name string) string { return filepath.Join(testenv.ModuleRoot(), name) }

func readResults() (results []result, err error) {
	text, err := os.ReadFile(inModule(resultsFile))
	if err != nil {
		return nil, err
	}
	return results, json.Unmarshal(text, &results)
}

// publish replaces the recorded results of the suites that have just run, and
// rewrites all that is made from them.
func publish(fresh []result) error {
	old, err := readResults()
	if err != nil {
		return err
	}
	var all []result
	for _, s := range suites {
		other := func(r result) bool { return r.Suite != s.name }
		rows := slices.DeleteFunc(slices.Clone(fresh), other)
		if len(rows) == 0 {
			rows = slices.DeleteFunc(slices.Clone(old), other)
		}
		all = append(all, rows...)
	}
	files, err := render(all)
	for name, text := range files {
		err = errors.Join(err, os.WriteFile(inModule(name), text, 0o666))
	}
	return err
}

// render returns the files that hold figures, as they should be for those results.
func render(results []result) (files map[string][]byte, err error) {
	record, err := json.MarshalIndent(results, "", "\t")
	if err != nil {
		return nil, err
	}
	files = map[string][]byte{resultsFile: append(record, '\n'), chartFile: chart(results)}
	for _, page := range pages {
		text, err := os.ReadFile(inModule(page))
		if err != nil {
			return nil, err
		}
		files[page] = tablePlace.ReplaceAllFunc(text, func(place []byte) []byte {
			names := tablePlace.FindSubmatch(place)[1]
			table := fmt.Appendf(nil, "<!-- bench: %s -->\n%s\n", names, tableHeading)
			for _, r := range results {
				if regexp.MustCompile("^(" + string(names) + ")$").MatchString(r.Suite) {
					table = append(table, r.tableRow()+"\n"...)
				}
			}
			return table
		})
	}
	return files, nil
}
