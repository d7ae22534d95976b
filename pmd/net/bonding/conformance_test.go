package bonding_test

import (
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/net/bonding"
	_ "github.com/gopmd/gopmd/pmd/net/memif"
)

func TestConformance(t *testing.T) {
	rings := func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (near, far []*ethdev.Port) {
		config.Depth = 256
		return cables(t, rt, 2, config)
	}
	// These copy, have no offloads, and can wake a sleeper.
	sockets := []string{testenv.SocketPath(t), testenv.SocketPath(t)}
	memifs := func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (near, far []*ethdev.Port) {
		open := func(device string) *ethdev.Port {
			port, err := ethdev.Open(rt, device, config)
			testenv.Must(t, err)
			t.Cleanup(func() { testenv.Must(t, port.Close()) })
			return port
		}
		for i, socket := range sockets {
			suffix := string(rune('0'+i)) + ",socket-abstract=no,socket=" + socket
			near, far = append(near, open("net_memif1"+suffix+",role=server")), append(far, open("net_memif2"+suffix))
		}
		for i := range near {
			testenv.Must(t, near[i].WaitLink(t.Context()))
			testenv.Must(t, far[i].WaitLink(t.Context()))
		}
		return near, far
	}
	for _, c := range []struct {
		name, active string
		mode         bonding.Mode
		links        func(testing.TB, *eal.Runtime, ethdev.Config) (near, far []*ethdev.Port)
		window       int
	}{
		{"ActiveBackup", "+-", bonding.ActiveBackup, rings, 0},
		{"Balance", "++", bonding.Balance, memifs, 0},
		{"LACP", "++", bonding.LACP, rings, 512}, // which drops what the program leaves for too long
	} {
		t.Run(c.name, func(t *testing.T) {
			ethdevtest.Run(t, ethdevtest.Harness{Queues: 4, Window: c.window, Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
				own := ethdev.Config{Isolated: config.Isolated} // an isolated member would pass nothing on
				config.Isolated = false
				near, far := c.links(t, rt, config)
				options := func(members []*ethdev.Port) bonding.Options {
					if c.mode == bonding.ActiveBackup { // with no switch between them, both must use the same cable
						return bonding.Options{Mode: c.mode, Members: members, Primary: members[0]}
					}
					return bonding.Options{Mode: c.mode, Members: members}
				}
				a, errA := bonding.Open(rt, options(near), own)
				b, errB := bonding.Open(rt, options(far), own)
				testenv.Must(t, errA, errB)
				awaitActive(t, rt, a, c.active)
				awaitActive(t, rt, b, c.active)
				return a, b
			}})
		})
	}
}
