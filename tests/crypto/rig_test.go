// Package crypto_test runs the conformance suite on every crypto driver, and
// tests what it leaves out.
package crypto_test

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	_ "github.com/gopmd/gopmd/pmd/crypto/mlx5crypto"
	_ "github.com/gopmd/gopmd/pmd/crypto/softcrypto"
	"github.com/gopmd/gopmd/sim"
)

const (
	xts = cryptodev.AESXTS
	gcm = cryptodev.AESGCM
	// keyTag is every rig's.
	keyTag = "1122334455667788"
	depth  = classrig.CryptoDepth
)

var (
	counting   = classrig.Counting
	sector     = counting(512)
	sectorKey  = cryptodev.SessionConfig{Algorithm: xts, Key: counting(64), DataUnit: 512}
	packetsKey = cryptodev.SessionConfig{Algorithm: gcm, Key: counting(16)}
)

// target is a kind of device. Without a profile it is the software driver.
type target struct {
	name string
	mlx5model.Config
}

var (
	software = target{name: "soft"}
	bf3      = target{"bf3", mlx5model.Config{Profile: "bf3"}}
	wrapped  = target{"cx6dx-wrapped", mlx5model.Config{Profile: "cx6dx", WrappedKeys: true}}
	targets  = []target{software, bf3, wrapped, {"ro-only-multi-unit", mlx5model.Config{Profile: "ro-only", Adjust: func(c mlx5model.Capabilities) {
		prm.CapAESXTSMultiBlockBETweak.Set(c.Page(prm.CapTypeGeneral), true)
	}}}}
)

type rig struct {
	classrig.Crypto
	rt    *eal.Runtime
	slot  *sim.Device
	model *mlx5model.Model
	name  string // of the device, with its keys
}

func eachTarget(t *testing.T, test func(*rig)) {
	for _, target := range targets {
		t.Run(target.name, func(t *testing.T) { test(newRig(t, target).open()) })
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func unhex(s string) []byte { return must(hex.DecodeString(s)) }

func keyFile(t testing.TB, key []byte) string {
	path := filepath.Join(t.TempDir(), "key")
	must(0, os.WriteFile(path, []byte(hex.EncodeToString(key)), 0o600))
	return path
}

func wrap(key []byte) []byte { return must(cryptodev.WrapKey(mlx5model.ImportKEK(), key)) }

// newRig returns a machine on which nothing is open.
func newRig(t testing.TB, target target) (r *rig) {
	rt := classrig.Runtime(t, func(t testing.TB, config *eal.Config) { r = attach(t, target, config) })
	r.rt = rt
	return r
}

// attach gives a runtime the target. The test fails if the model has a complaint
// that was not taken, or anything is left in it.
func attach(t testing.TB, target target, config *eal.Config) *rig {
	if target.Profile != "" && !barrier.HasMMIO {
		t.Skip("this architecture cannot drive a device through VFIO")
	}
	r, machine := &rig{model: must(mlx5model.New(target.Config))}, sim.New(sim.Config{})
	t.Cleanup(func() { classrig.Check(t, machine.Close()) })
	r.TB, r.Wrap, r.slot, config.Host = t, wrapWithTag, must(machine.Attach(r.model, sim.Slot{})), machine
	r.name = "crypto_soft0,keytag=0x" + keyTag + ",kek_file=" + keyFile(t, mlx5model.ImportKEK())
	if target.Profile != "" {
		r.name = r.slot.Address() + ",class=crypto,max_segs_num=20,keytag=0x" + keyTag + ",wcs_file=" + keyFile(t, wrap(mlx5model.Credential()))
	}
	t.Cleanup(r.checkClean)
	return r
}

func wrapWithTag(key cryptodev.Key) cryptodev.Key { return wrap(slices.Concat(key, unhex(keyTag))) }

func (r *rig) checkClean() {
	r.Helper()
	if left := slices.Concat(r.model.Objects(), r.model.Abandoned()); len(left) > 0 {
		r.Fatalf("left in the model: %v", left)
	}
	if problems := append(r.model.Errors(), r.slot.Host().Leaks()...); len(problems) > 0 {
		r.Fatal(problems)
	}
}

func (r *rig) open() *rig {
	r.Open(r.rt, r.openDevice)
	return r
}

func (r *rig) openDevice(config cryptodev.Config) *cryptodev.Device {
	return must(cryptodev.Open(r.rt, r.name, config))
}
