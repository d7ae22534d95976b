// Package cryptodevtest is the conformance suite for crypto drivers, in this
// module or outside it. A driver's test calls [Run] with a [Harness] that opens
// a device.
//
// The suite holds the device against published vectors and Go's crypto packages,
// within the capabilities that it declares, and skips an algorithm that it lacks.
// The device must take operations of 512 bytes and, for AES-GCM, tags of 16.
//
// Each check is a subtest with a runtime and a device of its own. None needs
// hugepages. One counts allocations, so do not run the suite in parallel with
// other tests.
package cryptodevtest

import (
	"slices"
	"testing"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/classrig"
)

// Harness describes a driver. Only Open is required.
type Harness struct {
	// Open opens a device, which the suite closes.
	Open func(t testing.TB, rt *eal.Runtime, config cryptodev.Config) *cryptodev.Device

	// Configure, if set, adjusts each runtime's configuration before
	// [eal.Init], for example to attach a simulated device.
	Configure func(t testing.TB, config *eal.Config)

	// Wrap wraps a key, for a device that takes only wrapped ones.
	Wrap func(cryptodev.Key) cryptodev.Key
}

const (
	xts = cryptodev.AESXTS
	gcm = cryptodev.AESGCM
)

// rig is a device, and the algorithm under test.
type rig struct {
	classrig.Crypto
	can   *cryptodev.Capability
	usual cryptodev.SessionConfig // one that the device takes, for encrypting
}

type check struct {
	name       string
	run        func(*rig)
	algorithms []cryptodev.Algorithm
}

var both = []cryptodev.Algorithm{xts, gcm}

var checks = []check{
	{"IEEE1619", checkIEEE1619, both[:1]},
	{"NIST", checkNISTGCM, both[1:]},
	{"AADInsideTheOutput", checkAADInsideTheOutput, both[1:]},
	{"BadOperations", checkBadOperationsFailAlone, both},
	{"Release", checkRelease, both},
	{"CloseUnderTraffic", checkClosingUnderRunningBursts, both},
	{"NoAllocation", checkNoAllocation, both},
	{"Random", func(r *rig) { r.CompareRandom(r.reference) }, nil}, // mixes all that the device has
}

// Run runs every check as a subtest of t.
func Run(t *testing.T, h Harness) {
	t.Helper()
	if h.Open == nil {
		t.Fatal("cryptodevtest: a Harness needs Open")
	}
	for _, c := range checks {
		if c.algorithms == nil {
			t.Run(c.name, func(t *testing.T) { c.runOn(t, h, 0) })
		}
		for _, a := range c.algorithms {
			t.Run(c.name+"/"+a.String(), func(t *testing.T) { c.runOn(t, h, a) })
		}
	}
}

func (c check) runOn(t testing.TB, h Harness, a cryptodev.Algorithm) {
	r, rt := &rig{Crypto: classrig.Crypto{TB: t, Wrap: h.Wrap}}, classrig.Runtime(t, h.Configure)
	r.Open(rt, func(config cryptodev.Config) *cryptodev.Device { return h.Open(t, rt, config) })
	if len(r.Device.Capabilities().Algorithms) == 0 {
		t.Fatal("the device declares no algorithm")
	}
	if c.algorithms != nil {
		if r.can = r.Capability(a); r.can == nil {
			t.Skipf("the device has no %v", a)
		}
		r.usual = cryptodev.SessionConfig{Algorithm: a, Key: classrig.Counting(slices.Max(r.KeySizes(r.can)))}
	}
	c.run(r)
}
