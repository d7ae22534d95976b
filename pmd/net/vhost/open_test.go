package vhost_test

import (
	"strings"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/ethdev/ethdevtest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	_ "github.com/gopmd/gopmd/pmd/net/virtio"
)

func TestKeys(t *testing.T) {
	rt, pool := newRuntime(t)
	iface := ",iface=" + testenv.SocketPath(t)
	for keys, want := range map[string]string{
		iface + ",queues=4,client=1,tso=1,linear-buffer=1,ext-buffer=1,legacy-ol-flags=1,iommu-support=0,postcopy-support=0": "",

		iface + ",queues=0200,client=2": "", // 128, as DPDK reads it

		"":                                    "add iface=PATH",
		iface + ",queues=1":                   "allows fewer",
		iface + ",queues=129":                 "128",
		iface + ",iommu-support=1":            "IOMMU is not supported",
		iface + ",postcopy-support=1":         "migration is not supported",
		iface + ",path=x":                     "iface",
		iface + "/missing/s":                  "no such file",
		iface + strings.Repeat("long", 100/4): "bytes long",
	} {
		port, err := ethdev.Open(rt, "net_vhost0"+keys, ethdev.Config{Pool: pool, Queues: 2})
		if err == nil {
			testenv.Must(t, port.Close())
		}
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got error %v, want %q", keys, err, want)
		}
	}
}

func TestConformance(t *testing.T) {
	for name, keys := range map[string][2]string{
		"Split":  {"", ""},
		"Packed": {",client=1,tso=1", ",server=1,packed_vq=1"},
	} {
		t.Run(name, func(t *testing.T) {
			path := testenv.SocketPath(t)
			ethdevtest.Run(t, ethdevtest.Harness{Queues: 2, Open: func(t testing.TB, rt *eal.Runtime, config ethdev.Config) (a, b *ethdev.Port) {
				a, err := ethdev.Open(rt, "net_vhost0,iface="+path+keys[0], config)
				testenv.Must(t, err)
				b, err = ethdev.Open(rt, "net_virtio_user0,path="+path+keys[1], config)
				testenv.Must(t, err)
				return a, b
			}})
		})
	}
}
