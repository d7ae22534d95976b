package soak

import (
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/net/gve"
	"github.com/gopmd/gopmd/sim/gvnicsim"
)

func openGVNIC(name string, dqo bool) func(*testing.T) *lane {
	return func(t *testing.T) *lane {
		m, err := gvnicsim.New(gvnicsim.Config{MAC: packet.MAC([]byte(frameHeader)), Pairs: 1, DQO: dqo, Loopback: true})
		testenv.Must(t, err)
		l := openLooped(t, name, m, m)
		if !dqo {
			l.stocked = 0
		}
		return l
	}
}
