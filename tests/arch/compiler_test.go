package arch

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

type instruction struct {
	offset       int
	op, operands string
}

var (
	listingFunction    = regexp.MustCompile(`^(?:\S*/)?[^.]+\.(\S+) STEXT`)
	listingInstruction = regexp.MustCompile(`^\t0x\w+ (\d+) \(.*?\)\t(\S+)\t?(.*)`)
)

// listing returns the compiler's assembly for each function of a package, without pseudo-instructions.
func listing(t *testing.T, goarch, pkg string) map[string][]instruction {
	t.Helper()
	functions := make(map[string][]instruction)
	var name string
	for line := range strings.Lines(goTool(t, goarch, "build", "-gcflags=-S", "-o", t.TempDir()+"/out", pkg)) {
		if m := listingFunction.FindStringSubmatch(line); m != nil {
			name = m[1]
		} else if m := listingInstruction.FindStringSubmatch(line); m != nil && !slices.Contains([]string{"TEXT", "PCDATA", "FUNCDATA"}, m[2]) {
			offset, _ := strconv.Atoi(m[1])
			functions[name] = append(functions[name], instruction{offset, m[2], m[3]})
		}
	}
	return functions
}

var fieldOperand = regexp.MustCompile(`(\d*)\(AX\)`)

// accesses describes, in order, what an amd64 function does to the probe's shared struct. Calls and
// locked instructions appear too, since these barriers are meant to cost neither.
func accesses(code []instruction) (described []string, offsets []int) {
	fields := map[string]string{"": "slot", "4": "index", "8": "head", "10": "tail", "16": "count"}
	for _, in := range code {
		field := fieldOperand.FindStringSubmatch(in.operands)
		var text string
		switch {
		case in.op == "CALL" || in.op == "LOCK":
			text = in.op
		case field == nil || in.op == "TESTB": // TESTB is a nil check.
			continue
		case strings.HasPrefix(in.op, "CMP") || strings.HasPrefix(in.operands, field[0]):
			text = "read " + fields[field[1]]
		default:
			text = in.op + " " + strings.Replace(in.operands, ", "+field[0], " "+fields[field[1]], 1)
		}
		described, offsets = append(described, text), append(offsets, in.offset)
	}
	return described, offsets
}

// On amd64 release stores and some fences are plain Go, and hold only while the compiler treats
// barrier.compilerBarrier as opaque.
func TestCompilerKeepsInlinedAccesses(t *testing.T) {
	functions := listing(t, "amd64", probeProgram)
	for name, want := range map[string]string{
		"plainOverwrite":  "MOVL $2 index",
		"plainAdjacent":   "MOVQ CX slot",
		"plainReread":     "",
		"overwrite16":     "MOVW $1 tail; MOVW $2 tail; MOVW $3 tail",
		"overwrite32":     "MOVL $1 index; MOVL $2 index; MOVL $3 index",
		"overwrite64":     "MOVQ $1 count; MOVQ $2 count; MOVQ $3 count",
		"adjacent16":      "MOVW $1 head; MOVW $2 tail",
		"adjacent32":      "MOVL $1 slot; MOVL $2 index",
		"storeFence":      "MOVL $1 slot; MOVL $2 index",
		"deviceFence":     "MOVL $1 slot; MOVL $2 index",
		"loadFence":       "read tail; read tail",
		"reread16":        "read tail; read tail",
		"acquireThenRead": "read slot; read tail; read slot",
		"readThenRelease": "read slot; MOVL $2 index",
		"spin16":          "read tail",
		"publishForever":  "MOVL $2 index",
	} {
		if got, _ := accesses(functions[name]); strings.Join(got, "; ") != want || functions[name] == nil {
			t.Errorf("%s does %q, want %q\n%v", name, got, want, functions[name])
		}
	}
	for _, name := range []string{"spin16", "publishForever"} {
		_, offsets := accesses(functions[name])
		loopsOverAccess := func(in instruction) bool {
			target, err := strconv.Atoi(in.operands)
			return in.op[0] == 'J' && err == nil && len(offsets) > 0 && target <= offsets[0] && offsets[0] < in.offset
		}
		if !slices.ContainsFunc(functions[name], loopsOverAccess) {
			t.Errorf("%s: the access left the loop\n%v", name, functions[name])
		}
	}
}

// checkRouting shows that each exported function reaches the assembly whose code was checked.
func checkRouting(t *testing.T, goarch string, want machineCode) {
	routes := make(map[string]string)
	for _, r := range want.routines() {
		routes[r.exported] = r.symbol
	}
	if want.acquire16 == "" && goarch != "amd64" {
		routes["LoadAcquire16"], routes["StoreRelease16"] = "full", "full"
	}
	functions := listing(t, goarch, "./barrier")
	for exported, target := range routes {
		if !calls(functions[exported], target) {
			t.Errorf("%s does not call %s", exported, target)
		}
	}
}

func calls(code []instruction, target string) bool {
	return slices.ContainsFunc(code, func(in instruction) bool {
		return strings.HasSuffix(in.operands, barrierPackage+target+"(SB)")
	})
}
