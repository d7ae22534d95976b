// Package kit has what devices that exist only in software share: settings and
// link state for drivers to embed, the bookkeeping of bursts that are copied,
// and the segmentation that their peers may lack.
package kit

import (
	"math"

	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
)

// MaxMTU is the MTU of a device that has no limit of its own.
const MaxMTU = math.MaxUint16

// Settings is an address that is only a label and an MTU that only ethdev
// enforces. It provides a Device's Info, SetMAC and SetMTU.
type Settings struct{ info ethdev.Info }

// NewSettings fills in what info lacks: a random address, and the largest MTU.
func NewSettings(info ethdev.Info) Settings {
	if info.MAC == (packet.MAC{}) {
		info.MAC = packet.RandomMAC()
	}
	if info.MaxMTU == 0 {
		info.MaxMTU = MaxMTU
	}
	if info.MTU == 0 {
		info.MTU = info.MaxMTU
	}
	return Settings{info}
}

func (s *Settings) Info() ethdev.Info { return s.info }

func (s *Settings) SetMAC(mac packet.MAC) error {
	s.info.MAC = mac
	return nil
}

func (s *Settings) SetMTU(mtu int) error {
	s.info.MTU = mtu
	return nil
}

// rssTableSize is that of most NICs.
const rssTableSize = 128

// DefaultRSS hashes every field with the usual key, evenly over the queues.
func DefaultRSS(queues int) ethdev.RSS {
	table := make([]uint16, max(rssTableSize, queues))
	for i := range table {
		table[i] = uint16(i % queues)
	}
	return ethdev.RSS{Key: packet.DefaultRSSKey(), Fields: packet.HashAll, Table: table}
}
