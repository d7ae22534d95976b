package cpu

import (
	"encoding/json"
	"math"
	"os"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

func TestHaswellBroadwellModels(t *testing.T) {
	var models []int
	for model := range 256 {
		if isHaswellBroadwell(Info{Arch: "amd64", Vendor: "GenuineIntel", Family: 6, Model: model}) {
			models = append(models, model)
		}
	}
	if want := []int{60, 61, 63, 69, 70, 71, 79, 86}; !slices.Equal(models, want) {
		t.Errorf("quirk applies to models %d, want %d", models, want)
	}
	for _, info := range []Info{
		{Arch: "386", Vendor: "GenuineIntel", Family: 6, Model: 0x3c},
		{Arch: "amd64", Vendor: "AuthenticAMD", Family: 6, Model: 0x3c},
		{Arch: "amd64", Vendor: "GenuineIntel", Family: 15, Model: 0x3c},
	} {
		if isHaswellBroadwell(info) {
			t.Errorf("quirk applies to %+v", info)
		}
	}
}

func TestDetectAgreesWithKernel(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("/proc/cpuinfo has these fields on x86 only")
	}
	text, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		t.Fatal(err)
	}
	field := func(name string) string {
		match := regexp.MustCompile(`(?m)^` + name + `\s*: (.*)$`).FindSubmatch(text)
		if match == nil {
			t.Fatalf("/proc/cpuinfo has no %q", name)
		}
		return string(match[1])
	}
	info := Detect()
	for name, got := range map[string]string{
		"vendor_id":    info.Vendor,
		"cpu family":   strconv.Itoa(info.Family),
		"model":        strconv.Itoa(info.Model),
		"clflush size": strconv.Itoa(info.CacheLine),
	} {
		if want := field(name); got != want {
			t.Errorf("%s is %s, the kernel says %s", name, got, want)
		}
	}
	flags := strings.Fields(field("flags"))
	for _, feature := range []string{"SSE2", "avx2", "bmi2", "avx512f", "xop"} {
		if want := slices.Contains(flags, strings.ToLower(feature)); info.Has(feature) != want {
			t.Errorf("Has(%q) is %v, the kernel says %v", feature, !want, want)
		}
	}
	if len(info.CPUs) < runtime.NumCPU() {
		t.Errorf("%d CPUs online, but this process may use %d", len(info.CPUs), runtime.NumCPU())
	}
}

func TestInfoIsAPlainValue(t *testing.T) {
	info := Detect()
	text, err := json.Marshal(info)
	if err != nil {
		t.Fatal(err)
	}
	var decoded Info
	if err := json.Unmarshal(text, &decoded); err != nil || !reflect.DeepEqual(decoded, info) {
		t.Errorf("%s decodes to %+v, %v", text, decoded, err)
	}
	if !strings.Contains(string(text), `"haswell_broadwell":`) || strings.Contains(string(text), "null") {
		t.Errorf("JSON lacks the quirk or has a null: %s", text)
	}
	clear(info.Features)
	clear(info.CPUs)
	if again := Detect(); !reflect.DeepEqual(again, decoded) {
		t.Errorf("changing one Info changed the next: %+v", again)
	}
}

func TestSetFlags(t *testing.T) {
	flags := struct {
		HasLSX, HasLASX, IsPOWER9, HasLAM_BH bool
		Width                                int
	}{true, false, true, true, 1}
	if got, want := setFlags(reflect.ValueOf(flags)), []string{"LSX", "POWER9", "LAM_BH"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTopology(t *testing.T) {
	sysfs := fstest.MapFS{}
	for name, text := range map[string]string{
		"online":                                "0,2,10\n",
		"cpu0/topology/core_id":                 "4\n",
		"cpu0/topology/physical_package_id":     "1\n",
		"cpu0/cache/index0/coherency_line_size": "128\n",
		"cpu0/node3":                            "",
		"cpu1/node1":                            "",
		"cpu2/topology/physical_package_id":     "-1\n",
		"cpu10/topology/core_id":                "0\n",
		"cpu10/node12":                          "",
	} {
		sysfs[name] = &fstest.MapFile{Data: []byte(text)}
	}
	want := []CPU{{ID: 0, Core: 4, Package: 1, Node: 3}, {ID: 2, Core: 2}, {ID: 10, Node: 12}}
	if got := topology(sysfs); !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := cacheLine(sysfs, 64); got != 128 {
		t.Errorf("cache line is %d, want the kernel's 128", got)
	}
	empty := fstest.MapFS{}
	if cpus, line := topology(empty), cacheLine(empty, 0); len(cpus) != 0 || line < 32 {
		t.Errorf("without sysfs: CPUs %v, cache line %d", cpus, line)
	}
	if NodeOf(-1) != 0 || NodeOf(maxID) != 0 {
		t.Error("an unknown CPU is not on node 0")
	}
}

func TestMeasureRate(t *testing.T) {
	for _, c := range []struct {
		start, want  uint64
		ticksPerNano int64
	}{
		{start: 0, ticksPerNano: 3, want: 3e9},
		{start: math.MaxUint64 - 1e7, ticksPerNano: 3, want: 3e9},
		{start: 7, ticksPerNano: 0, want: 0},
		{start: 1e12, ticksPerNano: -1, want: 0},
	} {
		var elapsed time.Duration
		reads := 0
		counter := func() uint64 {
			ticks := c.start + uint64(c.ticksPerNano*int64(elapsed))
			if reads++; reads%3 != 0 { // Most readings are preempted.
				elapsed += time.Duration(reads) * 100 * time.Microsecond
			}
			return ticks
		}
		now := func() time.Time { return time.Unix(0, int64(elapsed)) }
		if got := measureRate(counter, now, func(d time.Duration) { elapsed += 2 * d }); got != c.want {
			t.Errorf("%+v: measured %d Hz", c, got)
		}
	}
}

func TestCalibratedMeasuresOnlyOnRequest(t *testing.T) {
	epoch := time.Now()
	nanoseconds := func() uint64 { return uint64(time.Since(epoch)) }
	info := Detect()
	if hz := info.Calibrated(nanoseconds).CounterHz; info.CounterHz != 0 || hz < 0.9e9 || hz > 1.1e9 {
		t.Errorf("a nanosecond clock runs at %d Hz before calibration and %d Hz after", info.CounterHz, hz)
	}
	if hz := (Info{CounterHz: 42}).Calibrated(nanoseconds).CounterHz; hz != 42 {
		t.Errorf("a preset rate of 42 became %d", hz)
	}
}

func BenchmarkDetect(b *testing.B) {
	for b.Loop() {
		Detect()
	}
}
