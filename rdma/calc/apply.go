package calc

import (
	"bytes"
	"crypto/subtle"
	"fmt"
	"math/bits"
)

// Op is an operation on the elements of vectors.
type Op uint8

// The operations. Add wraps around, and Max and Min follow the element's sign.
// SwapEndianness reverses the bytes of each element of a single vector.
const (
	Add Op = iota + 1
	Max
	Min
	And
	Or
	Xor
	SwapEndianness
)

// String returns its name.
func (op Op) String() string {
	if op < Add || op > SwapEndianness {
		return fmt.Sprintf("Op(%d)", uint8(op))
	}
	return [...]string{"add", "max", "min", "and", "or", "xor", "swap endianness"}[op-Add]
}

// Integer is the type of a vector's elements.
type Integer interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64
}

// Apply sets each element of dst to op over that element of the sources. All have
// one length. dst may be one of the sources, but must not otherwise overlap them.
func Apply[T Integer](c *Calculator, op Op, dst []T, sources ...[]T) (Engine, error) {
	switch {
	case op < Add || op > SwapEndianness:
		return Software, fmt.Errorf("calc: %v is not an operation", op)
	case len(sources) == 0:
		return Software, fmt.Errorf("calc: %v needs a source", op)
	case op == SwapEndianness && len(sources) > 1:
		return Software, fmt.Errorf("calc: %v takes one source, not %d", op, len(sources))
	}
	for i, source := range sources {
		if len(source) != len(dst) {
			return Software, fmt.Errorf("calc: source %d has %d elements and the destination %d: give them one length", i, len(source), len(dst))
		}
	}
	done := 0
	if op == Xor && len(dst) > 0 && c.offers(len(sources)) {
		inputs := make([][]byte, len(sources))
		for i, source := range sources {
			inputs[i] = bytesOf(source)
		}
		ones := [][]byte{bytes.Repeat([]byte{1}, len(inputs))}
		if done = c.offload(ones, inputs, [][]byte{bytesOf(dst)}) / sizeOf[T](); done == len(dst) {
			return Adapter, nil
		}
	}
	// Gathering a block at a time stays in the cache, and leaves a source that is
	// also dst alone until it has been read.
	var block [512]T
	for done < len(dst) {
		sum := block[:copy(block[:], sources[0][done:])]
		for _, source := range sources[1:] {
			fold(op, sum, source[done:])
		}
		if op == SwapEndianness {
			for i, v := range sum {
				sum[i] = T(bits.ReverseBytes64(uint64(v)) >> (64 - 8*sizeOf[T]()))
			}
		}
		done += copy(dst[done:], sum)
	}
	return Software, nil
}

func fold[T Integer](op Op, sum, source []T) {
	switch source = source[:len(sum)]; op {
	case Add:
		for i, v := range source {
			sum[i] += v
		}
	case Max:
		for i, v := range source {
			sum[i] = max(sum[i], v)
		}
	case Min:
		for i, v := range source {
			sum[i] = min(sum[i], v)
		}
	case And:
		for i, v := range source {
			sum[i] &= v
		}
	case Or:
		for i, v := range source {
			sum[i] |= v
		}
	case Xor:
		subtle.XORBytes(bytesOf(sum), bytesOf(sum), bytesOf(source))
	}
}
