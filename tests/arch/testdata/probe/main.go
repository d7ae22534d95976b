// Probe holds every function of package barrier, for tests that read the code made from it.
package main

import "github.com/gopmd/gopmd/barrier"

func main() {
	if keep == nil {
		panic("unreachable")
	}
}

// keep stops the linker from dropping the functions.
var keep = []any{
	barrier.Full, barrier.Load, barrier.Store, barrier.ToDevice,
	barrier.FromDevice, barrier.WCStart, barrier.WCFlush, barrier.Pause,
	barrier.Cycles, barrier.Prefetch, barrier.PrefetchWrite, barrier.LoadAcquire16,
	barrier.LoadAcquire32, barrier.LoadAcquire64, barrier.StoreRelease16, barrier.StoreRelease32,
	barrier.StoreRelease64,
	barrier.Region.Read8, barrier.Region.Read16, barrier.Region.Read32, barrier.Region.Read64,
	barrier.Region.Write8, barrier.Region.Write16, barrier.Region.Write32, barrier.Region.Write64,
	barrier.Region.WriteRelaxed64, barrier.Region.Doorbell32, barrier.Region.Doorbell64,
}
