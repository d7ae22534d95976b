package rdma_test

import (
	"bytes"
	"errors"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/reedsolomon"

	"github.com/gopmd/gopmd/internal/sim/mlx5model"
	vt "github.com/gopmd/gopmd/internal/testing/classrig"
	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
	"github.com/gopmd/gopmd/rdma/calc"
	"github.com/gopmd/gopmd/sim"
)

// calcRig is a calculator on a model, which offloads up to maxInputs vectors.
type calcRig struct {
	*calc.Calculator
	model     *mlx5model.Model
	maxInputs int
	random    *rand.ChaCha8
}

func openCalc(t *testing.T, config mlx5model.Config) calcRig {
	t.Helper()
	m, err := mlx5model.New(config)
	vt.Check(t, err)
	rt, slot := sim.Start(t, m)
	c, err := calc.Open(rt, slot.Address(), calc.Config{})
	vt.Check(t, err)
	t.Cleanup(func() {
		vt.Check(t, c.Close())
		mlx5LeftClean(t, m)
	})
	return calcRig{c, m, 16, rand.NewChaCha8([32]byte{})}
}

func (r calcRig) shards(count, size int) (shards [][]byte) {
	for range count {
		shard := make([]byte, size)
		_, _ = r.random.Read(shard)
		shards = append(shards, shard)
	}
	return shards
}

func (r calcRig) checkEngine(t *testing.T, inputs int, got calc.Engine, err error) {
	t.Helper()
	if vt.Check(t, err); (got == calc.Adapter) != (inputs <= r.maxInputs) {
		t.Fatalf("%d vectors ran in %v; offload: %v", inputs, got, r.Offload())
	}
}

// withCalculators leaves only the first n able to xor.
func withCalculators(n int) mlx5model.Config {
	return mlx5model.Config{Profile: "cx5", Adjust: func(c mlx5model.Capabilities) {
		for _, part := range prm.VectorCalcCapCalc[n:] {
			prm.CalcOpXor.Set(part.In(c.Page(prm.CapTypeVectorCalc)), false)
		}
	}}
}

func TestVectorCalc(t *testing.T) {
	for name, c := range map[string]struct {
		config   mlx5model.Config
		offloads bool
	}{
		"cx5":               {mlx5model.Config{Profile: "cx5"}, true},
		"ro-only":           {mlx5model.Config{Profile: "ro-only", RoCE: true}, true},
		"three calculators": {withCalculators(3), true},
		"no xor":            {withCalculators(0), false},
		"no engine":         {mlx5model.Config{Profile: "cx6dx"}, false},
		"every operation offered": {mlx5model.Config{Profile: "cx5", Adjust: func(c mlx5model.Capabilities) {
			prm.VectorCalcCapCalc[0].In(c.Page(prm.CapTypeVectorCalc))[3] = 0x7f
		}}, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := openCalc(t, c.config)
			if !c.offloads {
				if r.maxInputs = 0; !errors.Is(r.Offload(), errors.ErrUnsupported) {
					t.Errorf("the reason for software is %v", r.Offload())
				}
			}
			checkApply[uint8](t, r, 1)
			checkApply[int16](t, r, 2)
			checkApply[uint32](t, r, 4)
			checkApply[int64](t, r, 8)
			for _, shape := range [][3]int{{1, 1, 1}, {4, 2, 64}, {6, 3, 1000}, {10, 4, 16<<10 + 65}, {16, 7, 130}, {17, 3, 100}} {
				checkCode(t, r, shape[0], shape[1], shape[2])
			}
			checkMatrixCode(t, r)
		})
	}
}

// checkApply compares each operation with arithmetic that has no limit of size.
func checkApply[T calc.Integer](t *testing.T, r calcRig, width int) {
	pick := func(sign int) func(z, x, y *big.Int) *big.Int {
		return func(_, x, y *big.Int) *big.Int { return map[bool]*big.Int{true: x, false: y}[x.Cmp(y) == sign] }
	}
	for op, reference := range map[calc.Op]func(z, x, y *big.Int) *big.Int{
		calc.Add: (*big.Int).Add, calc.And: (*big.Int).And, calc.Or: (*big.Int).Or, calc.Xor: (*big.Int).Xor,
		calc.Max: pick(1), calc.Min: pick(-1), calc.SwapEndianness: nil,
	} {
		for _, shape := range [][2]int{{1, 3}, {3, 2100}, {17, 20}} {
			if reference == nil {
				shape[0] = 1
			}
			sources, want := make([][]T, shape[0]), make([]T, shape[1])
			for i := range want {
				var sum *big.Int
				for s := range sources {
					v := T(r.random.Uint64())
					sources[s] = append(sources[s], v)
					if n := big.NewInt(int64(v)); s == 0 {
						sum = n
					} else {
						sum = reference(n, sum, n)
					}
				}
				low := sum.And(sum, new(big.Int).SetUint64(1<<(8*width)-1)).FillBytes(make([]byte, width))
				if reference == nil {
					slices.Reverse(low)
				}
				want[i] = T(sum.SetBytes(low).Uint64())
			}
			got := sources[len(sources)-1]
			engine, err := calc.Apply(r.Calculator, op, got, sources...)
			if op == calc.Xor {
				r.checkEngine(t, len(sources), engine, err)
			} else if err != nil || engine != calc.Software {
				t.Fatalf("%v, whose request is not public, ran in %v with error %v", op, engine, err)
			}
			if !slices.Equal(got, want) {
				t.Fatalf("%v of %d vectors of %T is wrong", op, len(sources), want)
			}
		}
	}
}

func checkCode(t *testing.T, r calcRig, data, parity, size int) {
	theirs, err := reedsolomon.New(data, parity)
	vt.Check(t, err)
	code, err := r.NewCode(data, parity)
	vt.Check(t, err)
	shards := r.shards(data+parity, size)
	engine, err := code.Encode(shards)
	r.checkEngine(t, data, engine, err)
	if ok, err := theirs.Verify(shards); !ok {
		t.Fatalf("reedsolomon rejects the parity of a %d+%d code: %v", data, parity, err)
	}
	for lost := 1; lost <= parity; lost++ {
		damaged := slices.Clone(shards)
		for n, i := range rand.New(r.random).Perm(len(shards))[:lost] {
			damaged[i] = make([]byte, 0, n%2*size)
		}
		engine, err := code.Reconstruct(damaged)
		if r.checkEngine(t, data, engine, err); !slices.EqualFunc(damaged, shards, bytes.Equal) {
			t.Fatalf("a %d+%d code restored %d shards wrongly", data, parity, lost)
		}
	}
}

// checkMatrixCode works out RAID 6's P and Q by hand.
func checkMatrixCode(t *testing.T, r calcRig) {
	code, err := r.NewMatrixCode([][]byte{{1, 1, 1}, {1, 2, 4}})
	vt.Check(t, err)
	shards := r.shards(5, 300)
	engine, err := code.Encode(shards)
	r.checkEngine(t, 3, engine, err)
	double := func(b byte) byte { return b<<1 ^ b>>7*0x1d }
	for i, a := range shards[0] {
		if b, c := shards[1][i], shards[2][i]; shards[3][i] != a^b^c || shards[4][i] != a^double(b^double(c)) {
			t.Fatalf("byte %d of the parity is wrong", i)
		}
	}
}

func TestVectorCalcOutlivesItsAdapter(t *testing.T) {
	for name, work := range map[string]func(*testing.T, calcRig){
		"xor":    func(t *testing.T, r calcRig) { checkApply[uint32](t, r, 4) },
		"encode": func(t *testing.T, r calcRig) { checkCode(t, r, 4, 2, 100) },
		"reconstruct": func(t *testing.T, r calcRig) {
			code, err := r.NewMatrixCode([][]byte{{1, 1}})
			vt.Check(t, err)
			shards := [][]byte{nil, {5}, {6}}
			engine, err := code.Reconstruct(shards)
			if r.checkEngine(t, 2, engine, err); !bytes.Equal(shards[0], []byte{3}) {
				t.Errorf("restored %v", shards[0])
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := openCalc(t, mlx5model.Config{Profile: "cx5"})
			r.model.FailNextSend(prm.SyndromeLocalOperation)
			r.maxInputs = 0
			if work(t, r); r.Offload() == nil || !strings.Contains(r.Offload().Error(), "local operation error") {
				t.Errorf("the reason for software is %v", r.Offload())
			}
		})
	}
}

func TestVectorCalcTriesTheAdapterFirst(t *testing.T) {
	m, err := mlx5model.New(mlx5model.Config{Profile: "cx5"})
	vt.Check(t, err)
	m.FailNextSend(prm.SyndromeLocalOperation)
	rt, slot := sim.Start(t, m)
	c, err := calc.Open(rt, slot.Address(), calc.Config{})
	vt.Check(t, err)
	if err := c.Offload(); err == nil || !strings.Contains(err.Error(), "trial") {
		t.Errorf("the reason for software is %v", err)
	}
	vt.Check(t, c.Close())
}
