package mlx5vdpa

import (
	"bytes"
	"math"
	"os"
	"testing"

	"pgregory.net/rapid"

	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/pmd/vdpa"
	"github.com/gopmd/gopmd/sim"
)

type rig struct {
	*device
	model *mlx5model.Model
}

func newRig(t *testing.T, profile string) rig {
	m, err := mlx5model.New(mlx5model.Config{Profile: profile})
	testenv.Must(t, err)
	rt, slot := sim.Start(t, m)
	adapter, err := mlx5.Open(rt, slot.Address(), mlx5.ClassVDPA)
	testenv.Must(t, err)
	d := &device{adapter: adapter, caps: adapter.Caps().Virtio, parts: mlx5.Closers{adapter}}
	t.Cleanup(func() { testenv.Must(t, d.SetMemory(nil), d.Close()) })
	testenv.Must(t, d.prepare())
	return rig{d, m}
}

// check reads 16 bytes around an address through the model. They must be the
// regions' bytes, zeros in the gaps, or a fault if any lies beyond them all.
func (r rig) check(t rapid.TB, regions []vdpa.Region, around uint64) {
	addr, last := around-min(around, 8), regions[len(regions)-1]
	got, want := bytes.Repeat([]byte{0xff}, 16), make([]byte, 16)
	for _, region := range regions {
		for i := range want {
			if offset := addr + uint64(i) - region.GuestAddr; offset < uint64(len(region.Bytes)) {
				want[i] = region.Bytes[offset]
			}
		}
	}
	inside := addr >= regions[0].GuestAddr && addr+16 <= last.GuestAddr+uint64(len(last.Bytes))
	if err := r.model.ReadKey(r.adapter.PD(), r.memory.key, addr, got); (err == nil) != inside || inside && !bytes.Equal(got, want) {
		t.Fatalf("at %#x (inside: %t) are %x, want %x: %v", addr, inside, got, want, err)
	}
}

// mode returns the access mode of the key over all regions.
func (r rig) mode() uint32 {
	for _, key := range r.model.Objects(mlx5model.Mkey) {
		if key.ID == r.memory.key>>8 {
			return prm.MkcAccessMode.Get(key.Context)
		}
	}
	return 0
}

func TestModelResolvesAnyLayout(t *testing.T) {
	testenv.Seeded(t)
	page := uint64(os.Getpagesize())
	for _, profile := range []string{"cx6dx", "ro-only"} {
		memory := repeatedNoise(t, 2*noiseLen)
		r, modes := newRig(t, profile), map[uint32]int{}
		rapid.Check(t, func(t *rapid.T) {
			unit := rapid.SampledFrom([]uint64{1, 512, 4096, 65536}).Draw(t, "unit")
			far := rapid.SampledFrom([]uint64{0, 1 << 31, 1 << 36}).Draw(t, "far")
			var regions []vdpa.Region
			var end uint64
			for i := range rapid.Uint64Range(1, 8).Draw(t, "regions") {
				addr := end + unit*rapid.Uint64Range(0, 9).Draw(t, "gap") + far*rapid.Uint64Range(0, 3).Draw(t, "leaps")
				length := unit * rapid.Uint64Range(1, 19).Draw(t, "length")
				regions, end = append(regions, vdpa.Region{GuestAddr: addr, Bytes: memory[i<<21+addr%page:][:length]}), addr+length
			}
			if err := r.SetMemory(regions); err != nil {
				t.Fatal(err)
			}
			modes[r.mode()]++
			for _, region := range regions {
				length := uint64(len(region.Bytes))
				for _, offset := range []uint64{0, 8, rapid.Uint64Range(0, length).Draw(t, "offset"), length - min(length, 8), length, length + mlx5.MaxEntryLen} {
					r.check(t, regions, region.GuestAddr+offset)
				}
			}
		})
		if modes[prm.AccessModeKSM] == 0 || modes[prm.AccessModeKLM] == 0 {
			t.Errorf("the keys' modes were %v", modes)
		}
	}
}

func TestModelResolvesALargeRegion(t *testing.T) {
	if math.MaxInt == math.MaxInt32 {
		t.Skip("a process has too few addresses")
	}
	size := uint64(4<<30 + 1<<28)
	memory, r := repeatedNoise(t, size), newRig(t, "ro-only")
	for mode, length := range map[uint32]uint64{prm.AccessModeKSM: size, prm.AccessModeKLM: size - 1} {
		regions := []vdpa.Region{{GuestAddr: 1 << 30, Bytes: memory[:length]}}
		if testenv.Must(t, r.SetMemory(regions)); r.mode() != mode {
			t.Errorf("the key of %d bytes has mode %d", length, r.mode())
		}
		for offset := uint64(0); offset <= size; offset += 1 << 28 {
			r.check(t, regions, 1<<30+offset)
		}
	}
}

func TestTooManyEntriesAreRefused(t *testing.T) {
	memory, r := repeatedNoise(t, noiseLen), newRig(t, "ro-only")
	regions := []vdpa.Region{{Bytes: memory[:4096]}, {GuestAddr: (mlx5.MaxEntries - 2) * mlx5.MaxEntryLen, Bytes: memory[1<<16:][:4096]}}
	testenv.Must(t, r.SetMemory(regions))
	r.check(t, regions, regions[1].GuestAddr)
	regions[1].GuestAddr += mlx5.MaxEntryLen
	testenv.WantError(t, r.SetMemory(regions), "need 4077 entries", "closer together")
	if keys := r.model.Objects(mlx5model.Mkey); len(keys) > 0 {
		t.Errorf("%v are left", keys)
	}
}
