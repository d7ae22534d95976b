package tap_test

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/net/afpacket"
	"github.com/gopmd/gopmd/pmd/net/tap"
)

func silentNamespace(t *testing.T) *netlab.Namespace {
	n := netlab.ForTest(t)
	netlab.NeedTap(t)
	testenv.Must(t, n.Silence())
	return n
}

// The peer is a packet socket on Linux's side of the tap.
func TestConformance(t *testing.T) {
	n := silentNamespace(t)
	ethdevtest.Run(t, ethdevtest.Harness{
		Queues: 4,
		Window: 512,
		Cable:  true,
		Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
			config.MTU = 9000
			testenv.Must(t, n.Do(func() (err error) {
				if a, err = tap.Open(rt, tap.Options{Interface: "tap"}, config); err == nil {
					b, err = afpacket.Open(rt, afpacket.Options{Interface: "tap"}, config)
				}
				return err
			}), n.WaitRunning("tap"))
			return a, b
		},
	})
}
