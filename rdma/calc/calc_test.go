package calc_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/rdma/calc"
)

func TestOperations(t *testing.T) {
	a, b := []int16{0x7fff, -2, 0x0ff0}, []int16{1, 3, 0x00ff}
	for op, want := range map[calc.Op][]int16{
		calc.Add: {-0x8000, 1, 0x10ef}, calc.Max: {0x7fff, 3, 0x0ff0}, calc.Min: {1, -2, 0x00ff},
		calc.And: {1, 2, 0x00f0}, calc.Or: {0x7fff, -1, 0x0fff}, calc.Xor: {0x7ffe, -3, 0x0f0f},
		calc.SwapEndianness: {0x0100, 0x0300, -0x0100},
	} {
		got := slices.Clone(b)
		sources := [][]int16{a, got}
		if op == calc.SwapEndianness {
			sources = sources[1:]
		}
		if engine, err := calc.Apply(new(calc.Calculator), op, got, sources...); err != nil || engine != calc.Software || !slices.Equal(got, want) {
			t.Errorf("%v gave %x in %v, error %v; want %x", op, got, engine, err, want)
		}
	}
}

func second[T any](_ T, err error) error { return err }

func TestBadInput(t *testing.T) {
	c, v := new(calc.Calculator), []byte{1, 2}
	code, err := c.NewMatrixCode([][]byte{{1, 0}})
	if err != nil {
		t.Fatal(err)
	}
	for want, err := range map[string]error{
		"Op(0) is not":          second(calc.Apply(c, 0, v, v)),
		"add needs a source":    second(calc.Apply(c, calc.Add, v)),
		"takes one source":      second(calc.Apply(c, calc.SwapEndianness, v, v, v)),
		"source 1 has 1":        second(calc.Apply(c, calc.Or, v, v, v[1:])),
		"250 data and 7 parity": second(c.NewCode(250, 7)),
		"4 data and -1 parity":  second(c.NewCode(4, -1)),
		"0 data and 0 parity":   second(c.NewMatrixCode(nil)),
		"row 1 has 1":           second(c.NewMatrixCode([][]byte{v, v[1:]})),
		"got 2 shards":          second(code.Encode([][]byte{v, v})),
		"shard 1 has 1 bytes":   second(code.Encode([][]byte{v, v[1:], v})),
		"1 shards are empty":    second(code.Encode([][]byte{v, v, nil})),
		"restores at most 1":    second(code.Reconstruct([][]byte{v, nil, nil})),
		"matrix cannot restore": second(code.Reconstruct([][]byte{v, nil, v})),
		"no adapter":            c.Offload(),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
