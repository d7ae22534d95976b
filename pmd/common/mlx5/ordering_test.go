package mlx5

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// onlyUsers lists the declarations that may use each of these names.
var onlyUsers = map[string][]string{
	"OpCreateMkey":            {"encodeKey", "refuseKey", "destroyers"},
	"AccessRelaxedOrdering":   {"registerMR"},
	"MkcRelaxedOrderingWrite": {"SetOrdering"},
	"MkcRelaxedOrderingRead":  {"SetOrdering"},
	"MkcOrderReadAfterWrite":  {"SetOrdering"},
}

// bypasses lists the ways in which a file could give a key its own ordering.
func bypasses(t *testing.T, source []byte) (found []string) {
	file, err := parser.ParseFile(token.NewFileSet(), "", source, parser.SkipObjectResolution)
	testenv.Must(t, err)
	for _, decl := range file.Decls {
		var name string
		var uses, masks []string
		ast.Inspect(decl, func(n ast.Node) bool {
			switch n := n.(type) {
			case *ast.FuncDecl:
				name = n.Name.Name
			case *ast.ValueSpec:
				if name == "" {
					name = n.Names[0].Name
				}
			case *ast.Ident:
				uses = append(uses, n.Name)
			case *ast.CallExpr:
				if strings.HasSuffix(types.ExprString(n.Fun), ".Mask.Set") {
					masks = append(masks, types.ExprString(n.Args[0]))
				}
			}
			return true
		})
		for _, used := range uses {
			if users, limited := onlyUsers[used]; limited && !slices.Contains(users, name) {
				found = append(found, name+" uses "+used)
			}
		}
		if name == "encodeKey" && !slices.Contains(uses, "SetOrdering") {
			found = append(found, "encodeKey does not call SetOrdering")
		}
		// A UMR changes only those fields of a key that its mask selects.
		if (slices.Contains(uses, "WQEUMR") || slices.Contains(uses, "UMRSeg")) && !slices.Equal(masks, []string{"prm.UMRMaskLen"}) {
			found = append(found, name+" posts a UMR whose mask is not the length alone")
		}
	}
	return found
}

// The bits themselves are checked on the model, in tests/mlx5 and for each driver.
func TestNoDriverBypassesSetOrdering(t *testing.T) {
	root, read := os.DirFS(testenv.ModuleRoot()), 0
	for _, folder := range []string{"pmd", "rdma"} {
		testenv.Must(t, fs.WalkDir(root, folder, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
				return err
			}
			source, err := fs.ReadFile(root, name)
			if strings.Contains(string(source), `/mlx5/prm"`) {
				read++
				for _, fault := range bypasses(t, source) {
					t.Errorf("%s: %s", name, fault)
				}
			}
			return err
		}))
	}
	if read == 0 {
		t.Error("no file imports prm")
	}
}

func TestBypassesAreFound(t *testing.T) {
	for _, source := range []string{
		"func f() { prm.CreateMkeyIn.Command(prm.OpCreateMkey, 0) }",
		"func f() { prm.MkcRelaxedOrderingRead.Set(mkc, true) }",
		"func encodeKey() { prm.CreateMkeyIn.Command(prm.OpCreateMkey, 0) }",
		"func f() { umr.Mask.Set(prm.UMRMaskLen | 1<<25); post(prm.WQEUMR) }",
		"func f() { post(prm.WQEUMR) }",
	} {
		if found := bypasses(t, []byte("package p; "+source)); len(found) != 1 {
			t.Errorf("%s: found %q", source, found)
		}
	}
}
