package cryptodevtest

import (
	"errors"
	"testing"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/pmd/crypto/softcrypto"
)

// flawed is a driver with modest limits that passes its work to the software
// one. It is right but for its flaw.
type flawed struct {
	flaw    string
	inner   *cryptodev.Device
	qp      *cryptodev.QueuePair
	op      cryptodev.Op
	burst   [1]*cryptodev.Op
	garbage []byte
	aborted bool
}

func (f *flawed) Capabilities() cryptodev.Capabilities {
	return cryptodev.Capabilities{Algorithms: []cryptodev.Capability{
		{Algorithm: xts, KeySizes: []int{32}, MaxLength: 2000, MaxSegments: 2},
		{Algorithm: gcm, KeySizes: []int{16}, TagSizes: []int{16}, MaxAAD: 64, MaxLength: 2000, MaxSegments: 2},
	}}
}

func (f *flawed) NewCipher(c cryptodev.SessionConfig) (cryptodev.Cipher, error) {
	return f.inner.NewSession(c)
}

func (f *flawed) Queue(int) cryptodev.QueueBackend { return f }
func (f *flawed) Poll()                            {}
func (f *flawed) Abort()                           { f.aborted = true }
func (f *flawed) Close() error                     { return nil }

func (f *flawed) Stop() error {
	if f.flaw == "fails to stop" {
		return errors.New("it will not stop")
	}
	return nil
}

func (f *flawed) Submit(ops []*cryptodev.Op) {
	for _, op := range ops {
		if op.Status != cryptodev.Pending {
			if f.flaw == "forgives bad operations" {
				op.Status = cryptodev.OK
			}
			continue
		}
		f.op, f.burst[0] = *op, &f.op
		f.op.Session = op.Session.Cipher().(*cryptodev.Session)
		switch {
		case f.flaw == "has a short tweak":
			clear(f.op.IV[4:])
		case f.flaw == "ignores the AAD":
			f.op.AAD = nil
		case f.flaw == "ignores the offset":
			f.op.Offset = 0
		case f.flaw == "allocates":
			f.garbage = pooltest.Bytes(op.Src)
		case f.flaw == "is wrong after an abort" && f.aborted:
			f.op.IV[0]++
		}
		f.qp.Enqueue(f.burst[:])
		f.qp.Dequeue(f.burst[:])
		if op.Status, op.Tag = f.op.Status, f.op.Tag; f.flaw == "takes any tag" {
			op.Status = cryptodev.OK
		}
		if f.flaw == "is wrong after an abort" && len(ops) > 1 {
			op.Status = cryptodev.Pending
		}
	}
}

func withFlaw(flaw string) Harness {
	return Harness{Open: func(t testing.TB, rt *eal.Runtime, config cryptodev.Config) *cryptodev.Device {
		f := &flawed{flaw: flaw, inner: classrig.Must(softcrypto.Open(rt, softcrypto.Options{}, config))(t)}
		f.qp = classrig.Must(f.inner.Lease(0))(t)
		t.Cleanup(f.qp.Release)
		return classrig.Must(cryptodev.NewDevice(rt, "crypto_flawed", "", config, func(cryptodev.Setup) (cryptodev.Backend, error) { return f, nil }))(t)
	}}
}

func TestSoundDriverPasses(t *testing.T) { Run(t, withFlaw("")) }

func TestBrokenDriversFail(t *testing.T) {
	cases := map[string]struct {
		flaw, want string
		algorithm  cryptodev.Algorithm
	}{
		"IEEE1619":           {"has a short tweak", "vector 2", xts},
		"NIST":               {"ignores the AAD", "case 4: tag", gcm},
		"AADInsideTheOutput": {"takes any tag", "bad tag", gcm},
		"BadOperations":      {"forgives bad operations", "want bad", xts},
		"Release":            {"is wrong after an abort", "next lease", xts},
		"CloseUnderTraffic":  {"fails to stop", "will not stop", xts},
		"NoAllocation":       {"allocates", "allocated", gcm},
		"Random":             {"ignores the offset", "round 0", 0},
	}
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) {
			broken := cases[c.name]
			classrig.WantFailure(t, broken.want, func(t testing.TB) { c.runOn(t, withFlaw(broken.flaw), broken.algorithm) })
		})
	}
}
