// Package calc does arithmetic on vectors, and Reed-Solomon erasure coding, on a
// ConnectX adapter where it can and otherwise in software. Each call reports which
// ran; the results are the same.
//
// The only calculation whose work request is public is a matrix product. So [Xor]
// and a [Code] are offloaded, and the other operations never are. The offload has
// run only against the model in package sim. See docs/rdma-mlx5.md.
package calc

import (
	"errors"
	"fmt"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/pmd/common/mlx5"
)

// Engine is what did a calculation.
type Engine uint8

const (
	// Software did some or all of it.
	Software Engine = iota
	// Adapter did all of it.
	Adapter
)

// String returns "adapter" or "software".
func (e Engine) String() string {
	if e == Adapter {
		return "adapter"
	}
	return "software"
}

// Calculator runs calculations, for one goroutine at a time. Its zero value has no
// adapter. Vectors may be any memory: an adapter gets copies.
type Calculator struct {
	adapter *adapter // nil unless it is usable
	reason  error    // why it is not
	parts   mlx5.Closers
}

// Config is for the settings of a calculator, of which there are none so far.
type Config struct {
	_ [0]func() // not comparable, so that it can gain a list
}

// Open uses the adapter at a PCI address, which other drivers may have open too.
// One that cannot calculate is no error: see [Calculator.Offload]. Close the
// result before the runtime.
func Open(rt *eal.Runtime, address string, _ Config) (*Calculator, error) {
	hca, err := mlx5.Open(rt, address, mlx5.ClassRDMA)
	if err != nil {
		return nil, err
	}
	c := &Calculator{parts: mlx5.Closers{hca}}
	a, err := newAdapter(hca, &c.parts)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return nil, errors.Join(fmt.Errorf("%s: %w", address, err), c.Close())
	}
	if err == nil {
		err = a.selfTest()
	}
	if c.reason = err; err == nil {
		c.adapter = a
	}
	return c, nil
}

// Offload returns nil while the adapter is in use, and otherwise why it is not. An
// adapter that fails is not used again, and software finishes its calculation.
func (c *Calculator) Offload() error {
	if c.adapter == nil && c.reason == nil {
		return errors.New("no adapter is open")
	}
	return c.reason
}

// Close releases the adapter. Later calculations run in software.
func (c *Calculator) Close() error {
	c.adapter, c.reason = nil, nil
	return c.parts.Close()
}

// offers reports whether the adapter takes so many vectors.
func (c *Calculator) offers(inputs int) bool {
	return c.adapter != nil && inputs <= c.adapter.maxInputs
}

// offload is adapter.multiply, which it gives up on after a failure.
func (c *Calculator) offload(matrix, inputs, outputs [][]byte) (done int) {
	if done, c.reason = c.adapter.multiply(matrix, inputs, outputs); c.reason != nil {
		c.adapter = nil
	}
	return done
}
