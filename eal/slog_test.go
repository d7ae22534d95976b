package eal

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func TestSlogGetsLevelsAndFields(t *testing.T) {
	var out strings.Builder
	testenv.Must(t, MainWithSlog(slog.New(slog.NewTextHandler(&out, nil)), nil, func(_ context.Context, rt *Runtime, _ []string) error {
		log := rt.Logger("ethdev")
		log.Debug().Msg("below the handler's level")
		log.Warn().Str("port", "a b").Int("mtu", 9000).Bool("up", true).Ints("cpus", []int{1, 2}).Msg("changed")
		return nil
	}))
	_, got, _ := strings.Cut(out.String(), " ")
	if want := `level=WARN msg=changed component=ethdev port="a b" mtu=9000 up=true cpus=[1,2]` + "\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
