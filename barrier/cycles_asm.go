//go:build amd64 || 386 || arm64 || loong64 || ppc64le || riscv64 || s390x

package barrier

func cycles() uint64
