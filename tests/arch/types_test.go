package arch

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// imports finds checked packages under the names that one package uses for them.
type imports struct {
	checked map[string]*types.Package
	renamed map[string]string
}

func (i imports) Import(path string) (*types.Package, error) {
	if vendored, ok := i.renamed[path]; ok {
		path = vendored
	}
	return i.checked[path], nil
}

// System calls' types differ between architectures. Compiling everything for each takes a minute,
// so .ci/run does that for the others, and these get a type check of the module's own code.
func TestModuleTypeChecks(t *testing.T) {
	forEach(t, []string{"386", "ppc64le", "riscv64", "mips64le", fallback}, func(t *testing.T, goarch string) {
		checked, positions := map[string]*types.Package{"unsafe": types.Unsafe}, token.NewFileSet()
		list := json.NewDecoder(strings.NewReader(goTool(t, goarch, "list", "-deps", "-json=ImportPath,Dir,GoFiles,ImportMap,DepOnly", "./...")))
		for list.More() {
			var p struct {
				ImportPath, Dir string
				GoFiles         []string
				ImportMap       map[string]string
				DepOnly         bool
			}
			testenv.Must(t, list.Decode(&p))
			if checked[p.ImportPath] != nil {
				continue
			}
			var files []*ast.File
			for _, name := range p.GoFiles {
				file, err := parser.ParseFile(positions, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
				testenv.Must(t, err)
				files = append(files, file)
			}
			config := types.Config{Importer: imports{checked, p.ImportMap}, IgnoreFuncBodies: p.DepOnly, Sizes: types.SizesFor("gc", goarch)}
			result, err := config.Check(p.ImportPath, positions, files, nil)
			testenv.Must(t, err)
			checked[p.ImportPath] = result
		}
	})
}
