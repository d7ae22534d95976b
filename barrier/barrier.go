// Package barrier orders memory accesses between CPUs and devices, and reads and writes device
// registers.
//
// Go has no volatile, and sync/atomic orders only ordinary memory between goroutines. A driver
// needs more:
//
//   - [LoadAcquire32], [StoreRelease32] and their 16- and 64-bit siblings hand ring slots to another
//     CPU, in this process or another. [Full], [Load] and [Store] are the stand-alone fences.
//   - [ToDevice] and [FromDevice] order memory that a device reaches by DMA.
//   - [Region] accesses registers with single instructions of exact width, and rings doorbells.
//   - [WCStart] and [WCFlush] bracket writes to a write-combining mapping.
//
// Every barrier also stops the compiler from moving, merging or dropping accesses across it, even
// where the CPU needs no instruction. Any goroutine may call any function.
//
// amd64, 386, arm64, arm (v7), loong64, ppc64le, riscv64, s390x and mips64le have their own
// instructions. Any other architecture has correct barriers between CPUs, and [HasDMA] is false.
//
// An application rarely needs more than [Pause], [Prefetch] and [Cycles].
package barrier

import "runtime"

// What this architecture can do. A driver refuses to probe when one that it needs is false.
const (
	// HasDMA reports whether ToDevice and FromDevice order accesses as a device sees them.
	HasDMA = hasDMA
	// HasMMIO reports whether NewRegion works.
	HasMMIO = hasMMIO
	// HasMMIO64 reports whether a Region can access 64 bits at once.
	HasMMIO64 = hasMMIO64
)

// Full orders all earlier loads and stores before all later ones, as other CPUs see them. It is the
// only barrier that orders a store before a load, as in "publish, then see if the peer sleeps".
func Full() { full() }

// Load orders earlier loads before later loads, as other CPUs see them.
func Load() { load() }

// Store orders earlier stores before later stores, as other CPUs see them.
func Store() { store() }

// ToDevice orders earlier stores to DMA memory before later stores to DMA memory or registers. It
// goes between filling a descriptor and setting its valid bit. On x86 it does not cover
// non-temporal stores; WCStart does.
func ToDevice() { toDevice() }

// FromDevice orders earlier loads before later loads of what a device wrote. It goes between seeing
// a completion's valid bit and reading the rest.
func FromDevice() { fromDevice() }

// WCStart orders earlier stores before later ones to a write-combining mapping. It implies ToDevice.
func WCStart() { wcFence() }

// WCFlush sends earlier write-combining stores to the device, and keeps later ones from merging
// with them.
func WCFlush() { wcFence() }

// Pause tells the CPU that the caller is spinning. It does not yield to the Go scheduler.
func Pause() { pause() }

// Cycles reads a fast counter that runs at a constant rate, which package eal/cpu can measure. It
// counts nanoseconds where user space has no such counter. The read is not ordered against nearby
// instructions, and counters of different CPUs may disagree.
func Cycles() uint64 { return cycles() }

// Prefetch hints that the cache line at addr will be read soon. It never faults.
func Prefetch(addr uintptr) { prefetch(addr) }

// PrefetchWrite hints that the cache line at addr will be written soon. It never faults.
func PrefetchWrite(addr uintptr) { prefetchWrite(addr) }

// compilerBarrier emits no instruction. The compiler models KeepAlive as an operation that consumes
// and replaces all of memory, so no access moves, merges or disappears across it. That is how the
// compiler behaves, not a promise of the language: tests/arch checks the generated code.
func compilerBarrier() { runtime.KeepAlive(nil) }
