package crypto_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal/cpu"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

func TestOrdering(t *testing.T) {
	for n := range 64 {
		o := mlx5model.Ordering{Write: n&32 != 0, Read: n&16 != 0, PCIRead: n&8 != 0, ReadAfterWrite: n&4 != 0, RelaxedOnly: n&2 != 0}
		t.Run(fmt.Sprintf("WRPAOH=%06b", n), func(t *testing.T) {
			r := newRig(t, target{Config: mlx5model.Config{Profile: "bf3", Ordering: &o}})
			mlx5.Tune(r.rt, mlx5.Tuning{CPU: &cpu.Info{HaswellBroadwell: n&1 != 0}})
			_, err := cryptodev.Open(r.rt, r.name, cryptodev.Config{Depth: 2})
			defer r.rt.Close()
			if impossible := o.RelaxedOnly && !o.Write; (err != nil) != impossible {
				t.Fatal("opening gave", err)
			} else if impossible {
				return
			}
			var want [4]bool // write, read, and the two bits of read-after-write
			if o.RelaxedOnly {
				want = [4]bool{true, o.Read || o.PCIRead, false, o.ReadAfterWrite}
			}
			indirect := 0
			for _, c := range r.model.Trace() {
				bit := func(n int) bool { return c.In[16+n/8]>>(7-n%8)&1 != 0 } // of the key's context
				if c.Opcode == prm.OpCreateMkey && bit(0x16) {
					indirect++
					if got := [4]bool{bit(0x0d), bit(0x1d9), bit(0x1d6), bit(0x1d7)}; got != want {
						t.Errorf("a key has %v, want %v", got, want)
					}
				}
			}
			if indirect != 4 {
				t.Errorf("%d indirect keys, want two for each algorithm", indirect)
			}
		})
	}
}

func TestFailingEachCommandLeaksNothing(t *testing.T) {
	for _, target := range []target{bf3, wrapped} {
		t.Run(target.name, func(t *testing.T) {
			r := newRig(t, target)
			for n := 1; ; n++ {
				finish := r.model.FailCommand(mlx5model.CommandFault{Nth: n})
				device, err := cryptodev.Open(r.rt, r.name, cryptodev.Config{Depth: 2})
				if r.Device = device; err == nil {
					config := packetsKey
					if r.Capability(gcm) == nil {
						config = cryptodev.SessionConfig{Algorithm: xts, Key: wrap(counting(32)), Wrapped: true}
					}
					_, err = device.NewSession(config)
				}
				struck := finish()
				if refusal, ok := errors.AsType[*mlx5.CommandError](err); (struck != 0) != ok || ok && refusal.Command != struck {
					t.Fatalf("failing command %d, %v, gave: %v", n, struck, err)
				}
				if device != nil {
					must(0, device.Close())
				}
				if r.checkClean(); struck == 0 {
					t.Logf("failed each of %d commands", n-1)
					return
				}
			}
		})
	}
}

func TestRefusedDevices(t *testing.T) {
	wrong := keyFile(t, wrap(make([]byte, 40)))
	for _, c := range []struct{ profile, keys, want string }{
		{"cx5", "", "no crypto engine"},
		{"cx6dx", ",algo=1", "no AES-GCM engine"},
		{"cx6dx", "", "give wcs_file"},
		{"cx6dx", ",wcs_file=" + wrong, "logging in"},
		{"cx6dx", ",algo=0x1,keytag=+017,max_segs_num=060", "no AES-GCM engine"},
		{"bf3", ",keytag=tag", "64 bits"},
		{"bf3", ",max_segs_num=49", "48"},
	} {
		r := newRig(t, target{Config: mlx5model.Config{Profile: c.profile, WrappedKeys: c.profile == "cx6dx"}})
		if _, err := cryptodev.Open(r.rt, r.slot.Address()+c.keys, cryptodev.Config{}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s%s: %v, want %q", c.profile, c.keys, err, c.want)
		}
	}
}

func TestMostSegments(t *testing.T) {
	r := newRig(t, bf3)
	r.name = r.slot.Address() + ",max_segs_num=48"
	r.open()
	for limit, config := range map[int]cryptodev.SessionConfig{48: sectorKey, 24: packetsKey} {
		var cuts []int
		for i := 1; i < limit; i++ {
			cuts = append(cuts, 7*i)
		}
		op := &cryptodev.Op{Session: r.Session(config), Src: r.Packet(sector, cuts...), Dst: r.Packet(sector, cuts...), Length: 512}
		if config.Algorithm == gcm {
			op.AAD = sector
		}
		r.Do(op)
		r.Expect(fmt.Sprint(limit, " segments"), op, cryptodev.OK, r.Sealed(op.Session))
	}
}

func TestDEKCache(t *testing.T) {
	r := newRig(t, bf3).open()
	keys := func(want int) {
		t.Helper()
		testenv.Eventually(t, fmt.Sprint("there are ", want, " DEKs"), func() bool { return len(r.model.Objects(mlx5model.DEK)) == want })
	}
	reverse := sectorKey
	reverse.Decrypt = true
	a, b, c := r.Session(sectorKey), r.Session(reverse), r.Session(packetsKey)
	keys(2)
	must(0, errors.Join(b.Close(), b.Close(), c.Close()))
	keys(1)

	ops, sealed := r.Sectors(a, 3), r.Sealed(a)
	r.slot.SetManual(true)
	r.QP.Enqueue(ops)
	must(0, a.Close())
	keys(1)
	r.slot.SetManual(false)
	classrig.Pass(t, r.QP, ops, len(ops))
	r.Expect("in flight at the close", ops[2], cryptodev.OK, sealed)
	keys(0)
}

func TestClosingDestroysKeysDespiteALease(t *testing.T) {
	for _, inFlight := range []int{0, 3} {
		t.Run(fmt.Sprint(inFlight, " in flight"), func(t *testing.T) {
			r := newRig(t, bf3).open()
			ops := r.Sectors(r.Session(sectorKey), inFlight)
			r.QP.Enqueue(ops)
			must(0, r.Device.Close())
			if n := len(r.model.Objects(mlx5model.DEK)); n != min(inFlight, 1) {
				t.Fatalf("%d DEKs after Close", n)
			}
			classrig.Pass(t, r.QP, ops, inFlight)
			testenv.Eventually(t, "the DEK is gone", func() bool { return len(r.model.Objects(mlx5model.DEK)) == 0 })
		})
	}
}

func TestRecovery(t *testing.T) {
	r := newRig(t, wrapped).open()
	s := r.Session(sectorKey)
	sealed := r.Sealed(s)
	mistagged := r.Session(cryptodev.SessionConfig{Algorithm: xts, Key: wrap(counting(72)), Wrapped: true, DataUnit: 512})
	ops := r.Sectors(s, 2*depth)
	ops[5].Session, ops[6].Session, ops[depth].Session = mistagged, mistagged, mistagged
	ops[6].Src, ops[6].Length = r.Packet(counting(2048)), 2048
	r.model.FailNextSend(prm.SyndromeLocalProtection)
	r.Do(ops...)
	if errs := r.model.Errors(); len(errs) != 3 || !strings.Contains(errs[0], "key tag") {
		t.Errorf("the model says %q", errs)
	}
	for i, op := range ops {
		if i == 0 || op.Session == mistagged {
			r.Expect(fmt.Sprint(i), op, cryptodev.DeviceError, make([]byte, op.Length))
		} else {
			r.Expect(fmt.Sprint(i), op, cryptodev.OK, sealed)
		}
	}
}

// The first request of a GCM job is on the queue pair that only prepares keys.
func TestRecoveryFromFailedUMR(t *testing.T) {
	r := newRig(t, bf3).open()
	s := r.Session(packetsKey)
	ops, sealed := r.Sectors(s, 3), r.Sealed(s)
	r.model.FailNextSend(prm.SyndromeBind)
	r.Do(ops...)
	r.Expect("failed", ops[2], cryptodev.DeviceError, make([]byte, 512))
	if !bytes.Equal(r.Sealed(s), sealed) {
		t.Error("the result has changed")
	}
}

func TestNothingHangsWhenRecoveryFails(t *testing.T) {
	for name, spoil := range map[string]func(*mlx5model.Model){
		"refused restart": func(m *mlx5model.Model) {
			m.FailNextSend(prm.SyndromeLocalProtection)
			m.FailCommand(mlx5model.CommandFault{Opcode: prm.OpInitToRTRQP})
		},
		"dead firmware": func(m *mlx5model.Model) { m.FailHealth(1) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, bf3)
			if name == "dead firmware" {
				t.Cleanup(func() { r.slot.Do(r.model.Reset); r.model.Abandoned() }) // it destroys nothing
				mlx5.Tune(r.rt, mlx5.Tuning{HealthPeriod: 50 * time.Millisecond})
			}
			s := r.open().Session(sectorKey)
			r.Sealed(s)
			spoil(r.model)
			ops := r.Sectors(s, depth+2)
			r.Do(ops...)
			if slices.ContainsFunc(ops, func(op *cryptodev.Op) bool { return op.Status != cryptodev.DeviceError }) {
				t.Errorf("%+v", r.Device.Stats())
			}
		})
	}
}

// Enough requests to wrap the rings' 16-bit counters, with slots reused out of step.
func TestCountersWrap(t *testing.T) {
	r := newRig(t, bf3).open()
	for config, rounds := range map[*cryptodev.SessionConfig]int{&sectorKey: 900, &packetsKey: 4500} {
		s := r.Session(*config)
		ops, sealed := r.Sectors(s, depth-1), r.Sealed(s)
		r.slot.SetManual(true)
		for range rounds {
			for _, op := range ops {
				copy(op.Src.Bytes(), sector)
			}
			for r.QP.Enqueue(ops); r.slot.Step(); {
			}
			if r.QP.Dequeue(ops) != len(ops) || !bytes.Equal(pooltest.Bytes(ops[depth-2].Src), sealed) {
				t.Fatalf("%+v, %q", r.Device.Stats(), r.model.Errors())
			}
		}
		r.slot.SetManual(false)
	}
}
