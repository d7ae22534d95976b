package all_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/net/ringnet"
)

func TestLeavingPeerIsLoggedOnce(t *testing.T) {
	for name, devices := range map[string][2]string{
		"memif server": {"net_memif0,role=server,socket=", "net_memif1,socket="},
		"memif client": {"net_memif0,socket=", "net_memif1,role=server,socket="},
		"vhost":        {"net_vhost0,iface=", "net_virtio_user0,path="},
		"virtio-user":  {"net_virtio_user0,server=1,path=", "net_vhost0,client=1,iface="},
		"ring":         {},
	} {
		t.Run(name, func(t *testing.T) {
			file, err := os.Create(filepath.Join(t.TempDir(), "log"))
			testenv.Must(t, err)
			t.Cleanup(func() { file.Close() })
			rt := porttest.RuntimeWith(t, eal.Config{Logger: new(zerolog.New(file))})
			pool, err := mbuf.NewPool(rt.Memory(), mbuf.PoolConfig{Size: 64})
			testenv.Must(t, err)
			var ports [2]*ethdev.Port
			logged := func(message string) (lines int) {
				log, err := os.ReadFile(file.Name())
				testenv.Must(t, err)
				for line := range strings.Lines(string(log)) {
					if strings.Contains(line, ports[0].Name()) && strings.Contains(line, message) {
						lines++
					}
				}
				return lines
			}
			if name == "ring" {
				ports[0], ports[1], err = ringnet.OpenPair(rt, ringnet.Options{}, ringnet.Options{}, ethdev.Config{Pool: pool})
				testenv.Must(t, err)
			} else {
				socket := testenv.SocketPath(t)
				for i, device := range devices {
					ports[i], err = ethdev.Open(rt, device+socket, ethdev.Config{Pool: pool})
					testenv.Must(t, err)
				}
				testenv.Eventually(t, "the link is logged as up", func() bool { return logged("link up") > 0 })
			}
			before := logged("link down")
			testenv.Must(t, ports[1].Close())
			testenv.Eventually(t, "the link is logged as down", func() bool { return logged("link down") > before })
			if n := logged("link up"); n > 1 {
				t.Errorf("the link is logged as up %d times", n)
			}
		})
	}
}
