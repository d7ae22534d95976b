package mlx5_test

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/pmd/common/mlx5/prm"
)

var dpdkHeader = flag.String("prm", "", "rewrite "+dpdkTable+" from this drivers/common/mlx5/mlx5_prm.h, in a tree of DPDK's source")

const (
	dpdkTable  = "testdata/dpdk_prm.tsv"
	regenerate = "go test ./tests/mlx5 -run TestLayoutsMatchDPDK -prm DPDK/drivers/common/mlx5/mlx5_prm.h"
)

// linuxDiffers are the declarations that follow Linux where DPDK says otherwise.
var linuxDiffers = map[string]bool{
	"mkc.log_page_size":                     true, // Linux has widened it into a reserved bit
	"virtio_emulation_cap":                  true, // DPDK's padding is a word short
	"create_qp_in":                          true, // DPDK counts the optional extension
	"query_qp_out":                          true, // and here Linux does
	"query_flow_counter_in.num_of_counters": true, // DPDK has widened it
}

// A layoutFact is something that prm says, in the table's words.
type layoutFact struct {
	name, value string
	onlyDPDK    bool // no other header vouches for it
	find        func(cHeader) (value string, found bool)
}

func placeFact(layout, field string, offset, width int, onlyDPDK bool) layoutFact {
	const format = "%#x %d"
	return layoutFact{strings.TrimSuffix(layout+"."+field, "."), fmt.Sprintf(format, offset, width), onlyDPDK, func(h cHeader) (string, bool) {
		offset, width, found := member(cmp.Or(h.structs["mlx5_ifc_"+layout+"_bits"], h.structs[layout]), field)
		return fmt.Sprintf(format, offset, width), found
	}}
}

// layoutFacts also returns the C that makes the compiler work out the constants.
func layoutFacts() (facts []layoutFact, source string) {
	for _, d := range prm.Declarations() {
		facts = append(facts, placeFact(d.Layout, d.Field, d.Offset, d.Width, d.Source == prm.DPDK))
	}
	for _, s := range prm.Segments() {
		for f := range s.Type.Fields() {
			if name := f.Tag.Get("dpdk"); name != "" {
				facts = append(facts, placeFact(s.C, name, int(f.Offset), int(f.Type.Size()), true))
			}
		}
	}
	for expression, value := range dpdkConstants {
		name := fmt.Sprint("fact", len(facts))
		source += fmt.Sprintf("enum { %s = %s };\n", name, expression)
		facts = append(facts, layoutFact{expression, fmt.Sprintf("%#x", value), true, func(h cHeader) (string, bool) {
			return fmt.Sprintf("%#x", uint32(h.constants[name])), true
		}})
	}
	return facts, source
}

// writeDPDKTable takes only names from prm. Every number is the C compiler's.
func writeDPDKTable(t *testing.T, header string) {
	facts, constants := layoutFacts()
	code := regexp.MustCompile(`(?ms)^#include[^\n]*|^static (?:__rte_always_)?inline.*?^}|^static_assert.*?;`)
	limits := regexp.MustCompile(`(?m)^#define MLX5_RXP_.*\n`).FindAllString(headerText(t, filepath.Join(header, "../../../regex/mlx5/mlx5_rxp.h")), -1)
	const prelude = "#define RTE_CACHE_LINE_SIZE 64\n#define MLX5_SEND_WQE_BB 64\n#define alignas _Alignas\n#define RTE_BIT32 BIT\n#define RTE_BIT64 BIT\n" +
		"struct mlx5_wqe_srq_next_seg { u8 bytes[16]; }; struct mlx5_wqe_data_seg { u8 bytes[16]; };\n"
	h := compileHeader(t, cPrelude+prelude+code.ReplaceAllString(headerText(t, header), "")+strings.Join(limits, "")+constants)
	rows := map[string]bool{}
	for _, f := range facts {
		if value, found := f.find(h); found {
			rows[f.name+"\t"+value+"\n"] = true
		}
	}
	title := "# DPDK's values for the names that prm uses: a constant, or an offset and a width.\n# Do not edit. Made by: " + regenerate + "\n"
	if err := os.WriteFile(dpdkTable, []byte(title+strings.Join(slices.Sorted(maps.Keys(rows)), "")), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestLayoutsMatchDPDK(t *testing.T) {
	if *dpdkHeader != "" {
		writeDPDKTable(t, *dpdkHeader)
	}
	table := map[string]string{}
	for line := range strings.Lines(headerText(t, dpdkTable)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "\t")
		table[name] = value
	}
	facts, _ := layoutFacts()
	for _, f := range facts {
		switch theirs, listed := table[f.name]; {
		case !listed && f.onlyDPDK:
			t.Errorf("%s lacks %s; run: %s", dpdkTable, f.name, regenerate)
		case listed && theirs != f.value && (f.onlyDPDK || !linuxDiffers[f.name]):
			t.Errorf("%s is %s here, and %s in DPDK", f.name, f.value, theirs)
		}
	}
}
