package tool

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gopmd/gopmd/internal/tool/selftest"
)

func TestSelftestReportsInJSON(t *testing.T) {
	p := start(t, "selftest --no-huge --sim mlx5,profile=bf3,loopback=1,mac=02:11:22:33:44:55 --loopback --json").expect(0)
	var r selftest.Report
	if err := json.Unmarshal([]byte(p.Stdout()), &r); err != nil {
		t.Fatal(err)
	}
	d := r.Devices[0]
	if r.Format != 1 || r.Version == "" || r.Machine.Kernel == "" || r.Result != "pass" || r.Passed < 30 ||
		d.Kind != "model" || d.ID != "15b3:a2dc" || d.Firmware == "" || d.Path != "vfio" || d.Capabilities.Regex == nil || strings.Contains(p.Stdout(), "02:11:22") {
		t.Errorf("report %s", p.Stdout())
	}
}

func TestSelftestExitStatus(t *testing.T) {
	rules := filepath.Join(t.TempDir(), "rules")
	if err := os.WriteFile(rules, []byte("1,/needle/\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		line   string
		status int
		want   string
	}{
		{"--sim hns", 0, "gopmd/issues\n"},
		{"--vdev regex_soft0 --regex-text needles --regex-rules " + rules, 0, "1 matches"},
		{"--vdev regex_soft0 --regex-text hay --regex-rules " + rules, 1, "Result: fail"},
		{"--sim mlx5,profile=bf3,class=regex --regex-rules " + rules, 1, "Result: fail"},
		{"--vdev regex_soft0", 1, "nothing could be tested"},
		{"--no-pci", 2, "name a device"},
		{"--sim hns --timeout 0", 2, "some time"},
		{"--sim hns --regex-text hay", 2, "--regex-rules"},
		{"--sim hns --regex-rules " + rules + ".missing", 2, "no such file"},
		{"--sim virtio,colour=red", 2, "colour"},
	} {
		if p := start(t, "selftest --no-huge "+c.line).expect(c.status); !strings.Contains(p.Output(), c.want) {
			t.Errorf("%s: %q is not in:\n%s", c.line, c.want, p.Output())
		}
	}
}

func TestSelftestReportsAfterASignal(t *testing.T) {
	p := start(t, "selftest --no-huge --sim virtio,loopback=0 --loopback") // its frames are awaited in vain
	p.Await("loopback.3")
	if text := p.signal(syscall.SIGINT).expect(1).Stdout(); !strings.Contains(text, "Result: interrupted") || !strings.HasSuffix(text, "/issues\n") {
		t.Errorf("printed:\n%s", text)
	}
}
