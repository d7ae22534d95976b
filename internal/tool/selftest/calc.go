package selftest

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/rdma/calc"
)

var calcSuite = suite[*calc.Calculator]{classCalc, openCalc, []check[*calc.Calculator]{
	{"xor", checkXor},
	{"erasure-code", checkErasureCode},
}}

// vectorSize takes more than one request, and is not a round number.
const vectorSize = 20001

func openCalc(s *step, rt *eal.Runtime) (*calc.Calculator, error) {
	c, err := calc.Open(rt, s.target.name, calc.Config{})
	if err != nil {
		return nil, err
	}
	if _, err := rt.OnClose(c.Close); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, skipUnsupported(c.Offload())
}

// offloaded fails a calculation that software has quietly taken over.
func offloaded(c *calc.Calculator, engine calc.Engine, err error) error {
	if err == nil && engine != calc.Adapter {
		return errors.Join(errors.New("software did the calculation"), c.Offload())
	}
	return err
}

func checkXor(_ *step, c *calc.Calculator) error {
	a, b, got, want := pattern(1, vectorSize), pattern(2, vectorSize), make([]byte, vectorSize), make([]byte, vectorSize)
	for i := range want {
		want[i] = a[i] ^ b[i]
	}
	engine, err := calc.Apply(c, calc.Xor, got, a, b)
	if err := offloaded(c, engine, err); err != nil {
		return err
	}
	return compare("the result", got, want)
}

func checkErasureCode(_ *step, c *calc.Calculator) error {
	const data, parity = 4, 2
	var codes [2]*calc.Code
	var shards [2][][]byte
	for i, calculator := range []*calc.Calculator{new(calc.Calculator), c} {
		for shard := range data + parity {
			shards[i] = append(shards[i], pattern(shard, vectorSize))
		}
		var err error
		if codes[i], err = calculator.NewCode(data, parity); err != nil {
			return err
		}
	}
	want, got := shards[0], shards[1]
	if _, err := codes[0].Encode(want); err != nil {
		return err
	}
	verify := func(engine calc.Engine, err error) error {
		if err := offloaded(c, engine, err); err != nil {
			return err
		}
		return compare("the run of shards", slices.Concat(got...), slices.Concat(want...))
	}
	if err := verify(codes[1].Encode(got)); err != nil {
		return fmt.Errorf("encoding: %w", err)
	}
	got[0], got[2] = nil, nil
	if err := verify(codes[1].Reconstruct(got)); err != nil {
		return fmt.Errorf("reconstructing: %w", err)
	}
	return nil
}
