package mbuf_test

import (
	"fmt"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
)

func TestBuffersDescribeThemselves(t *testing.T) {
	cache := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{Size: 8}))
	short, long := pooltest.Packet(t, cache, make([]byte, 60)), pooltest.Packet(t, cache, make([]byte, 3000))
	defer cache.Free(short, long)
	long.SetPort(2)
	long.SetChecksum(mbuf.ChecksumGood)
	if got, want := fmt.Sprint([]mbuf.Buf{short, long, {}}), "[60 bytes 3000 bytes in 2 segments from port 2, checksum good no buffer]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
