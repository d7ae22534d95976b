// Package barrier orders memory accesses between CPUs and devices.
package barrier

// What this architecture can do.
const (
	HasDMA    = hasDMA
	HasMMIO   = hasMMIO
	HasMMIO64 = hasMMIO64
)
