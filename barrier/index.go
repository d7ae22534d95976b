package barrier

import "sync/atomic"

func LoadAcquire32(p *uint32) uint32     { return atomic.LoadUint32(p) }
func LoadAcquire64(p *uint64) uint64     { return atomic.LoadUint64(p) }
func StoreRelease32(p *uint32, v uint32) { atomic.StoreUint32(p, v) }
func StoreRelease64(p *uint64, v uint64) { atomic.StoreUint64(p, v) }
