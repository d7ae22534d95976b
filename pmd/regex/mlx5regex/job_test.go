package mlx5regex

import (
	"fmt"
	"testing"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/pmd/common/mlx5"
	"github.com/gopmd/gopmd/regexdev"
)

// The model never gives up, or lies. The bytes are laid out as in DPDK's mlx5_prm.h.
func TestDecode(t *testing.T) {
	for _, c := range []struct{ counts, tuple, want string }{
		{"\x01\x01\x00\x00", "\x00\x03\x01\x00\x81\x02\x03\x04", "ok false [{2164392708 256 3}]"},
		{"\x01\x02\x00\x00", "\x00\x01\x00\x00\x00\x00\x00\x09", "ok true [{9 0 1}]"},
		{"\x00\x00\x00\x20", "", "ok true []"},  // out of time
		{"\x00\x00\x60\x00", "", "ok false []"}, // partial matches
		{"\xff\x00\x00\x00", "", "ok true [{0 0 0} {0 0 0}]"},
		{"\x01\x01\x00\x00", "\x00\x04\x01\x00", "device error false []"},
	} {
		q, op := &queue{slots: make([]slot, 1), maxMatches: 2, EngineQueue: &mlx5.EngineQueue{Log: zerolog.Nop()}}, new(regexdev.Op)
		carve(q.slots, make([]byte, slotSize))
		s := &q.slots[0]
		s.length = 259
		copy(s.metadata[40:], c.counts)
		copy(s.output[:], c.tuple)
		status := q.decode(op, s)
		if got := fmt.Sprint(status, op.Overflow, op.Matches); got != c.want {
			t.Errorf("%q: got %s, want %s", c.counts, got, c.want)
		}
	}
}
