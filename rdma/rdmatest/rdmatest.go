// Package rdmatest is the conformance suite for RDMA drivers, in this module or
// outside it. A driver's test calls [Run] with a [Harness] that opens two devices.
//
// The suite sends, reads and writes between reliable queue pairs, and tries
// atomics and datagrams if the first device's capabilities have them. Each check
// is a subtest with a runtime of its own. None needs hugepages.
package rdmatest

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/rdma"
)

// Harness describes a driver. Only Open is required.
type Harness struct {
	// Open opens two devices that reach each other, or returns one twice. They may
	// be of different drivers. After each check the suite closes what it made on
	// them, and rt. Devices of another runtime stay open, and may be returned again.
	Open func(t testing.TB, rt *eal.Runtime) (a, b *rdma.Device)

	// Configure, if set, adjusts each runtime's configuration before
	// [eal.Init], for example to attach simulated devices.
	Configure func(t testing.TB, config *eal.Config)

	// VagueKeyErrors allows [rdma.DeviceError] in place of [rdma.LocalProtection]
	// for a request with a wrong local key.
	VagueKeyErrors bool
}

type (
	send = rdma.Send
	done = rdma.Completion
)

type check struct {
	name string
	run  func(t testing.TB, a, b *rdma.Device)
}

func (h Harness) checks() []check {
	return []check{
		{"Send", sends}, {"Scatter", scatter}, {"Inline", inline}, {"WriteAndRead", writeAndRead}, {"GoMemory", goMemory},
		{"Laps", laps}, {"Atomics", atomics}, {"MaskedInOrder", maskedInOrder}, {"Datagrams", datagrams}, {"ConnectOver", connectOver},
		{"Failures", h.failures}, {"Flush", flush}, {"BadRequests", badRequests}, {"Close", closing},
	}
}

// Run runs every check as a subtest of t.
func Run(t *testing.T, h Harness) {
	t.Helper()
	if h.Open == nil {
		t.Fatal("rdmatest: a Harness needs Open")
	}
	for _, c := range h.checks() {
		t.Run(c.name, func(t *testing.T) { c.runOn(t, h) })
	}
}

func (c check) runOn(t testing.TB, h Harness) {
	a, b := h.Open(t, classrig.Runtime(t, h.Configure))
	c.run(t, a, b)
}
