//go:build !amd64

package barrier

import (
	"sync/atomic"
	"time"
)

const hasDMA, hasMMIO, hasMMIO64 = false, false, false

var (
	word  atomic.Uint32
	epoch = time.Now()
)

func Full()                 { word.Add(1) }
func Load()                 { Full() }
func Store()                { Full() }
func ToDevice()             { Full() }
func FromDevice()           { Full() }
func WCStart()              { Full() }
func WCFlush()              { Full() }
func Pause()                {}
func Cycles() uint64        { return uint64(time.Since(epoch)) }
func Prefetch(uintptr)      {}
func PrefetchWrite(uintptr) {}

//go:noinline
func LoadAcquire16(p *uint16) uint16 { v := *p; Full(); return v }

//go:noinline
func StoreRelease16(p *uint16, v uint16) { Full(); *p = v }
