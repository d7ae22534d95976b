//go:build amd64 || 386 || arm64 || arm.7 || loong64 || ppc64le || riscv64 || s390x || mips64le

package barrier

const hasDMA = true

func full()
func fromDevice()
func wcFence()
