package selftest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopmd/gopmd/eal"
	_ "github.com/gopmd/gopmd/pmd/all"
	"github.com/gopmd/gopmd/regexdev"
	"github.com/gopmd/gopmd/sim"
	_ "github.com/gopmd/gopmd/sim/all"
	"github.com/gopmd/gopmd/sim/mlx5sim"
)

// The tests run one at a time, as the reopen step counts the process's descriptors.

const sample = "a needle in a haystack"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// options returns the configuration of a command line's EAL options.
func options(line string) Config {
	config, _, err := eal.ParseArgs(strings.Fields("--no-huge " + line))
	rules := []regexdev.Rule{{ID: 7, Pattern: "n[e]edle in a"}}
	return Config{EAL: must(config, err), Sample: sample, Rules: regexdev.RuleSet{Rules: rules, Compiled: must(mlx5sim.CompileRules(rules))}}
}

// onModels returns the configuration of a mock machine that has these devices.
func onModels(t *testing.T, models ...sim.Model) Config {
	h, config := sim.New(sim.Config{}), options("")
	t.Cleanup(func() {
		if err := h.Close(); err != nil {
			t.Error(err)
		}
	})
	config.EAL.Host, config.EAL.Devices = h, nil
	for _, model := range models {
		config.EAL.Devices = append(config.EAL.Devices, must(h.Attach(model, sim.Slot{})).Address())
	}
	return config
}

func run(t *testing.T, config Config) *Report {
	t.Helper()
	report, err := Run(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(report)
		}
	})
	return report
}

// expect requires the steps of a device with a result to be just those listed.
func expect(t *testing.T, d Device, result, ids string) {
	t.Helper()
	var got []string
	for _, s := range d.Steps {
		if s.Result == result {
			got = append(got, s.ID)
		}
	}
	if !slices.Equal(got, strings.Fields(ids)) {
		t.Errorf("%s: %v, want %s", result, got, cmp.Or(ids, "none"))
	}
}

func stepOf(t *testing.T, d Device, id string) Step {
	t.Helper()
	i := slices.IndexFunc(d.Steps, func(s Step) bool { return s.ID == id })
	if i < 0 {
		t.Fatalf("there is no step %s", id)
	}
	return d.Steps[i]
}

func TestSoundDevicesPass(t *testing.T) {
	for _, c := range []struct{ line, classes, skipped string }{
		{"--sim mlx5,loopback=1,profile=cx5", "eth rdma calc", "rdma.8"},
		{"--sim mlx5,loopback=1,profile=cx6dx", "eth crypto rdma vdpa", "crypto.4 crypto.5 rdma.8 vdpa.5"},
		{"--sim mlx5,loopback=1,profile=ro-only", "eth crypto regex rdma vdpa calc", "rdma.8 vdpa.5"},
		{"--sim mlx5,profile=bf3,wrapped_keys=1,class=crypto:regex", "crypto regex", "crypto.3"},
		{"--sim ena", "eth", "eth.6"},
		{"--sim virtio", "eth", ""},
		{"--sim virtio,offer_control=0,offer_offloads=0,packed_vq=1", "eth", "eth.6 eth.7 eth.8 loopback.9"},
		{"--sim gvnic", "eth", "eth.6"},
		{"--sim gvnic,format=dqo", "eth", "eth.6"},
		{"--sim ixgbe", "eth", ""},
		{"--sim ixgbe_vf", "eth", "eth.8 loopback.9"},
		{"--sim hns", "rdma", ""},
		{"--sim hns,chip=hip08", "rdma", "rdma.8"},
		{"--vdev net_ring0", "eth", "eth.8 loopback.9"},
		{"--vdev crypto_soft0", "crypto", ""},
		{"--vdev regex_soft0", "regex", ""},
	} {
		t.Run(c.line, func(t *testing.T) {
			config := options(c.line)
			config.Loopback = true
			report := run(t, config)
			d := report.Devices[0]
			expect(t, d, resultFail, "")
			if c.classes == "eth" {
				c.skipped += " loopback.11 loopback.12 loopback.13 loopback.15" // only a ConnectX has these
			}
			expect(t, d, resultSkipped, "device.1 "+c.skipped)
			if got := strings.Join(d.Classes, " "); got != c.classes || report.Err() != nil {
				t.Errorf("classes %s, error %v", got, report.Err())
			}
			if model := strings.HasPrefix(c.line, "--sim"); model != strings.Contains(report.String(), "A SOFTWARE MODEL") {
				t.Error("the report does not say rightly whether this is a model")
			}
		})
	}
}

func TestNothingIsSentUnasked(t *testing.T) {
	adapter := must(mlx5sim.New(mlx5sim.Config{Profile: "ro-only"}))
	config := onModels(t, adapter)
	if report := run(t, config); report.Err() != nil || len(adapter.Collect()) > 0 {
		t.Errorf("it sent frames, or failed: %v", report.Err())
	}
	ctx, cancel := context.WithCancel(t.Context())
	config.Loopback, config.Timeout, config.Progress = true, 4*time.Second, stopAt{"loopback.4", cancel}
	config.EAL.Devices[0] += ",class=eth"
	if got := stepOf(t, must(Run(ctx, config)).Devices[0], "loopback.3"); got.Result != resultFail || len(adapter.Collect()) == 0 {
		t.Errorf("with --loopback but no plug: %+v", got)
	}
}

// stopAt interrupts a run as a step starts.
type stopAt struct {
	id   string
	stop func()
}

func (s stopAt) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte(s.id)) {
		s.stop()
	}
	return len(line), nil
}

func TestCabledPorts(t *testing.T) {
	a, b := must(mlx5sim.New(mlx5sim.Config{})), must(mlx5sim.New(mlx5sim.Config{}))
	config := onModels(t, a, b)
	a.Join(b)
	config.Loopback = true
	for i := range config.EAL.Devices {
		config.EAL.Devices[i] += ",class=eth,vlan_strip=1"
	}
	for _, d := range run(t, config).Devices {
		expect(t, d, resultFail, "")
		expect(t, d, resultSkipped, "device.1 eth.4")
	}
}

// noisyModel has its DMA reads go wrong wherever they meet one of some runs of bytes.
type noisyModel struct {
	*mlx5sim.Model
	runs [][]byte
}

type noisyBus struct {
	sim.Bus
	runs [][]byte
}

func (m noisyModel) Connect(bus sim.Bus) { m.Model.Connect(noisyBus{bus, m.runs}) }

func (b noisyBus) Window(iova uint64, n int, access sim.Access) []byte {
	window := b.Bus.Window(iova, n, access)
	if slices.ContainsFunc(b.runs, func(run []byte) bool { return bytes.Contains(window, run) }) {
		return nil
	}
	return window
}

func (b noisyBus) Read(iova uint64, p []byte) error {
	err := b.Bus.Read(iova, p)
	for _, run := range b.runs {
		if i := bytes.Index(p, run); i >= 0 {
			p[i] ^= 0x40
		}
	}
	return err
}

func TestWrongDataFailsEachClass(t *testing.T) {
	runs := [][]byte{[]byte("needle in a hay"), binary.NativeEndian.AppendUint64(nil, word)}
	for _, seed := range []int{2, 256, 512, 1025} {
		runs = append(runs, pattern(seed, 8))
	}
	config := onModels(t, noisyModel{must(mlx5sim.New(mlx5sim.Config{Profile: "ro-only", Loopback: true})), runs})
	config.Loopback = true
	report := run(t, config)
	expect(t, report.Devices[0], resultFail, `loopback.3 loopback.4 loopback.5 loopback.6 loopback.7 loopback.8 loopback.9 loopback.10
		loopback.11 loopback.12 loopback.13 loopback.14 crypto.3 crypto.4 crypto.5 regex.3 regex.4 rdma.3 rdma.4 rdma.5 rdma.6 rdma.7 calc.3 calc.4`)
	if report.Result != resultFail || report.Err() == nil {
		t.Errorf("result %s", report.Result)
	}
}

func TestNothingToTest(t *testing.T) {
	if report := run(t, options("--sim mlx5,profile=cx5,class=regex")); report.Result != resultUntested || report.Err() == nil {
		t.Errorf("result %s", report.Result)
	}
	config := onModels(t)
	config.EAL.Devices = []string{"f51a:00:09.0"}
	expect(t, run(t, config).Devices[0], resultFail, "device.2")
}

func TestMistakes(t *testing.T) {
	for line, want := range map[string]string{
		"--no-pci":                 "name a device",
		"--vdev net_nothing0":      "no such driver",
		"--sim virtio,colour=red":  "colour",
		"--sim mlx5,class=toaster": "toaster",
		"--vdev net_ring0 --vdev net_ring1 --vdev net_ring2": "fewer devices",
	} {
		config := options(line)
		config.Loopback = true
		if _, err := Run(t.Context(), config); !errors.Is(err, eal.ErrUsage) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", line, err)
		}
	}
}
