package layers

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// layers is the table of docs/architecture.md. A package is in the layer of the
// longest folder that holds it, and may import that layer and those before it.
var layers = [][]string{
	0:        {"./barrier", "./eal/cpu", "./eal/host", "./eal/pci", "./internal/abi", "./internal/sys"},
	1:        {"./hugepage", "./ring", "./mbuf"},
	2:        {"./packet", "./table", "./flow", "./acl", "./meter", "./reassembly", "./timer", "./internal/proto"},
	3:        {"./eal", "./internal/workers"},
	4:        {"./ethdev", "./cryptodev", "./regexdev", "./rdma", "./pmd/vdpa", "./internal/device"},
	5:        {"./telemetry", "./ip", "./gen", "./internal/monitor"},
	commons:  {"./pmd/kit", "./pmd/common", "./pmd/internal", "./pmd/crypto/internal"},
	drivers:  {"./pmd", "./pmd/vdpa/mlx5vdpa", "./rdma/calc"},
	8:        {"./sim", "./internal/sim"},
	programs: {"./cmd", "./examples", "./internal/tool"},
	10:       {"./tests", "./internal/testing", "./ethdev/ethdevtest", "./cryptodev/cryptodevtest", "./regexdev/regexdevtest", "./rdma/rdmatest"},
}

const commons, drivers, programs = 6, 7, 9

func layerOf(pkg string) (layer int, found bool) {
	longest := 0
	for i, folders := range layers {
		for _, folder := range folders {
			if within(pkg, folder) && len(folder) > longest {
				layer, longest = i, len(folder)
			}
		}
	}
	return layer, longest > 0
}

// driverOf returns the driver that a package of that layer is, or is private to.
func driverOf(pkg string) string {
	driver, _, _ := strings.Cut(pkg, "/internal/")
	return driver
}

var (
	vendorName = regexp.MustCompile(`(?i:mlx|mellanox|nvidia|connectx|bluefield|hisilicon|memif)|\bhns|\brxe|HNS|Hns|RXE\b|Rxe`)
	driverName = regexp.MustCompile(`^"(net|crypto|regex|rdma|vdpa)_[a-z]`)
)

// namesDriver reports whether an identifier or a string is that of a driver or a
// vendor. A sentence, such as an error's example, is not.
func namesDriver(word string) bool {
	return !strings.Contains(word, " ") && (vendorName.MatchString(word) || driverName.MatchString(word))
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
	"gvisor.dev/gvisor":                {"./ip/sockets"},
	"github.com/spf13/cobra":           nil,
	"pgregory.net/rapid":               nil,
	"github.com/anishathalye":          nil,
}

// faults returns the rules that a tree breaks.
func faults(files tree) (found []string) {
	for name, file := range files {
		// Other people's structs keep their owners' names.
		if layer, _ := layerOf(name); layer < commons && !within(name, "./internal/abi") && !strings.HasSuffix(name, "_test.go") {
			if i := slices.IndexFunc(file.words, namesDriver); i >= 0 {
				found = append(found, name+" names a driver or a vendor: "+file.words[i])
			}
		}
		base := strings.TrimSuffix(strings.TrimSuffix(path.Base(name), ".go"), "_test")
		for _, imported := range file.imports {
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
		found = append(found, dependencyFaults(pkg, reach(packages, pkg))...)
	}
	return found
}

func dependencyFaults(pkg string, chains map[string]string) (found []string) {
	layer, placed := layerOf(pkg)
	if !placed {
		return []string{pkg + " is in no layer: add its folder to the table"}
	}
	for imported, chain := range chains {
		switch other, _ := layerOf(imported); {
		case other > layer:
			found = append(found, chain+" reaches a higher layer")
		case other == drivers && layer == drivers && driverOf(pkg) != driverOf(imported) && pkg != "./pmd/all":
			found = append(found, chain+" reaches another driver")
		}
		for library, users := range libraries {
			if within(imported, library) && !within(pkg, users...) && layer < programs && pkg != "./pmd/all" {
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
	importing := func(imports ...string) file { return file{imports: imports} }
	for want, files := range map[string]tree{
		"./mbuf > ./packet reaches a higher":               {"./mbuf/a.go": importing("./packet")},
		"./internal/sys/a > ./eal reaches a higher":        {"./internal/sys/a/a.go": importing("./eal")},
		"./pmd/kit > ./pmd/net/a reaches a higher":         {"./pmd/kit/a.go": importing("./pmd/net/a")},
		"./pmd/net/a > ./pmd/net/b reaches another driver": {"./pmd/net/a/a.go": importing("./pmd/net/a/internal/wire", "./pmd/net/b")},
		"./internal/a is in no layer":                      {"./internal/a/a.go": importing("fmt")},
		"./ringer is in no layer":                          {"./ringer/a.go": importing("fmt")},
		"names a driver or a vendor: isMLX5":               {"./eal/a.go": {words: []string{`"as in net_memif0"`, "isMLX5"}}},
		`names a driver or a vendor: "net_tap"`:            {"./ethdev/a.go": {words: []string{`"net_"`, `"net_tap"`}}},
		"./ring/a.go imports unsafe":                       {"./ring/a.go": importing("unsafe")},
		"./ring/a_test.go uses cgo":                        {"./ring/a_test.go": importing("C")},
		"which users cannot":                               {"./examples/a/main.go": importing("./internal/sys/a")},
		"github.com/cilium/ebpf/asm links a library":       {"./pmd/net/memif/a.go": importing("github.com/cilium/ebpf/asm")},
	} {
		if got := faults(files); len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
