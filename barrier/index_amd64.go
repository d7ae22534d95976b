//go:build !race

package barrier

// Every aligned x86 load acquires and every store releases, so only the compiler needs restraint.

func loadAcquire16(p *uint16) uint16 {
	compilerBarrier()
	v := *p
	compilerBarrier()
	return v
}

func storeRelease16(p *uint16, v uint16) {
	compilerBarrier()
	*p = v
	compilerBarrier()
}

func storeRelease32(p *uint32, v uint32) {
	compilerBarrier()
	*p = v
	compilerBarrier()
}

func storeRelease64(p *uint64, v uint64) {
	compilerBarrier()
	*p = v
	compilerBarrier()
}
