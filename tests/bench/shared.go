package main

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gopmd/gopmd/internal/testing/testprog"
	"github.com/gopmd/gopmd/table"
)

func init() {
	register(suite{
		name: "shared-table", order: 49, rounds: 7, ours: single(sharedRate), reference: single(rteHashRate),
		rows: []row{{title: "Shared table of a million 16-byte keys, lookups", unit: "M/s", wanted: "1.0x"}},
		prepare: func(l *lab) error {
			return testprog.CompileWithDPDK(inModule("tests/bench/testdata/hash.c"), filepath.Join(l.dir, "hash"))
		},
	})
}

// These and the keys are as in testdata/hash.c.
const sharedEntries, sharedPasses, sharedBurst, sharedStride = 1_000_000, 8, 64, 618_033

func sharedKey(i uint64) [2]uint64 { return [2]uint64{i * 0x9e3779b97f4a7c15, i} }

func sharedRate(l *lab) (rate float64, _ error) {
	shared, err := table.NewShared[[2]uint64, uint64](sharedEntries)
	if err != nil {
		return 0, err
	}
	keys := make([][2]uint64, sharedEntries)
	for i := range uint64(sharedEntries) {
		if err := shared.Store(sharedKey(i), i+1); err != nil {
			return 0, err
		}
		keys[i] = sharedKey(i * sharedStride % sharedEntries)
	}
	var sum uint64
	_, err = ringRate(1, l.cpus[1:], func([]uint64) {
		var values [sharedBurst]uint64
		var found [sharedBurst]bool
		start := time.Now()
		for range sharedPasses {
			for at := 0; at < len(keys); at += sharedBurst {
				shared.LookupBurst(keys[at:at+sharedBurst], values[:], found[:])
				var part uint64
				for i := range values {
					part += values[i]
				}
				sum += part
			}
		}
		rate = sharedPasses * sharedEntries / time.Since(start).Seconds() / 1e6
	})
	if sum != sharedPasses*sharedEntries*(sharedEntries+1)/2 {
		return 0, errors.Join(err, errors.New("a lookup gave a wrong value"))
	}
	return rate, err
}

func rteHashRate(l *lab) (float64, error) {
	var stderr strings.Builder
	cmd := exec.Command(filepath.Join(l.dir, "hash"), "--no-pci", "--in-memory", "--no-telemetry", "--log-level=error", "-l", fmt.Sprint(l.cpus[1]))
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return 0, fmt.Errorf("rte_hash: %w\n%s", err, &stderr)
	}
	return strconv.ParseFloat(strings.TrimSpace(string(output)), 64)
}
