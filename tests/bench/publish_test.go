package main

import (
	"bytes"
	"os"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func TestPublishedFiguresAreTheRecordedOnes(t *testing.T) {
	results, err := readResults()
	testenv.Must(t, err)
	files, err := render(results)
	testenv.Must(t, err)
	for name, want := range files {
		if got, _ := os.ReadFile(inModule(name)); !bytes.Equal(got, want) {
			t.Errorf("%s differs from %s: run go run ./tests/bench -publish -only SUITE", name, resultsFile)
		}
	}
	for _, r := range results {
		if !bytes.Contains(files["docs/performance.md"], []byte(r.tableRow())) {
			t.Errorf("no table shows %q of suite %s", r.Title, r.Suite)
		}
	}
}
