package afpacket_test

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
	"github.com/gopmd/gopmd/internal/testing/netlab"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/net/afpacket"
)

func TestConformance(t *testing.T) {
	n := netlab.SilentPair(t, netlab.VethOptions{MTU: 9000})
	ethdevtest.Run(t, ethdevtest.Harness{
		Queues: 4,
		Window: 512,
		Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
			testenv.Must(t, n.Do(func() (err error) {
				if a, err = afpacket.Open(rt, afpacket.Options{Interface: "a"}, config); err == nil {
					// Slots that leave part of each block unused, and the other way out.
					b, err = afpacket.Open(rt, afpacket.Options{Interface: "b", FrameSize: 2400, BlockSize: 1 << 16, QdiscBypass: true}, config)
				}
				return err
			}))
			return a, b
		},
	})
}
