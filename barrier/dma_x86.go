//go:build amd64 || 386

package barrier

// Devices see x86 stores to write-back and uncached memory in program order.
func toDevice() { compilerBarrier() }
