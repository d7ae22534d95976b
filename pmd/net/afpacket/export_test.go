package afpacket

import "testing"

// LimitBuffers stands in for net.core.rmem_max, which no namespace has a copy of.
func LimitBuffers(t *testing.T, n int) {
	old := socketBuffer
	socketBuffer = n
	t.Cleanup(func() { socketBuffer = old })
}
