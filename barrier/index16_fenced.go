//go:build !amd64 && !arm64 && !race

package barrier

// sync/atomic has no 16-bit operations. Load and Store are too weak here: acquire must also hold
// back later stores, and release must wait for earlier loads.

func loadAcquire16(p *uint16) uint16 {
	compilerBarrier()
	v := *p
	full()
	return v
}

func storeRelease16(p *uint16, v uint16) {
	full()
	*p = v
	compilerBarrier()
}
