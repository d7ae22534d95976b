//go:build !(amd64 || 386 || arm64 || arm.7 || loong64 || ppc64le || riscv64 || s390x)

package barrier

func pause()                { compilerBarrier() }
func prefetch(uintptr)      {}
func prefetchWrite(uintptr) {}
