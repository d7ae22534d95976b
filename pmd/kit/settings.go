package kit

import (
	"errors"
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

// Change gives a setting a new value and calls apply, which writes the settings to
// the device. If that fails, it applies the old value again.
func Change[T any](setting *T, value T, apply func() error) error {
	old := *setting
	*setting = value
	err := apply()
	if err != nil {
		*setting = old
		err = errors.Join(err, apply())
	}
	return err
}
