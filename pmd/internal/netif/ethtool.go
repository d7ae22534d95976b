package netif

import (
	"maps"

	"github.com/gopmd/gopmd/internal/sys/ethtool"
)

// AllCounters returns [Interface.Counters] and those that ethtool -S shows, leaving out
// what cannot be read. It asks through a packet socket in the interface's namespace.
func (i *Interface) AllCounters(socket int) map[string]uint64 {
	counters := i.Counters()
	if counters != nil { // or else another interface may have its name
		ofDriver, _ := ethtool.Statistics(socket, i.State().Name)
		maps.Copy(counters, ofDriver)
	}
	return counters
}
