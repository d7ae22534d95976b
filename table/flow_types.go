package table

import (
	"fmt"
	"reflect"
)

// checkFlowType refuses a type that cannot be a flow's key or value.
func checkFlowType(t reflect.Type, isKey bool) error {
	role := "value"
	if isKey {
		role = "key"
	}
	if fault := flowTypeFault(t, role, isKey); fault != "" {
		return fmt.Errorf("table: %v cannot be a flow's %s: %s", t, role, fault)
	}
	return nil
}

func flowTypeFault(t reflect.Type, path string, isKey bool) string {
	switch t.Kind() {
	case reflect.Array:
		return flowTypeFault(t.Elem(), path+"[i]", isKey)
	case reflect.Struct:
		for field := range t.Fields() {
			if fault := flowTypeFault(field.Type, path+"."+field.Name, isKey); fault != "" {
				return fault
			}
		}
	case reflect.Float32, reflect.Float64, reflect.Complex64, reflect.Complex128:
		if isKey {
			return fmt.Sprintf("%s is a %v, and a NaN would never be found again; use an integer, such as its bits", path, t)
		}
	case reflect.Pointer, reflect.UnsafePointer, reflect.String, reflect.Slice, reflect.Map, reflect.Chan, reflect.Func, reflect.Interface:
		return fmt.Sprintf("%s (%v) holds a pointer, which the garbage collector would scan; use numbers and arrays, such as an index or [16]byte", path, t)
	}
	return ""
}

// flowComparedBytes returns how much of a key == looks at: all but padding and blank fields.
func flowComparedBytes(t reflect.Type) (n uintptr) {
	switch t.Kind() {
	case reflect.Array:
		return uintptr(t.Len()) * flowComparedBytes(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if field.Name != "_" {
				n += flowComparedBytes(field.Type)
			}
		}
		return n
	}
	return t.Size()
}
