package null_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
)

func TestKeys(t *testing.T) {
	for _, c := range []struct {
		keys          string
		mtu           int
		packets, size int
		zeroed        bool // though the buffer last held 0xff
		tooLong       uint64
		refusal       string
	}{
		{keys: "", packets: 1, size: 64, zeroed: true},
		{keys: "no-clear=1", packets: 1, size: 64},
		{keys: "no-clear=1,copy=1", packets: 1, size: 64, zeroed: true},
		{keys: "size=2048,copy=1", packets: 1, size: 2048, zeroed: true},
		{keys: "no-rx=1"},
		{keys: "size=1523", mtu: 1500, tooLong: 1},
		{keys: "size=2049", refusal: "choose 1 to 2048"},
		{keys: "size=0", refusal: "from 1 to"},
		{keys: "copy=1,no-rx=1", refusal: "exclude each other"},
		{keys: "sise=1", refusal: "copy, no-clear, no-rx, size"},
	} {
		t.Run(c.keys, func(t *testing.T) {
			cache := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{}))
			cache.Free(pooltest.Packet(t, cache, bytes.Repeat([]byte{0xff}, 64)))
			rt, err := eal.Init(eal.Config{})
			if err != nil {
				t.Fatal(err)
			}
			defer rt.Close()
			port, err := ethdev.Open(rt, "net_null0,"+c.keys, ethdev.Config{Pool: cache.Pool(), MTU: c.mtu})
			if err != nil || c.refusal != "" {
				if err == nil || c.refusal == "" || !strings.Contains(err.Error(), c.refusal) {
					t.Fatalf("got %v, want %q", err, c.refusal)
				}
				return
			}
			rx, err := port.LeaseRx(0, cache)
			if err != nil {
				t.Fatal(err)
			}
			defer rx.Release()
			got := make([]mbuf.Buf, 1)
			got = got[:rx.Receive(got)]
			defer cache.Free(got...)
			if len(got) != c.packets || port.Stats().Drops[ethdev.RxTooLong] != c.tooLong {
				t.Fatalf("got %+v", port.Stats())
			}
			for _, b := range got {
				if b.Len() != c.size || (bytes.Count(b.Bytes(), []byte{0}) == c.size) != c.zeroed {
					t.Errorf("got %d bytes starting with %#x", b.Len(), b.Bytes()[0])
				}
			}
		})
	}
}
