package mlx5_test

import (
	"slices"
	"strings"
	"testing"
)

// checkDifferences fails on a difference without a reason, and on a reason without a difference.
func checkDifferences(t *testing.T, job string, theirs, ours *transcript) {
	t.Helper()
	var explained []string
	for line := range strings.Lines(headerText(t, differencesFile)) {
		jobs, difference, _ := strings.Cut(strings.TrimSpace(line), " | ")
		if !strings.HasPrefix(line, "#") && slices.Contains(strings.Fields(jobs), job) {
			explained = append(explained, difference)
		}
	}
	found := differences(theirs, ours)
	missing := func(from, of []string) (lines string) {
		for _, difference := range of {
			if !slices.Contains(from, difference) {
				lines += "\n" + job + " | " + difference
			}
		}
		return lines
	}
	if lines := missing(explained, found); lines != "" {
		t.Errorf("do as DPDK does, or give %s a reason for:%s", differencesFile, lines)
	}
	if lines := missing(found, explained); lines != "" {
		t.Errorf("%s lists differences that are gone:%s", differencesFile, lines)
	}
}

const differencesFile = "testdata/dpdk_differences.txt"
