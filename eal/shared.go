package eal

import (
	"github.com/gopmd/gopmd/internal/annex"
)

// Shared returns the runtime's one value of type T, which starts as zero. A
// driver keeps there what its devices have in common, such as a listening
// socket, in place of a global variable. T should be a type of the driver's
// own, with its own lock.
func Shared[T any](rt *Runtime) *T { return annex.Of[T](rt) }

type annexed = annex.Values //nolint:unused // embedded for its method, which only package annex can call
