package cli

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/eal"
	"github.com/gopmd/gopmd/ethdev"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/crypto/softcrypto"
	"github.com/gopmd/gopmd/pmd/net/null"
	"github.com/gopmd/gopmd/telemetry"
)

func TestTopShowsAProgramsCountersAndDevices(t *testing.T) {
	testenv.RuntimeDirectory(t)
	rt := porttest.RuntimeWith(t, eal.Config{})
	_, serveErr := telemetry.Serve(rt, telemetry.Config{})
	_, portErr := null.Open(rt, null.Options{}, ethdev.Config{})
	_, cryptoErr := softcrypto.Open(rt, softcrypto.Options{}, cryptodev.Config{})
	p, err := dialPeer(t.Context(), "", 0)
	testenv.Must(t, serveErr, portErr, cryptoErr, err)
	for i := range 1000 { // several replies' worth
		rt.DropReason(fmt.Sprint("unused", i))
	}
	blocked, opened := rt.DropReason("blocked\x1b[2J"), rt.Counter("opened")

	h := new(history)
	for second, want := range []string{
		`(?s)No drops.*opened +- +0\n`,
		`(?s)DROPS.*\nprogram +blocked\\x1b\[2J +4.00 kpps +4000  █\n\n.*opened +7.00 /s +7  █.*crypto_soft0 +crypto +0.00 op/s +0 +0`,
	} {
		now, err := p.read()
		testenv.Must(t, err)
		now.at = time.Unix(int64(second), 0)
		h.add(now)
		if frame := strings.Join(h.render(100), "\n"); !regexp.MustCompile(want).MatchString(frame) || strings.Contains(frame, "No drops") != (second == 0) {
			t.Errorf("frame %d does not match %q:\n%s", second, want, frame)
		}
		blocked.Add(nil, 4000)
		opened.Add(nil, 7)
	}
}
