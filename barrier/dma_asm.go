//go:build arm64 || arm.7 || loong64 || ppc64le || riscv64 || s390x || mips64le

package barrier

func toDevice()
