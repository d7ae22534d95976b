//go:build !race

package barrier

//go:noescape
func loadAcquire16(p *uint16) uint16

//go:noescape
func storeRelease16(p *uint16, v uint16)
