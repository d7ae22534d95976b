//go:build amd64 || 386 || arm64 || arm.7 || loong64 || ppc64le || riscv64 || mips64le

package barrier

const hasMMIO = true

//go:noescape
func read8(p *byte) uint8

//go:noescape
func read16(p *byte) uint16

//go:noescape
func read32(p *byte) uint32

//go:noescape
func write8(p *byte, v uint8)

//go:noescape
func write16(p *byte, v uint16)

//go:noescape
func write32(p *byte, v uint32)

//go:noescape
func doorbell32(p *byte, v uint32)
