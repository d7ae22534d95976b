package packet_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/mbuf"
	"github.com/gopmd/gopmd/packet"
)

func TestSwapAddressesOfABurst(t *testing.T) {
	cache := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{}))
	frame := make([]byte, 5000)
	for i := range frame {
		frame[i] = byte(i)
	}
	swapped := slices.Concat(frame[6:12], frame[:6], frame[12:])
	for _, c := range []struct {
		name    string
		lengths []int
		cloned  int
		want    int
	}{
		{"empty", nil, -1, 0},
		{"plain", []int{64, 16, 1500}, -1, 3},
		{"short and chained", []int{64, 14, 15, 5000, 64}, -1, 5},
		{"runt", []int{64, 13, 64}, -1, 1},
		{"shared", []int{64, 64, 64}, 2, 2},
		{"whole groups", slices.Repeat([]int{16, 64, 1500, 32}, 4), -1, 16},
		{"groups and a rest", slices.Repeat([]int{64}, 19), -1, 19},
		{"short in a group", slices.Repeat([]int{64, 64, 64, 64, 64, 64, 64, 64, 15}, 2), -1, 18},
		{"runt in a group", append(slices.Repeat([]int{64}, 15), 13), -1, 15},
		{"shared in a group", slices.Repeat([]int{64}, 24), 11, 11},
	} {
		var bufs []mbuf.Buf
		for _, n := range c.lengths {
			bufs = append(bufs, pooltest.Packet(t, cache, frame[:n]))
		}
		var clone mbuf.Buf
		if c.cloned >= 0 {
			clone, _ = cache.Clone(bufs[c.cloned])
		}
		if n := packet.SwapAddresses(bufs); n != c.want {
			t.Errorf("%s: swapped %d, want %d", c.name, n, c.want)
		}
		for i, b := range bufs {
			want := frame
			if i < c.want {
				want = swapped
			}
			if !bytes.Equal(pooltest.Bytes(b), want[:c.lengths[i]]) {
				t.Errorf("%s: packet %d starts % x", c.name, i, b.Bytes()[:13])
			}
		}
		cache.Free(append(bufs, clone)...)
	}
}
