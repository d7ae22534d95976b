package eal

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/gopmd/gopmd/hugepage"
)

// split reads a command line in which "_" alone is an empty argument and "~" a space.
func split(line string) []string {
	args := strings.Fields(line)
	for i, arg := range args {
		if args[i] = strings.ReplaceAll(arg, "~", " "); arg == "_" {
			args[i] = ""
		}
	}
	return args
}

func cpus(ids ...int) Config { return Config{CPUs: ids} }

var goodLines = []struct {
	line string
	want Config
	rest string
}{
	{"", Config{}, ""},
	{"-l 1-3,5", cpus(1, 2, 3, 5), ""},
	{"-l1,0", cpus(0, 1), ""},
	{"-l 3-1", cpus(1, 2, 3), ""},
	{"-l=2", cpus(2), ""},
	{"-l ~1,~2-3~,", cpus(1, 2, 3), ""},
	{"-c 0X16", cpus(1, 2, 4), ""},
	{"-c f", cpus(0, 1, 2, 3), ""},
	{"-cf0 --", cpus(4, 5, 6, 7), ""},
	{"-c0x10000000000000001", cpus(0, 64), ""},
	{"-l 0-2 --main-lcore 2", cpus(2, 0, 1), ""},
	{"--lcores=0@1,1@1", cpus(1), ""},
	{"--lcores (0-2)@(4,6)", cpus(4, 6), ""},
	{"--lcores 1,2@(5-7),(3-5)@(0,2),(0,6),7-8", cpus(0, 1, 5, 2, 6, 7, 8), ""}, // from DPDK's guide
	{"-m 256 --no-huge", Config{Memory: hugepage.Config{Limit: 256 << 20, Policy: hugepage.Never}}, ""},
	{"--socket-mem=1024,~0 --huge-dir /mnt/huge --iova-mode=PA",
		Config{Memory: hugepage.Config{NodeLimits: []int64{1 << 30, 0}, Dir: "/mnt/huge", IOVA: hugepage.IOVAPhysical}}, ""},
	{"-a 0000:03:00.0,k=v -b 0000:04:00.0 --vdev net_null0", Config{Devices: []string{"0000:03:00.0,k=v", "net_null0"}, Block: []string{"0000:04:00.0"}}, ""},
	{"--log-level=8 --log-level lib.eal:ERROR --log-level=pmd.net.*,~Info", Config{LogLevels: []LogLevel{
		{"*", zerolog.DebugLevel}, {"eal", zerolog.ErrorLevel}, {"/pmd.net.*/", zerolog.InfoLevel}}}, ""},
	{"--log-level=0x7 --log-level 99 --log-level eal:d --log-level e", Config{LogLevels: []LogLevel{
		{"*", zerolog.InfoLevel}, {"*", zerolog.DebugLevel}, {"eal", zerolog.DebugLevel}, {"*", zerolog.FatalLevel}}}, ""},
	{"-l 8,9 --main-lcore 011", cpus(9, 8), ""},
	{"-l 8,10 --main-lcore 0xA", cpus(10, 8), ""},
	{"-m 2G --numa-mem 0100,0x1b,512M,1~GiB,2048kB", Config{Memory: hugepage.Config{Limit: 2 << 30,
		NodeLimits: []int64{100 << 20, 27 << 20, 512 << 20, 1 << 30, 2 << 20}}}, ""},
	{"--require-huge --spare-cpus 2", Config{SpareCPUs: 2, Memory: hugepage.Config{Policy: hugepage.Require}}, ""},
	{"--huge-page-size 1Gi --spare-cpus=0", Config{SpareCPUs: -1, Memory: hugepage.Config{Policy: hugepage.Require, PageSize: 1 << 30}}, ""},
	{"--socket-limit 0,64", Config{Memory: hugepage.Config{NodeCaps: []int64{0, 64 << 20}}}, ""},
	{"--vfio-vf-token=14D63F20-8445-11ea-8900-1f9ce7d5650d", Config{VFToken: "14d63f20-8445-11ea-8900-1f9ce7d5650d"}, ""},
	{"--vfio-vf-token 00000000-0000-0000-0000-000000000000", Config{}, ""},
	{"--vdev x,secret=YQ== file", Config{Devices: []string{"x,secret=YQ=="}}, "file"},
	{"-b 3:0.0,k=v", Config{Block: []string{"3:0.0,k=v"}}, ""},
	{"--lcores=0@1,1@1 --in-memory --no-pci --no-telemetry --file-prefix=a -m 256 --vdev net_memif0,role=client -- --stats-period=1 -a",
		Config{CPUs: []int{1}, NoPCI: true, NoTelemetry: true, FilePrefix: "a", Memory: hugepage.Config{Limit: 256 << 20}, Devices: []string{"net_memif0,role=client"}},
		"--stats-period=1 -a"},
	{"-l 0-1 -n 4 -r2 --proc-type=auto --huge-unlink --single-file-segments --legacy-mem -d librte_net_null.so --base-virtaddr=0x2000000 -- -i", cpus(0, 1), "-i"},
	{"--vfio-intr=msix --create-uio-dev --syslog=daemon -A --master-lcore=1 -l 0,1 --", cpus(1, 0), ""},
	{"--burst 8 -l 1 file -config x --json", cpus(1), "--burst 8 file -config x --json"},
	{"-- -l 1 -- x", Config{}, "-l 1 -- x"},
}

func TestParseArgs(t *testing.T) {
	for _, c := range goodLines {
		got, rest, err := ParseArgs(split(c.line))
		if err != nil || got.Logger == nil {
			t.Errorf("%s: error %v, logger %v", c.line, err, got.Logger)
			continue
		}
		if got.Logger = nil; !reflect.DeepEqual(got, c.want) || !slices.Equal(rest, split(c.rest)) {
			t.Errorf("%s:\n got %+v and %q\nwant %+v and %q", c.line, got, rest, c.want, c.rest)
		}
	}
}

var badLines = map[string]string{
	"-l":                                 "needs an argument",
	"-l _":                               "at least one CPU",
	"-l one":                             "one",
	"-l 0-9999999999":                    "9999999999",
	"-l 8192":                            "past the last possible CPU",
	"-l 0-8191,0-8191":                   "more than 8192",
	"-l 1@":                              "a number is missing",
	"-l (0,1":                            "(0,1",
	"--spare-cpus -1":                    "a number of CPUs",
	"--huge-page-size 2048":              "such as 2M",
	"--require-huge --no-huge":           "drop one",
	"-l 1 -c 2":                          "only one of",
	"-c 0":                               "at least one bit",
	"-c 0xg":                             "hexadecimal",
	"-c -1":                              "hexadecimal",
	"-c " + strings.Repeat("f", 3000):    "more than 8192",
	"-l 1 --main-lcore 0":                "add it to -l",
	"-m 9999999999T":                     "number of MiB",
	"--vfio-vf-token 14d6":               "UUID",
	"--log-level (,debug":                "log pattern",
	"--no-huge stray --":                 "word 2 ",
	"-m 1X":                              "number of MiB",
	"--socket-mem 1,,2":                  "number of MiB",
	"--iova-mode dc":                     "va or pa",
	"--file-prefix ../a":                 "plain file name",
	"--log-level loud":                   "unknown level",
	"--log-level [:debug":                "log pattern",
	"--proc-type=secondary":              "no secondary processes",
	"--vdev role=server":                 "must start with a name",
	"--vdev --no-pci":                    "needs a value",
	"--file-prefix --no-pci":             "needs a value",
	"--forward-mode=io -- --burst=8":     "go after --",
	"--vdev net_null0, size=64 -- --foo": "word 3 ",
}

func TestBadArgs(t *testing.T) {
	for line, want := range badLines {
		if _, _, err := ParseArgs(split(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %.200v, want %q", line, err, want)
		}
	}
}

func TestUsageListsOnlyWhatMatters(t *testing.T) {
	if usage := Usage(); !strings.Contains(usage, "-l, --lcores LIST") || strings.Contains(usage, "legacy-mem") {
		t.Error(usage)
	}
}

func FuzzParseArgs(f *testing.F) {
	for _, c := range goodLines {
		f.Add(c.line)
	}
	for line := range badLines {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		args := split(line)
		config, rest, err := ParseArgs(args)
		if !slices.Equal(args, split(line)) {
			t.Fatalf("the arguments became %q", args)
		}
		if err != nil {
			return
		}
		sorted := slices.Compact(slices.Sorted(slices.Values(config.CPUs)))
		if len(sorted) != len(config.CPUs) || len(sorted) > 0 && (sorted[0] < 0 || slices.Max(sorted) >= maxLcores) {
			t.Errorf("the CPUs are %v", config.CPUs)
		}
		if config.Memory.Limit < 0 || len(rest) > len(args) {
			t.Errorf("got %+v and %q", config, rest)
		}
	})
}

func TestHelpBeforeTheSeparatorIsThePrograms(t *testing.T) {
	if _, rest, err := ParseArgs([]string{"--no-huge", "--help", "--", "-p", "3"}); err != nil || !slices.Equal(rest, []string{"--help", "-p", "3"}) {
		t.Errorf("got %q and %v", rest, err)
	}
}
