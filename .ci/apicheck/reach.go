package main

import (
	"go/types"
	"slices"
)

// reach returns what programs can use: the public packages' exported names, and
// the module's unexported and internal types that those expose.
func (m *module) reach() map[*types.Package][]types.Object {
	w := &walker{module: m, found: map[*types.Package][]types.Object{}}
	for _, pkg := range m.public {
		w.found[pkg] = nil // even one that is imported only for its side effects
	}
	for _, pkg := range m.public {
		for _, name := range pkg.Scope().Names() {
			if obj := pkg.Scope().Lookup(name); m.isPromised(obj) {
				w.object(obj)
			}
		}
	}
	return w.found
}

type walker struct {
	*module
	found map[*types.Package][]types.Object
}

func (w *walker) object(obj types.Object) {
	if obj.Pkg() == nil || slices.Contains(w.found[obj.Pkg()], obj) {
		return
	}
	if _, ours := w.folder(obj.Pkg().Path()); !ours {
		return
	}
	w.found[obj.Pkg()] = append(w.found[obj.Pkg()], obj)
	w.walk(obj.Type())
	if _, declares := obj.(*types.TypeName); !declares {
		return
	}
	switch t := obj.Type().(type) {
	case *types.Alias:
		w.constraints(t.TypeParams())
		w.walk(t.Rhs())
	case *types.Named:
		w.constraints(t.TypeParams())
		w.walk(t.Underlying())
		for _, method := range exportedMethods(t) {
			w.walk(method.Type())
		}
	}
}

func (w *walker) constraints(params *types.TypeParamList) {
	for param := range params.TypeParams() {
		w.walk(param.Constraint())
	}
}

func (w *walker) walk(t types.Type) {
	switch t := t.(type) {
	case interface {
		Obj() *types.TypeName
		TypeArgs() *types.TypeList
	}: // a defined type or an alias
		w.object(t.Obj())
		for arg := range t.TypeArgs().Types() {
			w.walk(arg)
		}
	case *types.Map:
		w.walk(t.Key())
		w.walk(t.Elem())
	case interface{ Elem() types.Type }:
		w.walk(t.Elem())
	case *types.Signature:
		w.constraints(t.TypeParams())
		w.walk(t.Params())
		w.walk(t.Results())
	case *types.Tuple:
		for v := range t.Variables() {
			w.walk(v.Type())
		}
	case *types.Struct:
		for field := range t.Fields() {
			if visible(field) {
				w.walk(field.Type())
			}
		}
	case *types.Interface:
		for embedded := range t.EmbeddedTypes() {
			w.walk(embedded)
		}
		for method := range t.ExplicitMethods() {
			w.walk(method.Type())
		}
	case *types.Union:
		for term := range t.Terms() {
			w.walk(term.Type())
		}
	}
}

func exportedMethods(t *types.Named) []*types.Func {
	return slices.DeleteFunc(slices.Collect(t.Methods()), func(f *types.Func) bool { return !f.Exported() })
}

// visible reports whether a field is exported, or may promote something that is.
func visible(field *types.Var) bool {
	if field.Exported() || !field.Embedded() {
		return field.Exported()
	}
	t := field.Type()
	if pointer, ok := t.(*types.Pointer); ok {
		t = pointer.Elem()
	}
	if named, ok := t.(*types.Named); ok && len(exportedMethods(named)) > 0 {
		return true
	}
	if s, ok := t.Underlying().(*types.Struct); ok {
		return slices.ContainsFunc(slices.Collect(s.Fields()), func(f *types.Var) bool { return f.Exported() || f.Embedded() })
	}
	return types.IsInterface(t)
}
