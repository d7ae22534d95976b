package packet

import "github.com/gopmd/gopmd/mbuf"

// SwapAddresses exchanges the Ethernet addresses of each packet in a burst,
// faster than a loop can. It stops at the first packet that is read-only or has
// less than a header in its first segment, and returns how many it changed.
func SwapAddresses(bufs []mbuf.Buf) int {
	n := swapLeading(bufs)
	for ; n < len(bufs); n++ {
		e := Ethernet(bufs[n].Bytes())
		if !e.Valid() || !bufs[n].Writable() {
			break
		}
		e.SwapAddresses()
	}
	return n
}
