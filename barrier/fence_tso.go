//go:build amd64 || 386 || s390x

package barrier

// These CPUs keep loads in order, and stores in order.

func load()  { compilerBarrier() }
func store() { compilerBarrier() }
