package main

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// module is the code as it is now, compiled for linux/amd64 whatever the host.
type module struct {
	dir, path string
	public    []*types.Package
	exports   map[string]string // files of export data, by import path
	compiled  types.Importer
}

func loadModule(dir string) (*module, error) {
	m := &module{dir: dir, exports: map[string]string{}}
	m.compiled = importer.ForCompiler(token.NewFileSet(), "gc", m.openExport)
	name, err := m.list("-m")
	if err != nil {
		return nil, err
	}
	m.path = name[0]
	paths, err := m.list("-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...")
	if err != nil {
		return nil, err
	}
	paths = slices.DeleteFunc(paths, func(path string) bool { return !m.isPublic(path) })
	if len(paths) == 0 {
		return nil, fmt.Errorf("%s has no public package", m.path)
	}
	if err := m.compile(paths...); err != nil {
		return nil, err
	}
	for _, path := range paths {
		pkg, err := m.compiled.Import(path)
		if err != nil {
			return nil, err
		}
		m.public = append(m.public, pkg)
	}
	return m, nil
}

// folder returns a package's place in the module, if it has one.
func (m *module) folder(path string) (string, bool) { return strings.CutPrefix(path, m.path+"/") }

func (m *module) isPublic(path string) bool {
	folder, _ := m.folder(path)
	parts := strings.Split(folder, "/")
	forDrivers := strings.HasPrefix(folder+"/", "pmd/kit/") || strings.HasPrefix(folder, "pmd/common/") && forPrograms[folder] == nil
	return parts[0] != "tests" && !slices.Contains(parts, "internal") && !forDrivers
}

// forPrograms lists the names under pmd/common that are promised, with the types
// that they expose. The rest of it, like pmd/kit, is for drivers and may change.
var forPrograms = map[string][]string{"pmd/common/mlx5": {"Drives", "Query"}}

func (m *module) isPromised(obj types.Object) bool {
	folder, _ := m.folder(obj.Pkg().Path())
	return obj.Exported() && (forPrograms[folder] == nil || slices.Contains(forPrograms[folder], obj.Name()))
}

// list returns the lines that "go list" prints.
func (m *module) list(args ...string) ([]string, error) {
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = m.dir, &stderr
	cmd.Env = append(os.Environ(), "GOOS=linux", "GOARCH=amd64", "CGO_ENABLED=0", "GOWORK=off")
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w\n%s", err, &stderr)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n"), nil
}

func (m *module) compile(paths ...string) error {
	lines, err := m.list(append([]string{"-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)...)
	for _, line := range lines {
		path, file, _ := strings.Cut(line, " ")
		m.exports[path] = file
	}
	return err
}

func (m *module) openExport(path string) (io.ReadCloser, error) {
	if m.exports[path] == "" { // only the record still imports it
		if err := m.compile(path); err != nil {
			return nil, err
		}
	}
	return os.Open(m.exports[path])
}

// check type-checks a record, and returns its packages by import path.
func (m *module) check(r record) (map[string]*types.Package, error) {
	c := &checker{module: m, record: r, done: map[string]*types.Package{}}
	for _, folder := range slices.Sorted(maps.Keys(r)) {
		if _, err := c.Import(m.path + "/" + folder); err != nil {
			return nil, fmt.Errorf("the record is not valid Go: %w", err)
		}
	}
	return c.done, nil
}

// checker imports the module's packages from a record, and others as they are now.
type checker struct {
	*module
	record record
	done   map[string]*types.Package
}

func (c *checker) Import(path string) (*types.Package, error) {
	folder, ours := c.folder(path)
	switch {
	case !ours:
		return c.compiled.Import(path)
	case c.done[path] != nil:
		return c.done[path], nil
	case c.record[folder] == nil:
		return nil, fmt.Errorf("%s%s is missing", folder, suffix)
	}
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, folder+suffix, c.record[folder], parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	config := types.Config{Importer: c, IgnoreFuncBodies: true, Sizes: types.SizesFor("gc", "amd64")}
	c.done[path], err = config.Check(path, files, []*ast.File{file}, nil)
	return c.done[path], err
}
