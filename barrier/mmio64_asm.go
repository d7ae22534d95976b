//go:build amd64 || 386 || arm64 || loong64 || ppc64le || riscv64 || mips64le

package barrier

const hasMMIO64 = true

//go:noescape
func read64(p *byte) uint64

//go:noescape
func write64(p *byte, v uint64)

//go:noescape
func writeRelaxed64(p *byte, v uint64)

//go:noescape
func doorbell64(p *byte, v uint64)
