package arch

import (
	"encoding/json"
	"testing"

	"github.com/gopmd/gopmd/eal/cpu"
	"github.com/gopmd/gopmd/internal/tool/forward"
)

const toolProgram = "./cmd/gopmd"

func TestDemoForwards(t *testing.T) {
	forEach(t, []string{"loong64", "arm64", "s390x"}, func(t *testing.T, goarch string) {
		text := buildAndRun(t, goarch, toolProgram, "demo", "--duration=1", "--json")
		var report forward.Report
		if err := json.Unmarshal(text, &report); err != nil || len(report.Ports) != 2 {
			t.Fatalf("%v in %s", err, text)
		}
		for _, p := range report.Ports {
			if p.RxPackets == 0 || p.RxBytes != forward.DefaultFrameLen*p.RxPackets || p.RxErrors != 0 {
				t.Errorf("counters %+v", p)
			}
		}
	})
}

func TestInfoReportsTheQuirk(t *testing.T) {
	emulator, program := qemu(t, "amd64"), build(t, "amd64", toolProgram)
	for qemuCPU, want := range map[string]bool{"Haswell": true, "Skylake-Server": false} {
		text := output(t, emulator, "-cpu", qemuCPU, program, "info", "--json")
		var info struct{ CPU cpu.Info }
		if err := json.Unmarshal(text, &info); err != nil || info.CPU.HaswellBroadwell != want {
			t.Errorf("%s: %v in %s", qemuCPU, err, text)
		}
	}
}
