package calc

import (
	"fmt"
	"slices"

	"github.com/klauspost/reedsolomon"
)

// maxShards is the size of the field.
const maxShards = 256

// Code is an erasure code over GF(2^8) modulo 0x11d. Its shards are the data
// followed by the parity. It belongs to its calculator's goroutine.
type Code struct {
	calculator *Calculator
	software   reedsolomon.Encoder
	data       int
	matrix     [][]byte // a row for each parity shard
}

// NewCode returns a Reed-Solomon code of up to 256 shards, which survives the loss of as
// many as it has of parity. It is the default of github.com/klauspost/reedsolomon.
func (c *Calculator) NewCode(data, parity int) (*Code, error) { return c.newCode(data, parity) }

// NewMatrixCode returns the code in which parity shard i is the sum over j of
// matrix[i][j] times data shard j. Which losses it survives depends on the matrix.
func (c *Calculator) NewMatrixCode(matrix [][]byte) (*Code, error) {
	data := 0
	for i, row := range matrix {
		if data = len(matrix[0]); len(row) != data {
			return nil, fmt.Errorf("calc: row %d has %d coefficients and row 0 has %d: give each one for every data shard", i, len(row), data)
		}
	}
	return c.newCode(data, len(matrix), reedsolomon.WithCustomMatrix(matrix))
}

func (c *Calculator) newCode(data, parity int, options ...reedsolomon.Option) (*Code, error) {
	if data < 1 || parity < 1 || data > maxShards-parity {
		return nil, fmt.Errorf("calc: %d data and %d parity shards: a code has at least one of each, and at most %d in all", data, parity, maxShards)
	}
	software, err := reedsolomon.New(data, parity, append(options, reedsolomon.WithMaxGoroutines(1))...)
	if err != nil {
		return nil, fmt.Errorf("calc: %w", err)
	}
	code := &Code{calculator: c, software: software, data: data}
	// A code is linear, so what it makes of unit vectors is its matrix.
	units := make([][]byte, data+parity)
	for i := range units {
		units[i] = code.unit(i)
	}
	code.matrix = units[data:]
	return code, software.Encode(units)
}

// unit returns row i of the identity matrix, and past that zeros.
func (c *Code) unit(i int) []byte {
	row := make([]byte, c.data)
	if i < c.data {
		row[i] = 1
	}
	return row
}

// Encode fills in the parity shards. All shards have one length, and do not overlap.
func (c *Code) Encode(shards [][]byte) (Engine, error) {
	size, missing, err := c.measure(shards)
	if err != nil {
		return Software, err
	}
	if missing > 0 {
		return Software, fmt.Errorf("calc: %d shards are empty: give each its bytes, the parity too", missing)
	}
	if c.calculator.offers(c.data) && c.calculator.offload(c.matrix, shards[:c.data], shards[c.data:]) == size {
		return Adapter, nil
	}
	return Software, c.software.Encode(shards)
}

// Reconstruct restores the shards that are empty, in their own memory if that has
// the capacity. It does not notice a corrupt shard.
func (c *Code) Reconstruct(shards [][]byte) (Engine, error) {
	size, missing, err := c.measure(shards)
	switch {
	case err != nil || missing == 0:
		return Software, err
	case missing > len(c.matrix):
		return Software, fmt.Errorf("calc: %d shards are missing, and the code restores at most %d", missing, len(c.matrix))
	case c.calculator.offers(c.data) && c.reconstructOnAdapter(shards, size):
		return Adapter, nil
	}
	if err := c.software.Reconstruct(shards); err != nil {
		return Software, fmt.Errorf("calc: the code's matrix cannot restore these shards: %w", err)
	}
	return Software, nil
}

// reconstructOnAdapter leaves the missing shards empty unless it succeeds.
func (c *Code) reconstructOnAdapter(shards [][]byte, size int) bool {
	var inputs, outputs, matrix [][]byte
	units := make([][]byte, len(shards))
	for i, shard := range shards {
		if len(shard) > 0 && len(inputs) < c.data {
			units[i], inputs = c.unit(len(inputs)), append(inputs, shard)
		}
	}
	if c.software.Reconstruct(units) != nil {
		return false
	}
	for i, shard := range shards {
		if len(shard) == 0 {
			matrix, outputs = append(matrix, units[i]), append(outputs, slices.Grow(shard, size)[:size])
		}
	}
	if c.calculator.offload(matrix, inputs, outputs) < size {
		return false
	}
	for i, shard := range shards {
		if len(shard) == 0 {
			shards[i], outputs = outputs[0], outputs[1:]
		}
	}
	return true
}

// measure returns the length of the shards that are not empty, and how many are.
func (c *Code) measure(shards [][]byte) (size, empty int, err error) {
	if len(shards) != c.data+len(c.matrix) {
		return 0, 0, fmt.Errorf("calc: got %d shards, and the code has %d of data and %d of parity", len(shards), c.data, len(c.matrix))
	}
	for i, shard := range shards {
		switch {
		case len(shard) == 0:
			empty++
		case size != 0 && len(shard) != size:
			return 0, 0, fmt.Errorf("calc: shard %d has %d bytes and an earlier one %d: pad them to one length", i, len(shard), size)
		default:
			size = len(shard)
		}
	}
	return size, empty, nil
}
