package mlx5_test

import (
	"debug/dwarf"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// cHeader is what the C compiler made of somebody else's header, read back from
// its debugging information. The mlx5_ifc structs spend a byte on each bit.
type cHeader struct {
	structs   map[string]*dwarf.StructType
	constants map[string]int64
}

const cPrelude = `#include <stdint.h>
#include <stdbool.h>
#include <limits.h>
#include <linux/types.h>
typedef uint8_t u8; typedef uint16_t u16; typedef uint32_t u32; typedef uint64_t u64;
typedef uint16_t rte_be16_t; typedef uint32_t rte_be32_t; typedef uint64_t rte_be64_t;
#define BIT(n) (1UL << (n))
#define BIT_ULL(n) (1ULL << (n))
#define ETH_ALEN 6
#define GENMASK(high, low) ((2UL << (high)) - (1UL << (low)))
#define DECLARE_FLEX_ARRAY(type, name) type name[0]
#define __packed __attribute__((packed))
#define __rte_packed_begin
#define __rte_packed_end __packed
#define __rte_aligned(n) __attribute__((aligned(n)))
#define __rte_cache_aligned
`

func compileHeader(t *testing.T, source string) cHeader {
	t.Helper()
	object := filepath.Join(t.TempDir(), "oracle.o")
	cc := exec.Command(testenv.Program(t, "gcc", "gcc"), "-w", "-g", "-fno-eliminate-unused-debug-types", "-xc", "-c", "-o", object, "-")
	cc.Stdin = strings.NewReader(source)
	if out, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("gcc: %v\n%.2000s", err, out)
	}
	file, err := elf.Open(object)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	data, err := file.DWARF()
	if err != nil {
		t.Fatal(err)
	}
	h := cHeader{map[string]*dwarf.StructType{}, map[string]int64{}}
	for reader := data.Reader(); ; {
		entry, err := reader.Next()
		if err != nil {
			t.Fatal(err)
		}
		if entry == nil {
			return h
		}
		name, _ := entry.Val(dwarf.AttrName).(string)
		switch entry.Tag {
		case dwarf.TagEnumerator:
			h.constants[name], _ = entry.Val(dwarf.AttrConstValue).(int64)
		case dwarf.TagStructType, dwarf.TagUnionType:
			typ, err := data.Type(entry.Offset)
			if err != nil {
				t.Fatal(err)
			}
			h.structs[name] = typ.(*dwarf.StructType)
		}
	}
}

func headerText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// linuxHeader compiles a kernel's layouts, without the rest of the kernel.
func linuxHeader(t *testing.T, series string) cHeader {
	t.Helper()
	cache := os.Getenv("GOPMD_GUEST_DIR")
	if cache == "" {
		cache, _ = os.UserCacheDir()
		cache = filepath.Join(cache, "gopmd", "guest")
	}
	dir := filepath.Join(cache, "headers-"+series)
	if _, err := os.Stat(dir); err != nil {
		testenv.Missing(t, "Linux "+series+"'s mlx5 headers are missing: run .ci/fetch-guest")
	}
	code := regexp.MustCompile(`(?ms)^#include[^\n]*|^static inline.*?^}`)
	source := cPrelude + "#define __LITTLE_ENDIAN 1234\n#define PAGE_SIZE 4096\nstruct ib_grh { u8 bytes[40]; };\n"
	for _, name := range []string{"mlx5_ifc_fpga.h", "mlx5_ifc.h", "mlx5_ifc_vdpa.h", "device.h"} {
		source += code.ReplaceAllString(headerText(t, filepath.Join(dir, name)), "")
	}
	return compileHeader(t, source)
}

func verbsHeader(t *testing.T) cHeader {
	t.Helper()
	if _, err := os.Stat("/usr/include/infiniband/mlx5dv.h"); err != nil {
		testenv.Missing(t, "mlx5dv.h is missing: install libibverbs-dev")
	}
	return compileHeader(t, "#include <infiniband/mlx5dv.h>\n")
}

// member finds a path such as "a.b" in a struct, looking inside unnamed members.
// An empty path is the struct itself.
func member(s *dwarf.StructType, path string) (offset, size int, found bool) {
	if s == nil {
		return 0, 0, false
	}
	if path == "" {
		return 0, int(s.Size()), true
	}
	name, rest, _ := strings.Cut(path, ".")
	for _, f := range s.Field {
		inner, _ := f.Type.(*dwarf.StructType)
		switch {
		case f.Name == name && rest == "":
			return int(f.ByteOffset), int(max(f.Type.Size(), 0)), true
		case f.Name == name:
			offset, size, found = member(inner, rest)
		case f.Name == "":
			offset, size, found = member(inner, path)
		}
		if found {
			return int(f.ByteOffset) + offset, size, true
		}
	}
	return 0, 0, false
}
