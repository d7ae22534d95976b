package mlx5_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/eal/cpu"
	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

// keySite is one way to make a key, and the use of each key that it makes.
type keySite struct {
	name string
	uses []mlx5.KeyUse
	make func(d *mlx5.Device, memory []byte) (*mlx5.Key, error)
}

func indirectSite(name string, config mlx5.IndirectKey) keySite {
	return keySite{name, []mlx5.KeyUse{mlx5.Strict}, func(d *mlx5.Device, _ []byte) (*mlx5.Key, error) {
		config := config
		if config.Capacity == 0 {
			null, err := d.NullKey()
			if err != nil {
				return nil, err
			}
			config.Entries = []mlx5.Entry{{Key: null, Len: 4096}, {Key: null, Len: 4096}}
		}
		return d.NewIndirectKey(config)
	}}
}

var keySites = []keySite{
	{"registration", []mlx5.KeyUse{mlx5.AfterCompletion}, func(d *mlx5.Device, memory []byte) (*mlx5.Key, error) {
		return d.Register(memory, mlx5.LocalWrite, mlx5.AfterCompletion)
	}},
	{"guest registration", []mlx5.KeyUse{mlx5.Strict}, func(d *mlx5.Device, memory []byte) (*mlx5.Key, error) {
		return d.RegisterAt(memory, 1<<32, mlx5.LocalWrite, mlx5.Strict)
	}},
	{"ordinary direct key", []mlx5.KeyUse{mlx5.AfterCompletion}, func(d *mlx5.Device, memory []byte) (*mlx5.Key, error) {
		return d.NewDirectKey(memory, mlx5.LocalWrite, mlx5.AfterCompletion)
	}},
	{"regex direct key", []mlx5.KeyUse{mlx5.Strict}, func(d *mlx5.Device, memory []byte) (*mlx5.Key, error) {
		return d.NewDirectKey(memory, 0, mlx5.Strict)
	}},
	{"wrapped key", []mlx5.KeyUse{mlx5.Strict, mlx5.Strict}, func(d *mlx5.Device, memory []byte) (*mlx5.Key, error) {
		return d.NewWrappedKey(memory, mlx5.LocalWrite)
	}},
	indirectSite("crypto key", mlx5.IndirectKey{Capacity: 8, Crypto: true, Access: mlx5.RemoteWrite}),
	indirectSite("regex job key", mlx5.IndirectKey{Capacity: 128}),
	indirectSite("vDPA KLM key", mlx5.IndirectKey{Access: mlx5.LocalWrite}),
	indirectSite("vDPA KSM key", mlx5.IndirectKey{EntrySize: 4096, Access: mlx5.LocalWrite}),
}

// foreignMemory is not the runtime's, so it needs a DMA mapping of its own.
func foreignMemory(t *testing.T) []byte {
	t.Helper()
	memory, err := unix.Mmap(-1, 0, 4*os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	return memory
}

// keyBits are the ordering fields of a key.
type keyBits struct{ write, read, readAfterWrite byte }

// sentBits reads CREATE_MKEY without package prm. The context starts at byte 16.
func sentBits(in []byte) keyBits {
	bit := func(n int) byte { return in[16+n/8] >> (7 - n%8) & 1 }
	return keyBits{bit(0x0d), bit(0x1d9), bit(0x1d6)<<1 | bit(0x1d7)}
}

// wantedBits is the table of docs/mlx5.md, row by row.
func wantedBits(o mlx5model.Ordering, haswell bool, use mlx5.KeyUse) keyBits {
	one := map[bool]byte{true: 1}
	w, r, a := one[o.Write], one[o.Read]|one[o.PCIRead], one[o.ReadAfterWrite]
	switch {
	case o.RelaxedOnly:
		return keyBits{w, r, a}
	case use == mlx5.AfterCompletion && !haswell:
		return keyBits{w, r, 0}
	}
	return keyBits{}
}

func TestOrdering(t *testing.T) {
	memory := foreignMemory(t)
	for n := range 64 {
		o := mlx5model.Ordering{Write: n&32 != 0, Read: n&16 != 0, PCIRead: n&8 != 0, ReadAfterWrite: n&4 != 0, RelaxedOnly: n&2 != 0}
		haswell := n&1 != 0
		t.Run(fmt.Sprintf("WRPAOH=%06b", n), func(t *testing.T) {
			b := newBareModel(t, mlx5model.Config{Profile: "bf3", Ordering: &o})
			mlx5.Tune(b.rt, mlx5.Tuning{CPU: &cpu.Info{HaswellBroadwell: haswell}})
			if o.RelaxedOnly && !o.Write {
				if _, err := mlx5.Open(b.rt, b.address, mlx5.ClassNone); err == nil || !strings.Contains(err.Error(), "relaxed writes") {
					t.Errorf("opening relaxed-only firmware without relaxed writes: %v", err)
				}
				b.checkClean(t)
				return
			}
			d := b.open(t)
			check := func(site string, uses ...mlx5.KeyUse) {
				t.Helper()
				var got, want []keyBits
				for _, c := range b.model.Trace() {
					switch c.Opcode {
					case prm.OpQueryHCACap:
						t.Errorf("%s asks for capabilities again", site)
					case prm.OpCreateMkey:
						got = append(got, sentBits(c.In))
					}
				}
				for _, use := range uses {
					want = append(want, wantedBits(o, haswell, use))
				}
				if fmt.Sprint(got) != fmt.Sprint(want) {
					t.Errorf("%s: write, read and read-after-write are %v, want %v", site, got, want)
				}
			}
			b.model.Trace()
			for _, site := range keySites {
				key, err := site.make(d, memory)
				if err != nil {
					t.Fatalf("%s: %v", site.name, err)
				}
				check(site.name, site.uses...)
				if err := key.Close(); err != nil {
					t.Error(err)
				}
			}
			if _, err := d.PoolKey(smallPool(t, b.rt, 4)); err != nil {
				t.Fatal(err)
			}
			check("pool", mlx5.AfterCompletion)
		})
	}
}

func smallPool(t *testing.T, rt *eal.Runtime, size int) *mbuf.Pool {
	t.Helper()
	pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: size})
	if err != nil {
		t.Fatal(err)
	}
	return pool
}

func TestOrderingCannotBeBypassed(t *testing.T) {
	d := newBareModel(t, mlx5model.Config{}).open(t)
	in := prm.CreateMkeyIn.Command(prm.OpCreateMkey, 0)
	prm.MkcPD.Set(prm.CreateMkeyContext.In(in), d.PD())
	_, created := d.Create(in, nil)
	for method, err := range map[string]error{"Create": created, "Exec": d.Exec(in, prm.Out.New())} {
		if err == nil || !strings.Contains(err.Error(), "must come from Register") {
			t.Errorf("%s of CREATE_MKEY gave %v", method, err)
		}
	}
}
