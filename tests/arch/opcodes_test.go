package arch

import (
	"bytes"
	"debug/elf"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const (
	probeProgram   = "./tests/arch/testdata/probe"
	barrierPackage = "github.com/gopmd/gopmd/barrier."
)

// A routine is an assembly function, and the instructions that it must hold back to back.
type routine struct {
	exported, symbol string
	code             []string
	whole            bool // nothing else may be in it
}

func (m machineCode) routines() []routine {
	var routines []routine
	fence := func(exported, symbol, code string) {
		if code != "" {
			routines = append(routines, routine{exported, symbol, []string{code, m.ret}, true})
		}
	}
	holds := func(exported, symbol string, code ...string) {
		if code[0] != "" {
			routines = append(routines, routine{exported, symbol, code, false})
		}
	}
	fence("Full", "full", m.full)
	fence("Load", "load", m.load)
	fence("Store", "store", m.store)
	fence("ToDevice", "toDevice", m.toDevice)
	fence("FromDevice", "fromDevice", m.fromDevice)
	fence("WCStart", "wcFence", m.wcFence)
	fence("WCFlush", "wcFence", m.wcFence)
	fence("Pause", "pause", m.pause)
	holds("Cycles", "cycles", m.cycles)
	holds("Prefetch", "prefetch", m.prefetch, m.ret)
	holds("PrefetchWrite", "prefetchWrite", m.prefetchWrite, m.ret)
	holds("LoadAcquire16", "loadAcquire16", m.acquire16)
	holds("StoreRelease16", "storeRelease16", m.release16, m.ret)
	for i, write := range m.writes {
		bits := strconv.Itoa(8 << i)
		holds("Region.Read"+bits, "read"+bits, m.reads[i], m.fromDevice)
		holds("Region.Write"+bits, "write"+bits, m.toDevice+" "+write, m.ret)
		if i >= 2 {
			holds("Region.Doorbell"+bits, "doorbell"+bits, m.wcFence, write, m.wcFence, m.ret)
		}
		if i == 3 {
			holds("Region.WriteRelaxed64", "writeRelaxed64", write, m.ret)
		}
	}
	return routines
}

// assemble lays instructions out as they are in memory.
func (m machineCode) assemble(t *testing.T, instructions ...string) (code []byte) {
	for text := range strings.FieldsSeq(strings.Join(instructions, " ")) {
		raw, err := hex.DecodeString(text)
		if err != nil {
			t.Fatal(err)
		}
		if m.littleEndianWords {
			slices.Reverse(raw)
		}
		code = append(code, raw...)
	}
	return code
}

// linkedCode returns the machine code of each function of package barrier in a linked program. An
// assembly function hides the wrapper that shares its name.
func linkedCode(t *testing.T, goarch string) map[string][]byte {
	file, err := elf.Open(build(t, goarch, probeProgram))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	symbols, err := file.Symbols()
	if err != nil {
		t.Fatal(err)
	}
	text := file.Section(".text")
	functions := make(map[string][]byte)
	for _, symbol := range symbols {
		name, ours := strings.CutPrefix(symbol.Name, barrierPackage)
		name, isAssembly := strings.CutSuffix(name, ".abi0")
		if ours && elf.ST_TYPE(symbol.Info) == elf.STT_FUNC && (isAssembly || functions[name] == nil) {
			functions[name] = make([]byte, symbol.Size)
			if _, err := text.ReadAt(functions[name], int64(symbol.Value-text.Addr)); err != nil {
				t.Fatal(err)
			}
		}
	}
	return functions
}

// An x86 host runs code that lacks a barrier without complaint, so the instructions are compared.
func TestMachineCode(t *testing.T) {
	forEach(t, supported, func(t *testing.T, goarch string) {
		want, functions := expectedCode[goarch], linkedCode(t, goarch)
		for _, r := range want.routines() {
			got, code := functions[r.symbol], want.assemble(t, r.code...)
			at := bytes.Index(got, code)
			// On x86 a prefix byte turns a 32-bit move into a 16- or 64-bit one.
			resized := at > 0 && !want.littleEndianWords && (got[at-1] == 0x66 || got[at-1] == 0x48)
			if at < 0 || at > 0 && r.whole || resized {
				t.Errorf("%s is %x, want %x", r.symbol, got, code)
			}
		}
		checkRouting(t, goarch, want)
	})
}

func TestFallbackIsAFullFence(t *testing.T) {
	forEach(t, []string{fallback}, func(t *testing.T, goarch string) {
		sync := []byte{0x7c, 0x00, 0x04, 0xac}
		if got := linkedCode(t, goarch)["full"]; !bytes.Contains(got, sync) {
			t.Errorf("full is %x, want a sync (%x) in it", got, sync)
		}
		functions := listing(t, goarch, "./barrier")
		for _, name := range []string{"Full", "Load", "Store", "LoadAcquire16", "StoreRelease16"} {
			if !calls(functions[name], "full") {
				t.Errorf("%s does not call full", name)
			}
		}
	})
}
