package bonding

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/packet"
)

// Member is the state of one member of a bond.
type Member struct {
	Port *ethdev.Port
	// Active says that the member carries traffic. If not, Reason says why.
	Active bool
	Reason string
	// Partner is the LACP system at the far end of the link, or zero.
	Partner packet.MAC
}

type status struct{ atomic.Pointer[[]Member] }

// bonds has the status of each open bond of one runtime.
type bonds struct{ byName sync.Map }

// Members returns the members of an open bond, the primary first, and nil for any other port.
func Members(rt *eal.Runtime, bond *ethdev.Port) []Member {
	found, _ := eal.Shared[bonds](rt).byName.Load(bond.Name())
	if s, ok := found.(*status); ok {
		return slices.Clone(*s.Load())
	}
	return nil
}
