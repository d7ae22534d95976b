package afxdp

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func TestConformance(t *testing.T) {
	t.Run("Native", func(t *testing.T) { conform(t, ModeNative, 4) })
	// Generic mode does not see on which of a veth's queues a frame was sent.
	t.Run("Generic", func(t *testing.T) { conform(t, ModeGeneric, 1) })
}

func conform(t *testing.T, mode Mode, queues int) {
	net := netlab.SilentPair(t, netlab.VethOptions{Queues: queues, MTU: 9000})
	ethdevtest.Run(t, ethdevtest.Harness{Queues: queues, Window: 32,
		Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
			testenv.Must(t, net.Do(func() (err error) {
				if a, err = Open(rt, Options{Interface: "a", Mode: mode}, config); err == nil {
					b, err = Open(rt, Options{Interface: "b", Mode: mode}, config)
				}
				return err
			}))
			return a, b
		}})
}
