package metrics

import (
	"testing"

	"github.com/gopmd/gopmd/cryptodev"
	"github.com/gopmd/gopmd/internal/testing/porttest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
	"github.com/gopmd/gopmd/pmd/crypto/softcrypto"
)

func TestProgramCountersAndAccelerators(t *testing.T) {
	rt := porttest.Runtime(t)
	s, serveErr := Serve(rt, Config{Address: "0"})
	_, err := softcrypto.Open(rt, softcrypto.Options{}, cryptodev.Config{})
	testenv.Must(t, serveErr, err)
	for i, name := range []string{"a\"} 1\nb", "\xff", `"\xff"`} {
		rt.DropReason(name).Add(nil, i+1)
	}
	rt.Counter("\xff").Add(nil, 9)
	values := scrape(t, s)
	for key, want := range map[string]float64{
		"gopmd_program_drops_total a\"} 1\nb":                     1,
		`gopmd_program_drops_total "\xff"`:                        2,
		`gopmd_program_drops_total "\"\\xff\""`:                   3,
		`gopmd_program_events_total "\xff"`:                       9,
		"gopmd_accelerator_total cryptodev dequeued crypto_soft0": 0,
	} {
		if got, found := values[key]; !found || got != want {
			t.Errorf("%q is %v (found: %t), want %v", key, got, found, want)
		}
	}
}
