//go:build !(amd64 || 386 || arm64 || loong64 || ppc64le || riscv64 || mips64le)

package barrier

const hasMMIO64 = false

const noMMIO64 = "barrier: this architecture has no 64-bit MMIO; check HasMMIO64 at probe"

func read64(*byte) uint64          { panic(noMMIO64) }
func write64(*byte, uint64)        { panic(noMMIO64) }
func writeRelaxed64(*byte, uint64) { panic(noMMIO64) }
func doorbell64(*byte, uint64)     { panic(noMMIO64) }
