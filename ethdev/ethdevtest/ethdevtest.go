// Package ethdevtest is the conformance suite for Ethernet drivers, in this
// module or outside it. A driver's test calls [Run] with a [Harness] that opens
// two ports joined by a link.
//
// Each check is a subtest with a runtime, pools and ports of its own, and ends
// by requiring that every buffer is back in its pool. No check needs hugepages.
// The suite counts the process's descriptors and goroutines, so it must not run
// in parallel with other tests.
//
// Most frames are unicast between two made-up addresses, with an experimental
// EtherType. Those that test offloads are traffic as Linux makes it (TCP, UDP and
// SCTP, in VLANs and tunnels, up to BIG TCP) within 198.18.0.0/15 and 2001:2::/48.
package ethdevtest

import (
	"cmp"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
)

// Harness describes a driver and its link. Only Open is required.
type Harness struct {
	// Open opens two ports, each of which receives what the other sends and
	// nothing else (on a Linux interface, turn IPv6 off). They may be of
	// different drivers. For a port in loopback b is a, and for one with no
	// peer b is nil.
	//
	// The suite waits for the links, makes the ports promiscuous, closes them,
	// and then runs what Open gave to t.Cleanup. Make interfaces and socket
	// paths outside Open, so that the reopening check reuses them.
	Open func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port)

	// Configure, if set, adjusts each runtime's configuration before
	// [eal.Init], for example to attach simulated devices.
	Configure func(t testing.TB, config *eal.Config)

	// Queues is how many queues the ports can have: 1 by default. The suite
	// asks for at most 4.
	Queues int

	// Window is for a link that loses frames under overload: it is how many,
	// at least 16, can be in flight without loss. Zero means that a full link
	// makes Send take less.
	Window int

	// Pads says that frames shorter than 60 bytes may arrive padded to that length.
	Pads bool

	// Cable says that a port sees the link go down when its peer's device sets it down.
	Cable bool

	patience time.Duration // how long a wait may go without progress
}

type check struct {
	name string
	run  func(*rig)
	// needsPeer is set if nothing of the check applies to a port without a peer.
	needsPeer bool
}

var checks = []check{
	{name: "BurstsOf1", run: func(r *rig) { checkOrder(r, 1, 5000) }},
	{name: "BurstsOf33", run: func(r *rig) { checkOrder(r, 33, unlessShort(70000)) }}, // wraps a 16-bit index
	{name: "BurstsOf512", run: func(r *rig) { checkOrder(r, 512, 10000) }},
	{name: "FrameSizes", run: checkFrameSizes, needsPeer: true},
	{name: "MTU", run: checkMTU},
	{name: "LoneBurst", run: checkLoneBurst, needsPeer: true},
	{name: "EmptyPoll", run: checkEmptyPoll},
	{name: "Overload", run: checkOverload, needsPeer: true},
	{name: "Counters", run: checkCounters},
	{name: "Chains", run: checkChains},
	{name: "Clones", run: checkClones},
	{name: "OtherPool", run: checkOtherPool},
	{name: "Queues", run: checkQueues},
	{name: "Offloads", run: checkOffloads, needsPeer: true},
	{name: "Rules", run: checkRules, needsPeer: true},
	{name: "Isolation", run: checkIsolation, needsPeer: true},
	{name: "PoolExhaustion", run: checkExhaustion},
	{name: "Sleeper", run: checkSleeper, needsPeer: true},
	{name: "NoAllocation", run: checkNoAllocation},
	{name: "Filters", run: checkFilters, needsPeer: true},
	{name: "Metadata", run: checkMetadata, needsPeer: true},
	{name: "LinkControl", run: checkLinkControl},
	{name: "Restart", run: checkRestart},
	{name: "Reopen", run: checkReopen},
	{name: "CloseWithFramesInFlight", run: checkCloseInFlight},
	{name: "CloseUnderTraffic", run: checkCloseUnderTraffic},
}

// Run runs every check as a subtest of t. Under go test -short, the longest checks repeat less.
func Run(t *testing.T, h Harness) {
	t.Helper()
	if h.Open == nil || h.Queues < 0 || h.Window != 0 && h.Window < minWindow {
		t.Fatalf("ethdevtest: a Harness needs Open, no negative Queues, and a Window of 0 or at least %d", minWindow)
	}
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) { c.runOn(t, h) })
	}
}

// unlessShort returns a number of repeats, or a tenth of it under go test -short.
func unlessShort(n int) int {
	if testing.Short() {
		return n / 10
	}
	return n
}

func (c check) runOn(t testing.TB, h Harness) {
	h.patience = cmp.Or(h.patience, 30*time.Second)
	h.Queues = min(max(h.Queues, 1), 4)
	r := &rig{TB: t, Harness: h, needsPeer: c.needsPeer}
	defer r.finish()
	c.run(r)
}
