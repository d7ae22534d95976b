//go:build !(amd64 || 386 || arm64 || arm.7 || loong64 || ppc64le || riscv64 || mips64le)

package barrier

const hasMMIO = false

const noMMIO = "barrier: this architecture has no MMIO; check HasMMIO at probe"

func read8(*byte) uint8        { panic(noMMIO) }
func read16(*byte) uint16      { panic(noMMIO) }
func read32(*byte) uint32      { panic(noMMIO) }
func write8(*byte, uint8)      { panic(noMMIO) }
func write16(*byte, uint16)    { panic(noMMIO) }
func write32(*byte, uint32)    { panic(noMMIO) }
func doorbell32(*byte, uint32) { panic(noMMIO) }
