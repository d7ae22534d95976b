//go:build arm64 || arm.7 || loong64 || ppc64le || riscv64 || mips64le

package barrier

func load()
func store()
