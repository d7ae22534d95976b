package ip

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/ip/esp"
	"github.com/gopmd/gopmd/ip/host"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/pmd/crypto/softcrypto"
)

func TestESPWithLinux(t *testing.T) {
	if !inTunnelGuest(t, "TestTunnelsWithLinux") {
		return
	}
	cases := []struct {
		name, own, peer string
		keyLen          int
		esn             bool
	}{
		{"ipv4-aes128", "192.0.2.1", "192.0.2.2", 20, false},
		{"ipv6-aes256-esn", "2001:db8::1", "2001:db8::2", 36, true},
	}
	l := newTunnelLab(t)
	var configs []esp.Config
	peer := "route add default via 192.0.2.1\nroute add default via 2001:db8::1\n"
	for i, c := range cases {
		n := i + 1
		config := esp.Config{
			Remote: netip.MustParseAddr(c.peer), ESN: c.esn, StateFile: filepath.Join(t.TempDir(), "state"),
			Out: esp.SA{SPI: uint32(0x100 + n), Key: pooltest.Noise(2*n, c.keyLen)}, In: esp.SA{SPI: uint32(0x200 + n), Key: pooltest.Noise(2*n+1, c.keyLen)},
		}
		configs = append(configs, config)
		flags := "af-unspec"
		if c.esn {
			flags += " esn"
		}
		inward, outward := fmt.Sprintf("src %s dst %s proto esp", c.own, c.peer), fmt.Sprintf("src %s dst %s proto esp", c.peer, c.own)
		for ends, sa := range map[string]esp.SA{inward: config.Out, outward: config.In} {
			peer += fmt.Sprintf("xfrm state add %s spi %d mode tunnel replay-window 128 flag %s aead rfc4106(gcm(aes)) 0x%x 128\n", ends, sa.SPI, flags, []byte(sa.Key))
		}
		for near, far := range map[string]string{"10.0.0.0/24": fmt.Sprintf("10.%d.0.1", n), "fd00::/64": fmt.Sprintf("fd00:%d::1", n)} {
			peer += strings.NewReplacer("NEAR", near, "FAR", far).Replace("address add FAR dev lo\n" +
				"xfrm policy add src NEAR dst FAR dir in tmpl " + inward + " mode tunnel\n" +
				"xfrm policy add src FAR dst NEAR dir out tmpl " + outward + " mode tunnel\n")
		}
	}
	l.configure(t, l.near, nearRoutes)
	l.configure(t, l.peer, peer)
	device, err := softcrypto.Open(l.rt, softcrypto.Options{}, cryptodev.Config{Queues: l.host.Workers()})
	testenv.Must(t, err)
	endpoint, err := esp.New(l.rt, l.host, device, configs...)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, endpoint.Close()) })
	l.run(t, func(w *host.Worker) {
		local, transit := w.Receive(outerLink)
		w.Cache().Free(transit...)
		w.Refuse(endpoint.Receive(w, local, func(_ *esp.Tunnel, inner []mbuf.Buf) { w.Forward(inner) }))
		local, transit = w.Receive(routedLink)
		w.Refuse(local)
		endpoint.Tunnel(int(l.current.Load())).Send(w, l.watch(transit))
		w.Cache().Free(w.Frames(bridgedLink)...)
	})
	for i, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			l.current.Store(int32(i))
			far4, far6 := fmt.Sprintf("10.%d.0.1", i+1), fmt.Sprintf("fd00:%d::1", i+1)
			l.check(t, "10.0.0.2", far4)
			l.check(t, "fd00::2", far6)
			testenv.Must(t, pingFrom(l.peer, far4, "10.0.0.1", 56), pingFrom(l.peer, far6, "fd00::1", 56)) // the endpoint itself
		})
	}
}
