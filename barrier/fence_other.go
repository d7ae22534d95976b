//go:build !(amd64 || 386 || arm64 || arm.7 || loong64 || ppc64le || riscv64 || s390x || mips64le)

package barrier

import "sync/atomic"

const hasDMA = false

// full borrows the fences that the compiler puts around a sequentially consistent store and load.
// The word is on the stack, so CPUs do not contend for it.
//
//go:noinline
func full() {
	var word atomic.Uint32
	word.Store(1)
	word.Load()
}

func load()       { full() }
func store()      { full() }
func toDevice()   { full() }
func fromDevice() { full() }
func wcFence()    { full() }
