package main

import (
	"io"
	"maps"
	"strings"
	"testing"
	"testing/iotest"
)

// ringOutput has the shape of ring_perf_autotest's output, with round numbers.
const ringOutput = `EAL: TSC frequency is ~2000000 KHz
### Testing burst enq/deq ###
legacy APIs: SP/SC: burst (size: 32): 1.00

### Testing bulk enq/deq ###
legacy APIs: SP/SC: bulk (size: 8): 2.00
legacy APIs: SP/SC: bulk (size: 32): 64.00
legacy APIs: MP/MC: bulk (size: 32): 128.00

### Testing empty bulk deq ###
legacy APIs: SP/SC: bulk (size: 32): 3.00

### Testing using two physical cores ###
legacy APIs: SP/SC: bulk (size: 32): 10.00
legacy APIs: MP/MC: bulk (size: 32): 16.00
`

func TestRingParse(t *testing.T) {
	rest := strings.NewReader("### Testing using all worker nodes ###\n")
	got, err := ringParse(iotest.OneByteReader(io.MultiReader(strings.NewReader(ringOutput), rest)))
	want := map[string]float64{ringCases[0]: 1000, ringCases[1]: 500, ringCases[2]: 400, ringCases[3]: 250}
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	if int64(rest.Len()) != rest.Size() {
		t.Error("read on after the last result")
	}
}

func TestRingParseErrors(t *testing.T) {
	oneCore, _, _ := strings.Cut(ringOutput, "### Testing using two")
	_, noFrequency, _ := strings.Cut(ringOutput, "\n")
	for output, want := range map[string]string{
		"EAL: Cannot get hugepage information.\n": "Cannot get hugepage information",
		oneCore:     "found 2 of 4",
		noFrequency: "TSC frequency",
	} {
		if _, err := ringParse(strings.NewReader(output)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
