package barrier

import "sync/atomic"

// LoadAcquire16 is LoadAcquire32 for a 2-byte-aligned word.
func LoadAcquire16(p *uint16) uint16 { return loadAcquire16(p) }

// LoadAcquire32 reads *p afresh, before any later load or store. Once it returns a value written by
// StoreRelease32, everything the writer did before that is visible. p must be 4-byte aligned, in
// Go's heap or in mapped memory but not in a device's registers.
func LoadAcquire32(p *uint32) uint32 { return atomic.LoadUint32(p) }

// LoadAcquire64 is LoadAcquire32 for a word that is 8-byte aligned, on 32-bit architectures too.
func LoadAcquire64(p *uint64) uint64 { return atomic.LoadUint64(p) }

// StoreRelease16 is StoreRelease32 for a 2-byte-aligned word. It touches no neighbouring byte.
func StoreRelease16(p *uint16, v uint16) { storeRelease16(p, v) }

// StoreRelease32 writes *p after every earlier load and store. Unlike a sync/atomic store it lets a
// later load pass it (see Full), which makes it one plain move on amd64. The race detector treats
// it and LoadAcquire32 as synchronisation when p is in Go's heap.
func StoreRelease32(p *uint32, v uint32) { storeRelease32(p, v) }

// StoreRelease64 is StoreRelease32 for a word that is 8-byte aligned, on 32-bit architectures too.
func StoreRelease64(p *uint64, v uint64) { storeRelease64(p, v) }
