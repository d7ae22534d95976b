package nics

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/guest"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// plugPair cables two of QEMU's adapters together, at 00:06.0 and 00:08.0. That leaves room
// for igb's virtual functions.
func plugPair(config *guest.Config, first, second string) {
	for i, device := range []string{first, second} {
		config.Args = append(config.Args, "-netdev", fmt.Sprint("hubport,hubid=0,id=pair", i), "-device", fmt.Sprintf("%s,romfile=,netdev=pair%d,addr=%#x", device, i, 6+2*i))
	}
}

// checkSelfTest runs the self-test between a bound pair. Just the steps with those ids must fail.
func (m *machine) checkSelfTest(t *testing.T, failing ...string) {
	t.Helper()
	output := m.run(t, "gopmd selftest -a 00:06.0 -a 00:08.0 --loopback --json 2>/dev/null || true")
	var report struct {
		Devices []struct {
			Steps []struct{ ID, Name, Result, Reason string }
		}
	}
	testenv.Must(t, json.Unmarshal([]byte(output), &report))
	var passed []string
	for _, device := range report.Devices {
		for _, step := range device.Steps {
			if step.Result == "pass" {
				passed = append(passed, step.Name)
			}
			if (step.Result == "fail") != slices.Contains(failing, step.ID) && step.Result != "skipped" {
				t.Errorf("%+v", step)
			}
		}
	}
	for _, name := range []string{"rss", "frames", "chained", "checksum", "vlan", "segmentation", "jumbo"} {
		if !slices.Contains(passed, name) {
			t.Errorf("the self-test's step %q did not pass", name)
		}
	}
}
