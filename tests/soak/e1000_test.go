package soak

import (
	"testing"

	"github.com/gopmd/gopmd/internal/sim/e1000model"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/net/e1000"
)

// openE1000 plays the 82574, as it has the descriptors that no other driver shares.
func openE1000(t *testing.T) *lane {
	m := e1000model.New(e1000model.Intel82574)
	m.MAC = packet.MAC([]byte(frameHeader))
	return openPlugged(t, "e1000", m, &m.End)
}
