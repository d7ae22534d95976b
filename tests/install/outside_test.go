package install

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/barrier"
	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// A driver in another module gets the tool and the suites with no edit to this one.
func TestOutsideDriver(t *testing.T) {
	testenv.Slow(t, "it compiles whole programs")
	if !barrier.HasDMA || !barrier.HasMMIO64 {
		t.Skip("the models cannot be driven on this architecture")
	}
	s, toynic := shell{dir: t.TempDir()}, "toynic"
	s.env = []string{"CGO_ENABLED=0", "GOWORK=" + filepath.Join(s.dir, "go.work")}
	testenv.Must(t, os.CopyFS(s.dir, os.DirFS("testdata/outside")), os.CopyFS(filepath.Join(s.dir, toynic), os.DirFS("testdata/toynic")))
	// The model goes into the program, for --sim.
	testenv.Must(t, os.Rename(filepath.Join(s.dir, toynic, "model_test.go"), filepath.Join(s.dir, toynic, "model.go")))
	// A workspace shares the checkout's compiled packages, and still hides internal ones.
	s.run(t, "go", "mod", "init", "example.com/outside")
	s.run(t, "go", "work", "init", ".", testenv.ModuleRoot())
	s.run(t, "go", "build", "-buildvcs=false", "-o", "gopmd", ".")
	tool := func(t *testing.T, line string) []byte {
		return []byte(s.run(t, append([]string{filepath.Join(s.dir, "gopmd")}, strings.Fields(line)...)...))
	}

	t.Run("selftest", func(t *testing.T) {
		type step struct{ ID, Result string }
		var report struct {
			Failed  int
			Devices []struct{ Steps []step }
		}
		out := tool(t, "selftest --no-huge --sim toy --loopback --json")
		testenv.Must(t, json.Unmarshal(out, &report))
		for _, id := range []string{"device.2", "eth.1", "eth.2", "loopback.3"} {
			if report.Failed != 0 || len(report.Devices) != 1 || !slices.Contains(report.Devices[0].Steps, step{id, "pass"}) {
				t.Fatalf("%s did not pass, or another step failed:\n%s", id, out)
			}
		}
	})

	t.Run("fwd", func(t *testing.T) {
		var result struct {
			Ports []struct {
				Received int `json:"rx_packets"`
			}
		}
		// Only forwarding makes the first burst come round more than once.
		for _, seconds := range []string{"0.2", "2", "20"} {
			testenv.Must(t, json.Unmarshal(tool(t, "fwd --no-huge --no-telemetry --sim toy -- --nb-cores=1 --tx-first --burst=32 --json --duration="+seconds), &result))
			if len(result.Ports) == 1 && result.Ports[0].Received > 32 {
				return
			}
		}
		t.Errorf("nothing was forwarded: %+v", result)
	})

	t.Run("suites", func(t *testing.T) {
		out := s.run(t, "go", "test", "-count=1", "-vet=off", "-v", ".")
		testenv.WantText(t, out, "--- PASS: TestCrypto/", "--- PASS: TestRegex/", "--- PASS: TestRDMA/")
	})
}
