// Package layers checks which package may import which. It reads every file,
// whatever its build constraints, so all architectures and tags are covered.
package layers

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

const module = "github.com/gopmd/gopmd/"

// tree holds each Go file, by its path in the module.
type tree map[string]file

type file struct {
	imports []string // those of the module's own packages start with "./"
	words   []string // identifiers, and strings with their quotes
}

func readTree(t *testing.T) tree {
	root, files := os.DirFS(testenv.ModuleRoot()), tree{}
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == "testdata" || name != "." && entry.Name()[0] == '.') {
			return fs.SkipDir
		}
		if err != nil || path.Ext(name) != ".go" {
			return err
		}
		source, err := fs.ReadFile(root, name)
		if err != nil {
			return err
		}
		syntax, err := parser.ParseFile(token.NewFileSet(), name, source, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		var f file
		for node := range ast.Preorder(syntax) {
			switch node := node.(type) {
			case *ast.ImportSpec:
				imported, _ := strconv.Unquote(node.Path.Value) // the parser has checked it
				f.imports = append(f.imports, strings.Replace(imported, module, "./", 1))
			case *ast.Ident:
				f.words = append(f.words, node.Name)
			case *ast.BasicLit:
				f.words = append(f.words, node.Value)
			}
		}
		files["./"+name] = f
		return nil
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("read %d files: %v", len(files), err)
	}
	return files
}

// imports returns what each package imports outside its tests.
func (files tree) imports() map[string][]string {
	packages := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if pkg := "./" + path.Dir(name); !strings.HasSuffix(name, "_test.go") {
			packages[pkg] = append(packages[pkg], files[name].imports...)
		}
	}
	return packages
}

// reach returns all that pkg imports, directly or through the module's other
// packages, each with a chain of imports that leads there.
func reach(packages map[string][]string, pkg string) map[string]string {
	chains := map[string]string{pkg: pkg}
	for queue := []string{pkg}; len(queue) > 0; queue = queue[1:] {
		for _, imported := range packages[queue[0]] {
			if chains[imported] == "" {
				chains[imported] = chains[queue[0]] + " > " + imported
				queue = append(queue, imported)
			}
		}
	}
	delete(chains, pkg)
	return chains
}

// within reports whether pkg is one of the folders, or below one.
func within(pkg string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(pkg+"/", folder+"/") })
}
