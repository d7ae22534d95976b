package soak

import (
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/packet"
	_ "github.com/gopmd/gopmd/pmd/net/iavf"
	"github.com/gopmd/gopmd/sim/iavfsim"
)

func openIAVF(t *testing.T) *lane {
	m, err := iavfsim.New(iavfsim.Config{MAC: packet.MAC([]byte(frameHeader)), Loopback: true})
	testenv.Must(t, err)
	return openLooped(t, "iavf", m, m)
}
