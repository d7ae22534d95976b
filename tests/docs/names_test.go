package docs

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"regexp"
	"strings"
	"testing"

	"github.com/gopmd/gopmd/internal/testing/testenv"
)

// api holds the module's names, whatever their build constraints. Packages or
// types that share a name count as one. An internal package has no name here, so
// its types can be mentioned only as Type.Member.
type api struct {
	packages map[string]bool
	names    map[string]bool // package.Name, package.Type.Member and Type.Member
	// types has each package.Type and Type, and the types that it takes members from.
	types map[string][]string
}

// foreign stands for a type of another package, whose members are not checked.
const foreign = "?"

var notLibrary = regexp.MustCompile(`^(\.|tests/)|/testdata/|_test\.go$`)

func readAPI(t *testing.T, root fs.FS) api {
	a := api{map[string]bool{}, map[string]bool{}, map[string][]string{}}
	eachFile(t, root, ".go", func(name, text string) {
		if notLibrary.MatchString(name) {
			return
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.SkipObjectResolution)
		testenv.Must(t, err)
		if strings.Contains("/"+name, "/internal/") {
			a.addFile("", file)
		} else if file.Name.Name != "main" {
			a.addFile(file.Name.Name, file)
		}
	})
	return a
}

func (a api) addFile(pkg string, file *ast.File) {
	a.packages[pkg] = true
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			if node.Recv == nil {
				a.names[pkg+"."+node.Name.Name] = true
			} else {
				a.addMember(pkg, typeName(node.Recv.List[0].Type), node.Name.Name)
			}
		case *ast.ValueSpec:
			for _, name := range node.Names {
				a.names[pkg+"."+name.Name] = true
			}
		case *ast.TypeSpec:
			a.addType(pkg, node)
		default:
			return true
		}
		return false
	})
}

func (a api) addMember(pkg, owner, member string) {
	a.names[owner+"."+member], a.names[pkg+"."+owner+"."+member] = true, true
}

func (a api) addType(pkg string, spec *ast.TypeSpec) {
	name, members := spec.Name.Name, &ast.FieldList{}
	var sources []string
	switch body := spec.Type.(type) {
	case *ast.StructType:
		members = body.Fields
	case *ast.InterfaceType:
		members = body.Methods
	default:
		if spec.Assign.IsValid() {
			sources = append(sources, typeName(body))
		}
	}
	for _, field := range members.List {
		for _, member := range field.Names {
			a.addMember(pkg, name, member.Name)
		}
		if field.Names == nil {
			sources = append(sources, typeName(field.Type))
		}
	}
	a.names[pkg+"."+name] = true
	a.types[name], a.types[pkg+"."+name] = append(a.types[name], sources...), sources
}

func typeName(expr ast.Expr) string {
	switch expr := expr.(type) {
	case *ast.Ident:
		return expr.Name
	case *ast.StarExpr:
		return typeName(expr.X)
	case *ast.IndexExpr:
		return typeName(expr.X)
	case *ast.IndexListExpr:
		return typeName(expr.X)
	}
	return foreign
}

// lacks reports whether owner is a known type without that member.
func (a api) lacks(owner, member string) bool {
	sources, known := a.types[owner]
	for _, source := range sources {
		if source == foreign || a.names[source+"."+member] {
			return false
		}
	}
	return known && !a.names[owner+"."+member]
}

var selector = regexp.MustCompile(`(?:^|[^\w.])(\w+)\.([A-Z]\w*)(?:\.([A-Z]\w*))?`)

// unknown returns the names in a code span that look like ours and are not.
func (a api) unknown(span string) (names []string) {
	for _, m := range selector.FindAllStringSubmatch(span, -1) {
		first, second, third := m[1], m[2], m[3]
		name := first + "." + second
		switch {
		case a.packages[first] && !a.names[name], ast.IsExported(first) && a.lacks(first, second):
			names = append(names, name)
		case third != "" && a.lacks(name, third):
			names = append(names, strings.Join(m[1:], "."))
		}
	}
	return names
}
