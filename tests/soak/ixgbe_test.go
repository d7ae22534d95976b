package soak

import (
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/net/ixgbe"
	"github.com/gopmd/gopmd/sim/ixgbesim"
)

func openIxgbe(name string, virtual bool) func(*testing.T) *lane {
	return func(t *testing.T) *lane {
		m, err := ixgbesim.New(ixgbesim.Config{MAC: packet.MAC([]byte(frameHeader)), Virtual: virtual, Loopback: true})
		testenv.Must(t, err)
		return openLooped(t, name, m, m)
	}
}
