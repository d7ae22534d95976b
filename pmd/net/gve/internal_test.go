package gve

import (
	"slices"
	"testing"
	"time"

	"github.com/gopmd/gopmd/internal/testing/pooltest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/mbuf"
)

// describing returns a description of a device with rings of 1024 and an MTU of 1460.
func describing(options ...fields) []byte {
	all := slices.Concat(options...)
	page := fields{}.u64(1 << 20).u16(0).u16(1024).u16(1024).u16(4).u16(1460).u16(32).u16(128).u16(1024).
		u16(0).u32(0).u16(len(options)).u16(descriptorLen + len(all)).u16(0).u32(0)
	return slices.Concat(page, all, make([]byte, pageSize))[:pageSize]
}

func TestDescriptionsThatTheModelNeverGives(t *testing.T) {
	option := func(id, required int, body fields) fields {
		return append(fields{}.u16(id).u16(len(body)).u32(required), body...)
	}
	jumbo, dqo := option(optionJumbo, 0, fields{}.u32(0).u16(8896).u16(0)), fields{}.u32(featureRingSizes).u32(0)
	for name, c := range map[string]struct {
		page           []byte
		format         uint8
		rxRing, txRing int
	}{
		"no options":                  {describing(), formatGQI, 1024, 1024},
		"DQO with a required feature": {describing(option(optionDQORDA, 1, dqo)), formatGQI, 1024, 1024},
		"no least sizes, nor jumbo":   {describing(jumbo, option(optionDQORDA, 0, dqo), option(optionRingSizes, 0, fields{}.u32(0).u16(2048).u16(2048))), formatDQO, 512, 256},
	} {
		if d, err := parseDescription(c.page, 64); err != nil || d.format != c.format || d.mtu != 1460 || d.rxRing != c.rxRing || d.txRing != c.txRing {
			t.Errorf("%s: %+v, %v", name, d, err)
		}
	}
	_, err := parseDescription(describing(option(optionDQOQPL, 0, dqo)), 64)
	testenv.WantError(t, err, "DQO-QPL")
	_, err = parseDescription(describing(jumbo[:10]), 64)
	testenv.WantError(t, err, "past the end")
}

func TestMissedPacketIsKeptUntilItIsResentOrOverdue(t *testing.T) {
	s := &dqoSender{inFlight: make([]mbuf.Buf, 3), missedAt: make([]time.Time, 3)}
	cache := pooltest.Cache(t, pooltest.New(t, mbuf.PoolConfig{Size: 16}))
	cache.AllocBulk(s.inFlight)
	s.complete(cache, dqoMissed, 0)
	s.complete(cache, dqoSent, 1|dqoMissedTag)
	s.complete(cache, dqoSent, 0)   // is out of turn
	s.complete(cache, dqoResent, 2) // and so is this
	if s.sweep(cache, time.Now()); len(s.freeTags) != 0 {
		t.Fatalf("tags %v were freed early", s.freeTags)
	}
	s.complete(cache, dqoResent, 1)
	s.sweep(cache, time.Now().Add(2*missTimeout))
	s.complete(cache, dqoSent, 2)
	if !slices.Equal(s.freeTags, []uint16{1, 0, 2}) || s.missed != 0 {
		t.Errorf("freed tags %v, with %d missed", s.freeTags, s.missed)
	}
}
