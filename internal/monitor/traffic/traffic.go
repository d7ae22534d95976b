// Package traffic has what gopmd's generators share: pacing, rates and latency histograms.
package traffic

import (
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
)

// CopiesFrames reports whether a port's driver says that it keeps no buffers.
func CopiesFrames(rt *eal.Runtime, port *ethdev.Port) bool {
	for _, device := range ethdev.Devices(rt) {
		if args, err := eal.ParseDeviceArgs(device); err == nil && args.Name() == port.Name() {
			needs, err := ethdev.NeedsOf(rt, device, ethdev.Config{})
			return err == nil && needs.RingBuffers == 0
		}
	}
	return false
}
