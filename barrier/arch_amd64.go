package barrier

const hasDMA, hasMMIO, hasMMIO64 = true, true, true

func Full()
func Load()
func Store()
func ToDevice()
func FromDevice()
func WCStart()
func WCFlush()
func Pause()
func Cycles() uint64
func Prefetch(addr uintptr)
func PrefetchWrite(addr uintptr)

//go:noescape
func LoadAcquire16(p *uint16) uint16

//go:noescape
func StoreRelease16(p *uint16, v uint16)
