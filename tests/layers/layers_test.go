package layers

import (
	"path"
	"slices"
	"strings"
	"testing"
)

// rows orders the folders: each may use its own row and those before it. A
// package is in the row of the longest folder that holds it.
//
// The packages of ./internal have no row. What they import counts against
// whoever imports them.
var rows = [][]string{
	{"./eal/cpu"},
	{"./barrier"},
	{"./hugepage"},
	{"./ring"},
	{"./mbuf"},
	{"./packet", "./table"},
	{"./eal"},
	{"./ethdev", "./cryptodev", "./regexdev", "./rdma"},
	{"./telemetry"},
	{"./pmd/kit", "./pmd/common", "./pmd/internal"},
	{"./pmd"},
	{"./sim"},
	{"./cmd", "./examples"},
	{"./tests"},
}

func rowOf(pkg string) (row int, found bool) {
	longest := 0
	for i, folders := range rows {
		for _, folder := range folders {
			if within(pkg, folder) && len(folder) > longest {
				row, longest = i, len(folder)
			}
		}
	}
	return row, longest > 0
}

// libraries says which packages may bring in a library, beside the programs,
// the tests and ./pmd/all.
var libraries = map[string][]string{
	"github.com/cilium/ebpf":           {"./pmd/net/afxdp"},
	"github.com/vishvananda":           {"./pmd/internal/netif", "./pmd/common/mlx5/netdev", "./pmd/hns", "./pmd/net/mlx5net", "./pmd/vdpa/mlx5vdpa", "./pmd/net/afpacket", "./pmd/net/afxdp", "./pmd/net/tap"},
	"github.com/gopacket/gopacket":     {"./pmd/net/pcap", "./telemetry"},
	"github.com/prometheus":            {"./telemetry/metrics"},
	"github.com/klauspost/reedsolomon": {"./rdma/calc", "./sim"},
	"github.com/klauspost/compress":    {"./pmd/net/pcap"},
	"github.com/pierrec/lz4":           {"./pmd/net/pcap"},
	"golang.org/x/crypto":              {"./cryptodev", "./pmd/crypto", "./sim"},
	"github.com/spf13/cobra":           nil,
	"pgregory.net/rapid":               nil,
	"github.com/anishathalye":          nil,
}

// faults returns the rules that a tree breaks.
func faults(files tree) (found []string) {
	for name, imports := range files {
		base := strings.TrimSuffix(strings.TrimSuffix(path.Base(name), ".go"), "_test")
		for _, imported := range imports {
			switch {
			case imported == "C":
				found = append(found, name+" uses cgo")
			case imported == "unsafe" && !slices.Contains(strings.Split(base, "_"), "unsafe"):
				found = append(found, name+" imports unsafe: move that code to unsafe.go or a *_unsafe.go")
			case within(name, "./examples") && !strings.HasSuffix(name, "_test.go") && strings.Contains(imported+"/", "/internal/"):
				found = append(found, name+" imports "+imported+", which users cannot")
			}
		}
	}
	packages := files.imports()
	for pkg := range packages {
		if !within(pkg, "./internal") {
			found = append(found, dependencyFaults(pkg, reach(packages, pkg))...)
		}
	}
	return found
}

func dependencyFaults(pkg string, chains map[string]string) (found []string) {
	row, placed := rowOf(pkg)
	if !placed {
		return []string{pkg + " is in no row: add its folder to the table"}
	}
	for imported, chain := range chains {
		if other, _ := rowOf(imported); other > row {
			found = append(found, chain+" points down the table")
		}
		for library, users := range libraries {
			if within(imported, library) && !within(pkg, users...) && !within(pkg, "./cmd", "./examples", "./tests", "./pmd/all") {
				found = append(found, chain+" links a library that is meant for other packages")
			}
		}
	}
	return found
}

func TestModuleKeepsTheRules(t *testing.T) {
	for _, fault := range slices.Sorted(slices.Values(faults(readTree(t)))) {
		t.Error(fault)
	}
}

func TestEachRuleCanFail(t *testing.T) {
	for want, files := range map[string]tree{
		"./ring > ./mbuf points down":                {"./ring/a.go": {"./mbuf"}},
		"./eal/cpu > ./barrier points down":          {"./eal/cpu/a.go": {"./barrier"}},
		"./pmd/common/a > ./pmd/net/a points down":   {"./pmd/common/a/a.go": {"./pmd/net/a"}},
		"./pmd/hns > ./internal/a > ./sim/b points":  {"./pmd/hns/a.go": {"./internal/a"}, "./internal/a/a.go": {"./sim/b"}},
		"./ringer is in no row":                      {"./ringer/a.go": {"fmt"}},
		"./ring/a.go imports unsafe":                 {"./ring/a.go": {"unsafe"}},
		"./ring/a_test.go uses cgo":                  {"./ring/a_test.go": {"C"}},
		"which users cannot":                         {"./examples/a/main.go": {"./internal/a"}},
		"github.com/cilium/ebpf/asm links a library": {"./pmd/net/memif/a.go": {"./internal/a"}, "./internal/a/a.go": {"github.com/cilium/ebpf/asm"}},
	} {
		if got := faults(files); len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
