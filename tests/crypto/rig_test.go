// Package crypto_test is the one suite that every crypto driver passes.
package crypto_test

import (
	"bufio"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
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
	depth  = 16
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
	*testing.T
	rt     *eal.Runtime
	slot   *sim.Device
	model  *mlx5model.Model
	name   string // of the device, with its keys
	device *cryptodev.Device
	qp     *cryptodev.QueuePair
	cache  *mbuf.Cache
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

func keyFile(t *testing.T, key []byte) string {
	path := filepath.Join(t.TempDir(), "key")
	must(0, os.WriteFile(path, []byte(hex.EncodeToString(key)), 0o600))
	return path
}

func wrap(key []byte) []byte { return must(cryptodev.WrapKey(mlx5model.ImportKEK(), key)) }

// newRig returns a machine on which nothing is open. The test fails if the model
// has a complaint that was not taken, or anything is left in it.
func newRig(t *testing.T, target target) *rig {
	if target.Profile != "" && !barrier.HasMMIO {
		t.Skip("this architecture cannot drive a device through VFIO")
	}
	r := &rig{T: t, model: must(mlx5model.New(target.Config))}
	r.rt, r.slot = sim.Start(t, r.model)
	r.name = "crypto_soft0,keytag=0x" + keyTag + ",kek_file=" + keyFile(t, mlx5model.ImportKEK())
	if target.Profile != "" {
		r.name = r.slot.Address() + ",class=crypto,max_segs_num=20,keytag=0x" + keyTag + ",wcs_file=" + keyFile(t, wrap(mlx5model.Credential()))
	}
	t.Cleanup(r.checkClean)
	return r
}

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
	r.cache = pooltest.Cache(r, must(mbuf.NewPool(r.rt.Memory(), mbuf.PoolConfig{Size: 160, DataRoom: 56 << 10})))
	r.device = must(cryptodev.Open(r.rt, r.name, cryptodev.Config{Queues: 2, Depth: depth}))
	r.qp = must(r.device.Lease(0))
	r.Cleanup(func() {
		r.qp.Release()
		if err := r.device.Close(); err != nil {
			r.Error(err)
		}
	})
	return r
}

// capability returns nil if the device lacks the algorithm.
func (r *rig) capability(a cryptodev.Algorithm) *cryptodev.Capability {
	if c, ok := r.device.Capabilities().For(a); ok {
		return &c
	}
	return nil
}

// session wraps the key if the device insists, and returns nil if the device
// says that it cannot do the rest.
func (r *rig) session(c cryptodev.SessionConfig) *cryptodev.Session {
	if can := r.capability(c.Algorithm); can != nil && len(can.KeySizes) == 0 && !c.Wrapped {
		c.Key, c.Wrapped = wrap(slices.Concat(c.Key, unhex(keyTag))), true
	}
	s, err := r.device.NewSession(c)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return must(s, err)
}

// chain returns a packet of data, cut at some ascending offsets.
func (r *rig) chain(data []byte, cuts ...int) (b mbuf.Buf) {
	from := 0
	for _, to := range append(cuts, len(data)) {
		if segment := pooltest.Packet(r, r.cache, data[from:to]); b.IsZero() {
			b = segment
		} else {
			b.Chain(segment)
		}
		from = to
	}
	return b
}

// packet is a chain that is freed when the test ends.
func (r *rig) packet(data []byte, cuts ...int) mbuf.Buf {
	b := r.chain(data, cuts...)
	r.Cleanup(func() { r.cache.Free(b) })
	return b
}

// run passes operations through the queue pair, and checks their order.
func (r *rig) run(ops ...*cryptodev.Op) {
	r.Helper()
	r.finish(ops, 0)
}

// finish is run for operations of which some have been enqueued.
func (r *rig) finish(ops []*cryptodev.Op, sent int) {
	r.Helper()
	got, n := make([]*cryptodev.Op, len(ops)), 0
	for deadline := time.Now().Add(testenv.Patience); n < len(ops); runtime.Gosched() {
		sent += r.qp.Enqueue(ops[sent:])
		if n += r.qp.Dequeue(got[n:]); time.Now().After(deadline) {
			r.Fatalf("%d of %d operations came back; the model says %q", n, len(ops), r.model.Errors())
		}
	}
	if !slices.Equal(got, ops) {
		r.Fatal("operations came back out of order")
	}
}

func (r *rig) expect(what string, op *cryptodev.Op, status cryptodev.Status, output []byte) {
	r.Helper()
	if got := pooltest.Bytes(op.Output()); op.Status != status || !slices.Equal(got, output) {
		r.Fatalf("%s: %v with %.48x, want %v with %.48x; the model says %q", what, op.Status, got, status, output, r.model.Errors())
	}
}

// oracle asks OpenSSL; see testdata/oracle.c.
type oracle func(kind rune, key, iv, aad, text []byte) []byte

func startOracle(t *testing.T) oracle {
	program := filepath.Join(t.TempDir(), "oracle")
	if output, err := exec.Command(testenv.Program(t, "cc", "gcc"), "-o", program, "testdata/oracle.c", "-lcrypto").CombinedOutput(); err != nil {
		testenv.Missing(t, fmt.Sprintf("needs OpenSSL's headers: apt-get install libssl-dev\n%s", output))
	}
	cmd := exec.Command(program)
	in, out := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))
	must(0, cmd.Start())
	t.Cleanup(func() {
		if err := errors.Join(in.Close(), cmd.Wait()); err != nil {
			t.Error(err)
		}
	})
	return func(kind rune, key, iv, aad, text []byte) []byte {
		line := string(kind)
		for _, field := range [][]byte{key, iv, aad, text} {
			if line += " " + hex.EncodeToString(field); len(field) == 0 {
				line += "-"
			}
		}
		must(fmt.Fprintln(in, line))
		return unhex(strings.TrimSpace(must(out.ReadString('\n'))))
	}
}
