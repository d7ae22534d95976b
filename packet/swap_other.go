//go:build !amd64 || gopmd_debug

package packet

import "github.com/gopmd/gopmd/mbuf"

// swapLeading is for a vector routine that gets ahead of SwapAddresses' loop.
func swapLeading([]mbuf.Buf) int { return 0 }
