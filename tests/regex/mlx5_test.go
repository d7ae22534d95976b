package regex_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal/cpu"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/regexdev"
)

var bf3 = mlx5model.Config{Profile: "bf3"}

func withCaps(adjust func(general []byte)) mlx5model.Config {
	return mlx5model.Config{Profile: "bf3", Adjust: func(c mlx5model.Capabilities) { adjust(c.Page(prm.CapTypeGeneral)) }}
}

func (r *rig) checkClean() {
	r.Helper()
	if objects, leaks := append(r.model.Objects(), r.model.Abandoned()...), r.slot.Host().Leaks(); len(objects)+len(leaks) > 0 {
		r.Fatalf("left behind: %v %v", objects, leaks)
	}
}

// The keys are relaxed only where firmware insists, whatever the CPU.
func TestOrdering(t *testing.T) {
	for n := range 64 {
		t.Run(fmt.Sprintf("WRPAOH=%06b", n), func(t *testing.T) {
			o := mlx5model.Ordering{Write: n&32 != 0, Read: n&16 != 0, PCIRead: n&8 != 0, ReadAfterWrite: n&4 != 0, RelaxedOnly: n&2 != 0}
			r := modelRig(t, mlx5model.Config{Profile: "bf3", Ordering: &o})
			mlx5.Tune(r.rt, mlx5.Tuning{CPU: &cpu.Info{HaswellBroadwell: n&1 != 0}})
			if o.RelaxedOnly && !o.Write {
				if _, err := regexdev.Open(r.rt, r.name, regexdev.Config{RuleSet: runsOfA}); err == nil || !strings.Contains(err.Error(), "relaxed writes") {
					t.Errorf("relaxed-only firmware without relaxed writes: %v", err)
				}
				r.checkClean()
				return
			}
			_, qp := r.open(regexdev.Config{Depth: 2})
			var want [4]bool // write, read, and both bits of read-after-write
			if o.RelaxedOnly {
				want = [4]bool{true, o.Read || o.PCIRead, false, o.ReadAfterWrite}
			}
			check := func(mkc []byte) {
				bit := func(n int) bool { return mkc[n/8]>>(7-n%8)&1 != 0 }
				if got := [4]bool{bit(0x0d), bit(0x1d9), bit(0x1d6), bit(0x1d7)}; got != want {
					t.Errorf("a key of mode %d has %v, want %v", prm.MkcAccessMode.Get(mkc), got, want)
				}
			}
			var modes []uint32
			for _, c := range r.model.Trace() {
				if c.Opcode == prm.OpCreateMkey {
					check(c.In[16:])
					modes = append(modes, prm.MkcAccessMode.Get(c.In[16:]))
				}
			}
			// The jobs' memory, each job's input, and the database.
			if !slices.Equal(modes, []uint32{prm.AccessModeMTT, prm.AccessModeKLM, prm.AccessModeKLM, prm.AccessModeMTT}) {
				t.Errorf("made keys of modes %v", modes)
			}
			op := r.Op("ba", "ab")
			r.Do(qp, op)
			r.Expect(op, regexdev.OK, 1, 2)
			for _, key := range r.model.Objects(mlx5model.Mkey) {
				if prm.MkcUMREnable.Get(key.Context) {
					check(key.Context) // after its UMR too
				}
			}
		})
	}
}

func TestFailingEachCommandLeaksNothing(t *testing.T) {
	r := modelRig(t, mlx5model.Config{Profile: "ro-only"})
	struck := map[prm.Opcode]int{}
	for n := 1; ; n++ {
		finish := r.model.FailCommand(mlx5model.CommandFault{Nth: n})
		device, err := regexdev.Open(r.rt, r.name, regexdev.Config{RuleSet: runsOfA, Queues: 2, Depth: 2})
		command := finish()
		if command == 0 {
			if err != nil || device.Close() != nil {
				t.Fatal(err)
			}
			r.checkClean()
			break
		}
		if refusal, ok := errors.AsType[*mlx5.CommandError](err); !ok || refusal.Command != command {
			t.Fatalf("failing command %d, %v, gave: %v", n, command, err)
		}
		struck[command]++
		r.checkClean()
	}
	if struck[prm.OpSetRegexParams] != 2 || struck[prm.OpCreateMkey] != 7 || struck[prm.OpDestroyMkey] != 1 {
		t.Errorf("failed only %v", struck)
	}
}

func TestAdapterWithoutTheEngine(t *testing.T) {
	r := modelRig(t, mlx5model.Config{Profile: "cx6dx"})
	if _, err := regexdev.Open(r.rt, r.name, regexdev.Config{RuleSet: runsOfA}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
	r.checkClean()
}

func TestOlderFirmware(t *testing.T) {
	r := modelRig(t, withCaps(func(general []byte) {
		prm.CapUMRIndirectMkeyDisabled.Set(general, true)
		prm.CapRegexpMMOQP.Set(general, false)
		prm.CapRegexpMMOSQ.Set(general, true)
	}))
	_, qp := r.open(regexdev.Config{})
	whole, scattered, second := r.Op("baa"), r.Op("b", "aa"), r.Op("b", "aa")
	second.Offset = 1
	r.Do(qp, whole, scattered, second)
	r.Expect(whole, regexdev.OK, 1, 2)
	r.Expect(scattered, regexdev.BadBuffer)
	r.Expect(second, regexdev.OK, 0, 2)
}

// combine lays out a file for several engines: BlueField-2's, then BlueField-3's.
func combine(format uint32, databases ...[]byte) []byte {
	le := binary.LittleEndian
	file := le.AppendUint32(le.AppendUint32(le.AppendUint64(nil, 0xff52544424a52475), format), uint32(len(databases)))
	for i, database := range databases {
		file = append(le.AppendUint32(le.AppendUint32(file, []uint32{0x07055254, 0x00065254}[i]), uint32(len(database))), database...)
	}
	return file
}

func TestDatabases(t *testing.T) {
	other := ruleSet(regexdev.Rule{Pattern: "b"}).Compiled
	both, path := combine(1, runsOfA.Compiled, other), filepath.Join(t.TempDir(), "rules.rof")
	if err := os.WriteFile(path, both, 0o600); err != nil {
		t.Fatal(err)
	}
	for version, want := range [][]int{{1, 2}, {0, 1}} {
		r := modelRig(t, withCaps(func(general []byte) { prm.CapRegexpVersion.Set(general, uint32(version)) }))
		r.name += ",database=" + path
		device, qp := r.open(regexdev.Config{Depth: 1})
		op := r.Op("baa")
		r.Do(qp, op)
		r.Expect(op, regexdev.OK, want...)
		if version == 0 {
			continue
		}
		objects := len(r.model.Objects())
		bad := map[string][]byte{
			"nothing for BlueField-3": combine(1, other),
			"of version 2":            combine(2, other, other),
			"BAD_PARAM":               other[1:],
			"compiled for this":       append(slices.Clone(other), "1 0 0 \"(\"\n"...),
		}
		for want, file := range bad {
			if err := device.Load(regexdev.RuleSet{Compiled: file}); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
		for n := 8; n < len(both); n++ {
			if err := device.Load(regexdev.RuleSet{Compiled: both[:n]}); err == nil || !strings.Contains(err.Error(), "cut short") {
				t.Errorf("%d of %d bytes: %v", n, len(both), err)
			}
		}
		if left := len(r.model.Objects()); left != objects {
			t.Errorf("%d objects became %d", objects, left)
		}
	}
}

func TestErrorCompletionFailsOneOperation(t *testing.T) {
	for _, victim := range [][]string{{"baa"}, {"ba", "a"}} { // in the job, and in its UMR
		r := modelRig(t, bf3)
		device, qp := r.open(regexdev.Config{})
		ops := []*regexdev.Op{r.Op("a"), r.Op(victim...), {}, r.Op("a", "a"), r.Op("bba")}
		r.slot.SetManual(true)
		qp.Enqueue(ops[:1])
		r.slot.Step()
		r.model.FailNextSend(prm.SyndromeLocalProtection)
		qp.Enqueue(ops[1:])
		r.slot.SetManual(false)
		classrig.Drain(r, qp)
		r.Expect(ops[0], regexdev.OK, 0, 1)
		r.Expect(ops[1], regexdev.DeviceError)
		r.Expect(ops[3], regexdev.OK, 0, 2)
		r.Expect(ops[4], regexdev.OK, 2, 1)
		r.Do(qp, ops[1])
		if r.Expect(ops[1], regexdev.OK, 1, 2); device.Stats().DeviceErrors != 1 {
			t.Errorf("counted %+v", device.Stats())
		}
	}
}

func TestUnfinishedScansAreAborted(t *testing.T) {
	r := modelRig(t, bf3)
	device, qp := r.open(regexdev.Config{})
	first, second := r.Op("a", "a"), r.Op("ba")
	r.slot.SetManual(true)
	qp.Enqueue([]*regexdev.Op{first})
	qp.Release()
	r.Expect(first, regexdev.Aborted)

	r.slot.SetManual(false)
	qp = must(device.Lease(0))
	r.Do(qp, second)
	r.Expect(second, regexdev.OK, 1, 1)

	r.slot.SetManual(true)
	qp.Enqueue([]*regexdev.Op{second})
	if err := device.Close(); err != nil {
		t.Error(err)
	}
	classrig.Drain(r, qp)
	r.Expect(second, regexdev.Aborted)
	r.slot.SetManual(false)
	qp.Release()
	r.checkClean()
}

func TestDeadAdapterFailsScans(t *testing.T) {
	r := modelRig(t, bf3)
	mlx5.Tune(r.rt, mlx5.Tuning{HealthPeriod: 20 * time.Millisecond})
	_, qp := r.open(regexdev.Config{Depth: 2})
	op := r.Op("a")
	r.Do(qp, op)
	r.model.FailHealth(1)
	for range 2 {
		r.Do(qp, op)
		r.Expect(op, regexdev.DeviceError)
	}
}
