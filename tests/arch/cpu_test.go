package arch

import (
	"encoding/json"
	"testing"

	"github.com/gopmd/gopmd/eal/cpu"
)

const cpuinfoProgram = "./tests/arch/testdata/cpuinfo"

func decodeCPUInfo(t *testing.T, text []byte) (info cpu.Info) {
	t.Helper()
	if err := json.Unmarshal(text, &info); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return info
}

func TestHaswellBroadwellQuirk(t *testing.T) {
	const intel, amd = "GenuineIntel", "AuthenticAMD"
	emulator, program := qemu(t, "amd64"), build(t, "amd64", cpuinfoProgram)
	for _, c := range []struct {
		qemuCPU, vendor string
		family, model   int
		quirk           bool
	}{
		{"Haswell", intel, 6, 0x3c, true},
		{"Broadwell", intel, 6, 0x3d, true},
		{"Broadwell,model=79", intel, 6, 0x4f, true},
		{"IvyBridge", intel, 6, 0x3a, false},
		{"Skylake-Client", intel, 6, 0x5e, false},
		{"Skylake-Server", intel, 6, 0x55, false},
		{"EPYC", amd, 0x17, 1, false},
		{"EPYC,family=6,model=60", amd, 6, 0x3c, false},
	} {
		t.Run(c.qemuCPU, func(t *testing.T) {
			got := decodeCPUInfo(t, output(t, emulator, "-cpu", c.qemuCPU, program))
			if got.Vendor != c.vendor || got.Family != c.family || got.Model != c.model || got.HaswellBroadwell != c.quirk {
				t.Errorf("got %+v, want %+v", got, c)
			}
		})
	}
}

func TestDetectOnEveryArchitecture(t *testing.T) {
	// A feature that each emulated processor has, where qemu reports any that x/sys/cpu reads.
	feature := map[string]string{"amd64": "sse2", "386": "sse2", "arm64": "asimd", "arm": "vfp", "ppc64le": "power8", "s390x": "zarch"}
	forEach(t, all, func(t *testing.T, goarch string) {
		got := decodeCPUInfo(t, buildAndRun(t, goarch, cpuinfoProgram))
		if got.Arch != goarch || got.CacheLine < 32 || len(got.CPUs) == 0 || got.CounterHz < 1e6 || got.CounterHz > 1e11 {
			t.Errorf("implausible description: %+v", got)
		}
		if want, known := feature[goarch]; known && !got.Has(want) {
			t.Errorf("features %q lack %s", got.Features, want)
		}
		if got.HaswellBroadwell && goarch != "amd64" {
			t.Error("the Haswell quirk is set")
		}
	})
}
