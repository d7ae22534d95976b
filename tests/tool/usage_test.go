package tool

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

func TestWrongUsage(t *testing.T) {
	const null = "fwd --no-huge --vdev net_null0 "
	const flowgen = null + "--forward-mode=flowgen "
	for line, message := range map[string]string{
		"":                                       "name a command",
		"forward":                                "unknown command",
		"--nope":                                 "unknown flag",
		"fwd":                                    "--vdev net_null0",
		"fwd --vdev":                             "needs an argument",
		"fwd --no-huge --vdev net_nope0":         "net_null",
		"fwd --no-huge --vdev net_null0,x=1":     "known keys",
		"fwd --no-huge --vdev net_null0,size":    "whole number",
		"fwd --burst 4 -- --json":                "not an EAL option",
		"fwd -l 60000 --vdev net_null0":          "60000",
		null + "extra":                           "unexpected argument",
		null + "--nope":                          "unknown flag",
		null + "-- --vdev net_null1":             "--vdev is an EAL option",
		null + "-- --in-memory":                  "--in-memory is an EAL option",
		null + "-- -l0":                          "-l is an EAL option",
		null + "-- -a 03:00.0":                   "is an EAL option",
		null + "-- --cmdline-file=missing":       "no such file",
		null + "--forward-mode=5tswap":           "macswap",
		null + "--forward-mode=":                 "give a value",
		null + "--port-topology=star":            "chained",
		null + "--idle=spin":                     "sleep",
		null + "--burst=513":                     "to 512",
		null + "--portmask=0":                    "hexadecimal mask",
		null + "--portmask=2":                    "numbered 0 to 0",
		null + "--portlist=0,1":                  "numbered 0 to 0",
		null + "--portlist=0,,0":                 "as in 0,2-3",
		null + "--nb-ports=2":                    "1 to 1",
		null + "--rate=1k":                       "flowgen or txonly",
		null + "--latency":                       "--forward-mode=flowgen",
		null + "--forward-mode=txonly --latency": "--forward-mode=flowgen",
		flowgen + "--rate=0":                     "packets a second",
		flowgen + "--rate=-1k":                   "packets a second",
		flowgen + "--rate=NaN":                   "packets a second",
		flowgen + "--rate=11G":                   "to 10G",
		flowgen + "--rate=10Mbps":                "packets a second",
		flowgen + "--rate=1km":                   "packets a second",
		flowgen + "--latency --txpkts=57":        "58 bytes",
		flowgen + "--latency --idle=sleep":       "leave out --idle=sleep",
		flowgen + "--latency-warmup=1":           "needs --latency",
		flowgen + "--latency --latency-warmup=1 --duration=1": "--duration longer",
		null + "--rxq=-1":                       "0 to 1024",
		null + "--rxd=40000":                    "to 32768",
		null + "--duration=-1":                  "give seconds",
		null + "--duration=NaN":                 "give seconds",
		null + "--duration=soon":                "give seconds",
		null + "--txpkts=41":                    "42",
		null + "--txpkts=64,":                   "whole number",
		null + "--txpkts=60000,60000":           "65535",
		null + "--tx-ip=192.0.2.1":              "two IPv4",
		null + "--tx-ip=::1,::2":                "two IPv4",
		null + "--eth-peer=0,nope":              "02:00:00:00:00:01",
		null + "--mbuf-size=100":                "256",
		null + "--eth-peer=1,02:00:00:00:00:01": "0 to 0",
		null + "--forward-mode=txonly --txpkts=2000 --max-pkt-len=1518": "MTU of 1500",
		"demo --duration=x":     "give seconds",
		"demo --vdev net_null0": "its own ports",
		"info extra":            "unexpected argument",
	} {
		p := start(t, line).expect(2)
		if !strings.Contains(p.Stderr(), message) || p.Stdout() != "" {
			t.Errorf("%q: want %q on standard error alone; got %q and %q", line, message, p.Stdout(), p.Stderr())
		}
	}
}

func TestErrorsHoldNoSecretOrEscape(t *testing.T) {
	const device = "net_null0,secret=hunter2"
	for _, line := range []string{
		device, "--vdev " + device, "fwd " + device, "fwd --vdev net_null0, secret=hunter2", "fwd --vdev net_null0,secret= hunter2",
		"fwd -- --vdev=" + device, "fwd -- -z" + device, "fwd ---vdev=" + device, "fwd --burst " + device, "fwd -l " + device,
		"fwd --vdev net_null0 --idle " + device, "top " + device, "doctor " + device, "demo " + device, "info " + device,
		"--\x1b[2J", "\x1b[2J", "fwd --\x1b[2J", "top --\x1b[2J", "top -\x1b", "version --\u009b2J", "doctor --\u202e",
		"fwd --no-huge --vdev net_pcap0,rx_pcap=\x1b[2J",
	} {
		p := start(t, line)
		if p.Wait() == 0 || strings.Contains(p.Output(), "hunter2") || strings.ContainsAny(p.Output(), "\x1b\u009b\u202e") {
			t.Errorf("%q printed %q", line, p.Output())
		}
	}
}

func TestFailureIsNotWrongUsage(t *testing.T) {
	p := fwd(t, "", "net_pcap0,rx_pcap=missing.pcap").expect(1)
	if !strings.Contains(p.Stderr(), "missing.pcap") {
		t.Errorf("the error does not name the file: %s", p.Stderr())
	}
}

func TestHelpAndManualHaveEveryOption(t *testing.T) {
	manual, err := os.ReadFile(filepath.Join(testenv.ModuleRoot(), "docs", "tool.md"))
	if err != nil {
		t.Fatal(err)
	}
	commands := start(t, "--help").expect(0).Stdout()
	for _, command := range []string{"fwd", "demo", "info"} {
		help := start(t, command+" --help").expect(0).Stdout()
		if !strings.Contains(commands, command) || !strings.Contains(help, "--json") || !strings.Contains(help, "--vdev") {
			t.Errorf("%s: incomplete help:\n%s%s", command, commands, help)
		}
		for _, line := range []string{"help " + command, command + " -l 0 -- -h"} {
			if got := start(t, line).expect(0).Stdout(); got != help {
				t.Errorf("%q prints other help:\n%s", line, got)
			}
		}
		for _, option := range regexp.MustCompile(`--[a-z-]+`).FindAllString(help, -1) {
			if !strings.Contains(string(manual), option) {
				t.Errorf("docs/tool.md lacks %s of %s", option, command)
			}
		}
	}
}

func TestPastedTestpmdLine(t *testing.T) {
	r := start(t, `fwd -n 4 --in-memory --no-pci --no-huge --no-telemetry --file-prefix=a -m 256 --vdev net_null0 --vdev=net_null1,size=128 --
		-a --nb-cores=1 --rxq=2 --txq 2 --rxd=1024 --txd=1024 --burst=64 --mbcache=512 --total-num-mbufs=16384 --mbuf-size=2176 --no-numa
		--max-pkt-len=9018 --forward-mode=MAC --eth-peer=0,02:00:00:00:00:07 --port-topology=paired --duration=0.05 --json`).expect(0).report()
	a, b := r.Ports[0], r.Ports[1]
	if r.Seconds < 0.05 || a.Name != "net_null0" || a.RxPackets == 0 || a.RxPackets != b.TxPackets || a.TxBytes != 128*b.RxPackets {
		t.Errorf("report %+v", r)
	}
}

func TestPortMask(t *testing.T) {
	r := start(t, `fwd --no-huge --vdev net_null0 --vdev net_null1 --vdev net_null2,size=128 --
		--portmask=0x5 --rxq=2 --txq=2 --rss-udp --disable-rss --enable-rx-cksum --duration=0.05 --json`).expect(0).report()
	if len(r.Ports) != 2 || r.Ports[1].Name != "net_null2" || r.Ports[0].TxPackets == 0 || r.Ports[0].TxBytes != 128*r.Ports[1].RxPackets {
		t.Errorf("ports 0 and 2 did not pair off: %+v", r)
	}
}

func TestPortListAndCount(t *testing.T) {
	for options, want := range map[string]string{
		"--portlist=2,0-1": "201", "--portlist=2,0,1 --nb-ports=2": "20", "--nb-ports=1": "0", "--portlist=+2,0-2,": "201", "--portmask=+0X6": "12",
		"--nb-ports=1 --portmask=6": "1", "--portlist=0 --portmask=6": "12", "--portmask=6 --portlist=0": "0",
	} {
		got := ""
		for _, p := range fwd(t, options+" --duration=1ms", "net_null0", "net_null1", "net_null2").expect(0).report().Ports {
			got += strings.TrimPrefix(p.Name, "net_null")
		}
		if got != want {
			t.Errorf("%s: ports %s, want %s", options, got, want)
		}
	}
}

func TestInfo(t *testing.T) {
	var info struct {
		CPU struct {
			Arch  string
			Quirk *bool `json:"haswell_broadwell"`
		}
		Hugepages []struct{ Total int }
		Drivers   []string
	}
	text := start(t, "info --json").expect(0).Stdout()
	err := json.Unmarshal([]byte(text), &info)
	if err != nil || info.CPU.Arch != runtime.GOARCH || info.CPU.Quirk == nil || info.Hugepages == nil || !slices.Contains(info.Drivers, "net_memif") {
		t.Errorf("%v in %s", err, text)
	}
	text = start(t, "info").expect(0).Stdout()
	for _, want := range []string{runtime.GOARCH, "Hugepages", "net_null"} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
}
