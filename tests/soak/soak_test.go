// Package soak abuses the drivers for a while, and accounts for every packet,
// buffer and descriptor. See docs/testing.md.
package soak

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	defaultLength = 10 * time.Second
	longestRound  = 10 * time.Second
	// leastRounds are run however slow the machine is. The first sets the
	// baseline of resources, and each has every fault.
	leastRounds = 2
	// overtime is added to -timeout. The go command kills a test a minute after that.
	overtime = 55 * time.Second
)

func TestMain(m *testing.M) {
	if device := os.Getenv(peerVariable); device != "" {
		if err := runPeer(device); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	flag.Parse()
	// This lets a soak as long as the timeout, such as the default of both, finish.
	timeout := flag.Lookup("test.timeout").Value
	if limit, _ := time.ParseDuration(timeout.String()); limit > 0 {
		_ = timeout.Set((limit + overtime).String()) // it is a duration
	}
	m.Run()
}

func soakLength(t *testing.T) time.Duration {
	text := strings.TrimSpace(os.Getenv("GOPMD_SOAK"))
	if text == "" && testing.Short() {
		return 0
	} else if text == "" {
		return defaultLength
	}
	length, err := time.ParseDuration(strings.ToLower(text))
	if err != nil || length <= 0 {
		t.Fatalf("GOPMD_SOAK is %q: give a time, such as 10m", text)
	}
	if deadline, ok := t.Deadline(); ok && time.Until(deadline) < length+overtime-5*time.Second {
		t.Fatalf("go test would end a soak of %v early: add -timeout 0", length)
	}
	return length
}

func soakSeed(t *testing.T) uint64 {
	text := strings.TrimSpace(os.Getenv("GOPMD_SEED"))
	if text == "" && os.Getenv("GOPMD_SOAK") == "" {
		return 1
	} else if text == "" {
		return rand.Uint64()
	}
	seed, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		t.Fatalf("GOPMD_SEED is %q: give the number that a soak printed", text)
	}
	return seed
}

func TestSoak(t *testing.T) {
	length, seed, began := soakLength(t), soakSeed(t), time.Now()
	fmt.Printf("soaking for %v with GOPMD_SEED=%d\n", length, seed) // now, in case of a crash
	lanes := openLanes(t, seed)
	var baseline resources
	for round := 0; round < leastRounds || time.Since(began) < length; round++ {
		end := time.Now().Add(min(length/5, longestRound, length-time.Since(began)))
		var running sync.WaitGroup
		for _, l := range lanes {
			running.Go(func() { l.round(round, end) })
		}
		if running.Wait(); t.Failed() {
			t.FailNow()
		}
		if round == 0 {
			baseline = steadyResources(t, lanes)
			t.Logf("first checkpoint: %v", baseline)
		} else if now := flatResources(t, lanes, baseline); time.Since(began) >= length {
			t.Logf("checkpoint %d: %v", round+1, now)
		}
	}
	for _, l := range lanes {
		l.finish()
	}
}
